package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka/kafkatest"
)

func TestAPropertiesFileConnects(t *testing.T) {
	certs := testenv.NewCerts(t)
	w := newWorld(t, kafkatest.New(t, kafkatest.WithFakeOptions(
		kfake.TLS(certs.ServerTLS()), kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", "hunter2"),
	)).WithClientOptions(kgo.DialTLSConfig(certs.ClientTLS()), kgo.SASL(plain.Auth{User: "ann", Pass: "hunter2"}.AsMechanism())))
	address := w.Brokers()[0]
	file := writeFile(t, fmt.Sprintf("bootstrap.servers=%s\nsecurity.protocol=sasl_ssl\nssl.ca.location=%s\n"+
		"ssl.endpoint.identification.algorithm=none\nsasl.mechanisms=PLAIN\nsasl.username=ann\ngroup.id=theirs\n", address, certs.CAFile))
	t.Setenv("ALOE_BROKERS", "left/over")
	t.Setenv("ALOE_SASL_PASSWORD", "hunter2")
	w.run(0, "summary", "-F", file)

	t.Setenv("ALOE_KAFKA_CONFIG", file)
	w.run(0, "summary", "--brokers", "SASL_SSL://"+address+" "+address)
	assert.Contains(t, w.run(exitUsage, "summary", "--brokers", "PLAINTEXT://"+address), "not encrypted")
	assert.Contains(t, w.run(exitUsage, "summary", "-F", writeFile(t, "security.protocol=SSL\nssl.crl.location=crl.pem")), "ssl.crl.location")

	c := connection{tls: newRoot().Flags()}
	c.flags.Kafka.TLS.CAFile = "other.pem"
	b, err := c.resolve()
	require.NoError(t, err)
	assert.False(t, b.Kafka.TLS.Base.InsecureSkipVerify, "the flag's authorities decide")
}

func TestADurationFlagTakesDays(t *testing.T) {
	var d duration
	require.NoError(t, d.Set("1d12h"))
	assert.Equal(t, duration(36*time.Hour), d)
	assert.ErrorContains(t, d.Set("30"), "such as")
}
