//go:build integration

package kafka_test

import (
	"testing"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
)

func TestAMismatchWithApacheKafkaIsAConfigurationError(t *testing.T) {
	t.Parallel()
	certs := testenv.NewCerts(t)
	node := testenv.NewApacheKafka(t, testenv.KafkaConfig{Security: &testenv.KafkaSecurity{Certs: certs}}).Nodes[0]
	encrypted, password := kafka.TLS{CAFile: certs.CAFile}, kafka.SASL{Mechanism: "PLAIN", Username: "me", Password: "secret"}
	assertMismatch(t, kafka.Config{Brokers: []string{node.Addr}, TLS: encrypted}, "TLS is on")
	assertMismatch(t, kafka.Config{Brokers: []string{node.SASLAddr}, TLS: encrypted, SASL: password}, "TLS is on")
	assertMismatch(t, kafka.Config{Brokers: []string{node.TLSAddr}}, "TLS is off")
	assertMismatch(t, kafka.Config{Brokers: []string{node.SASLAddr}}, "SASL is off")
	assertMismatch(t, kafka.Config{Brokers: []string{node.SASLTLSAddr}, TLS: encrypted}, "SASL is off")
	assertMismatch(t, kafka.Config{Brokers: []string{node.Addr}, SASL: password}, "SASL is on")
	assertMismatch(t, kafka.Config{Brokers: []string{node.SASLAddr}, SASL: password}, "the SASL mechanism is PLAIN")
}
