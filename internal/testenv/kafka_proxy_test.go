package testenv

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/kafkatest"
)

func TestKafkaProxyLosesARequestOrItsAnswer(t *testing.T) {
	cluster := kafkatest.New(t)
	create := func(topic string, fate Fate) error {
		proxy, err := StartKafkaProxy(cluster.Brokers()[0], func(key kmsg.Key) Fate {
			if key == kmsg.CreateTopics {
				return fate
			}
			return Forwarded
		})
		require.NoError(t, err)
		t.Cleanup(proxy.Close)
		client, err := cluster.Client(kgo.RequestRetries(0), kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, proxy.Addr())
		}))
		require.NoError(t, err)
		defer client.Close()
		_, err = kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, nil, topic)
		return err
	}
	exists := func(topic string) bool { return cluster.Fake().TopicInfo(topic) != nil }

	assert.Error(t, create("unseen", RequestLost))
	assert.Error(t, create("unanswered", AnswerLost))
	assert.NoError(t, create("forwarded", Forwarded))
	assert.Eventually(t, func() bool { return exists("unanswered") }, time.Minute, time.Millisecond)
	assert.False(t, exists("unseen"))
}
