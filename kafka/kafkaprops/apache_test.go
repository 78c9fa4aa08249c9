//go:build integration

package kafkaprops_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
)

func TestFilesReachASecuredApacheKafka(t *testing.T) {
	s := newStores(t)
	apache := testenv.NewApacheKafka(t, testenv.KafkaConfig{Security: &testenv.KafkaSecurity{Certs: s.Certs}})
	node, cluster := apache.Nodes[0], apache.Cluster()
	admin, err := cluster.Client()
	require.NoError(t, err)
	defer admin.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	access := testenv.KafkaAccess{Client: admin}
	require.NoError(t, cluster.CreateTopic("orders", 1, nil))
	require.NoError(t, access.SetPassword(ctx, "client", `a"b;c\d`))
	require.NoError(t, access.Grant(ctx, "client",
		testenv.TopicRight(kmsg.ACLOperationAll, "orders"), testenv.GroupRight(kmsg.ACLOperationRead, "pricing")))

	configs := map[string]kafka.Config{
		"JAAS": load(t, "bootstrap.servers="+node.SASLTLSAddr, "security.protocol=SASL_SSL", "sasl.mechanism=SCRAM-SHA-512",
			`sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="client" password="a\\"b;c\\\\d";`,
			"ssl.truststore.location="+s.trustStore, "ssl.truststore.password=hunter2",
			"compression.type=lz4", "session.timeout.ms=20000", "max.poll.interval.ms=300000", "client.id=pricing"),
		"kcat with a password": load(t, "metadata.broker.list=SASL_PLAINTEXT://"+node.SASLAddr,
			"sasl.mechanisms=SCRAM-SHA-512", "sasl.username=client", `sasl.password=a"b;c\d`),
	}
	for format, lines := range s.mutualTLS(t) {
		configs[format] = loadTLS(t, append(lines, "bootstrap.servers=SSL://"+node.TLSAddr)...)
	}
	var sent, got []string
	for name, config := range configs {
		sender, err := kafka.NewSender(config)
		require.NoError(t, err, name)
		assert.NoError(t, sender.SendRecord(ctx, &kafka.Record{Topic: "orders", Value: []byte(name)}), name)
		sender.Close()
		sent = append(sent, name)
	}
	subscription := kafka.Subscription{Group: "pricing", Patterns: []string{"refunds.*,orders{1,2}"}, Bounded: true}
	require.NoError(t, kafka.Receive(configs["JAAS"], subscription).Consume(func(_ context.Context, r *kafka.Record) error {
		got = append(got, string(r.Value))
		return nil
	}).Run(ctx))
	assert.Equal(t, sent, got)
}
