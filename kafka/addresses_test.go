package kafka_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

func TestASchemeIsHonoured(t *testing.T) {
	certs := testenv.NewCerts(t)
	w := secured(t, kfake.TLS(certs.ServerTLS()), kfake.EnableSASL(), kfake.Superuser("PLAIN", "me", "secret"))
	address := w.config.Brokers[0]
	w.config.Brokers = []string{fmt.Sprintf("SASL_SSL://%s, sasl_ssl://%[1]s/ %[1]s,", address)}
	w.config.SASL = kafka.SASL{Mechanism: "PLAIN", Username: "me", Password: "secret"}
	assert.Contains(t, w.config.String(), "TLS true")
	assert.ErrorContains(t, w.sender().CheckTopic(t.Context(), "orders"), "x509", "the scheme alone starts a handshake")
	w.config.TLS.CAFile = certs.CAFile
	w.assertRoundTrip()
}

func TestASchemeThatContradictsIsRefused(t *testing.T) {
	t.Parallel()
	login := kafka.SASL{Mechanism: "PLAIN", Username: "me", Password: "secret"}
	for _, c := range []struct {
		brokers, want string
		config        kafka.Config
	}{
		{"PLAINTEXT://a:1", "is not encrypted", kafka.Config{TLS: kafka.TLS{Enabled: true}}},
		{"SASL_PLAINTEXT://a:1", "is not encrypted", kafka.Config{TLS: kafka.TLS{Enabled: true}, SASL: login}},
		{"SASL_SSL://a:1", "needs SASL.Mechanism", kafka.Config{}},
		{"SSL://a:1", "has no SASL", kafka.Config{SASL: login}},
		{"SSL://a:1,PLAINTEXT://b:1", "mixes SSL:// and PLAINTEXT://", kafka.Config{}},
		{"INTERNAL://a:1", "is not PLAINTEXT, SSL", kafka.Config{}},
		{"SSL://", "not one host:port", kafka.Config{}},
		{"a:1;b:1", "not one host:port", kafka.Config{}},
		{"SSL://a:1?password=secret", "not one host:port", kafka.Config{}},
		{"SASL_SSL://me:secret,and more@a:1", "holds credentials", kafka.Config{}},
	} {
		c.config.Brokers = strings.Split(c.brokers, ",")
		_, err := c.config.ClientOptions()
		require.ErrorIs(t, err, stream.ErrConfig, c.brokers)
		assert.ErrorContains(t, err, c.want)
		assert.NotContains(t, fmt.Sprint(err, c.config), "secret")
	}
}

func TestListsOfTopicsAndPatterns(t *testing.T) {
	w := anyBroker(t)
	a, b := w.filled("a"), w.filled("b")
	for i, subscription := range []kafka.Subscription{
		{Topics: []string{a + " " + b, ""}},
		{Patterns: []string{a + "x{0,3}," + b + "[^, ]*, "}},
	} {
		subscription.Group, subscription.Bounded = fmt.Sprint(w.group, i), true
		var got []string
		require.NoError(t, finish(w, kafka.Receive(w.config, subscription).Consume(func(_ context.Context, r *kafka.Record) error {
			got = append(got, string(r.Value))
			return nil
		})))
		assert.ElementsMatch(t, []string{"a", "b"}, got)
	}
	for pattern, want := range map[string]string{"(a,b).*": "looks for ','", "a{,3}": "looks for ','", `"a.*"`: "looks for", " , ": "no Topics"} {
		err := finish(w, kafka.Receive(w.config, kafka.Subscription{Group: w.group, Patterns: []string{pattern}}))
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, want)
	}
}
