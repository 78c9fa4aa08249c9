package kafka_test

import (
	"context"
	"crypto/tls"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

func secured(t *testing.T, options ...kfake.Opt) *world {
	t.Parallel()
	return newWorld(t, kafkatest.New(t, kafkatest.WithTopics(1, "orders", "orders.dlq"), kafkatest.WithFakeOptions(options...)))
}

func (w *world) assertRoundTrip() {
	w.Helper()
	require.NoError(w, w.sender().SendRecord(w.Context(), &kafka.Record{Topic: "orders", Value: []byte("0")}))
	assert.Equal(w, []string{"0"}, w.rest("orders"))
}

// refusal returns the error of a stream that cannot connect, after checking that a send fails too.
func (w *world) refusal() error {
	w.Helper()
	assert.ErrorContains(w, w.sender().SendRecord(w.Context(), &kafka.Record{Topic: "orders"}), "cannot connect")
	err := finish(w, w.receive("orders"))
	assert.ErrorContains(w, err, "cannot connect")
	return err
}

func TestTLS(t *testing.T) {
	certs := testenv.NewCerts(t)
	w := secured(t, kfake.TLS(certs.ServerTLS()))
	assert.ErrorContains(t, w.refusal(), "TLS")
	w.config.TLS = kafka.TLS{CAFile: testenv.NewCerts(t).CAFile}
	assert.ErrorIs(t, w.refusal(), stream.ErrConfig)
	w.config.TLS = kafka.TLS{CAFile: certs.CAFile, ServerName: "other"}
	assert.ErrorIs(t, w.refusal(), stream.ErrConfig)
	w.config.TLS = kafka.TLS{CAFile: certs.CAFile}
	w.assertRoundTrip()
}

func TestRenewedAuthoritiesAreUsedByTheSameSender(t *testing.T) {
	certs, file := testenv.NewCerts(t), testenv.NewCerts(t).CAFile
	w := secured(t, kfake.TLS(certs.ServerTLS()))
	w.config.TLS = kafka.TLS{CAFile: file}
	sender := w.sender()
	require.ErrorIs(t, sender.CheckTopic(t.Context(), "orders"), stream.ErrConfig)
	require.NoError(t, os.Rename(certs.CAFile, file))
	require.NoError(t, sender.CheckTopic(t.Context(), "orders"))
}

func TestMutualTLS(t *testing.T) {
	certs := testenv.NewCerts(t)
	server := certs.ServerTLS()
	server.ClientAuth = tls.RequireAndVerifyClientCert
	w := secured(t, kfake.TLS(server))
	w.config.TLS = kafka.TLS{CAFile: certs.CAFile}
	assert.Error(t, w.refusal())
	w.config.TLS.CertFile, w.config.TLS.KeyFile = certs.ClientCertFile, certs.ClientKeyFile
	w.assertRoundTrip()
}

func TestPasswords(t *testing.T) {
	t.Parallel()
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		t.Run(mechanism, func(t *testing.T) {
			w := secured(t, kfake.EnableSASL(), kfake.Superuser(mechanism, "me", "secret"))
			assert.ErrorContains(t, w.refusal(), "SASL")
			w.config.SASL = kafka.SASL{Mechanism: mechanism, Username: "me", Password: "wrong secret"}
			assert.NotContains(t, w.refusal().Error(), "secret")
			w.config.SASL.Password = "secret"
			w.assertRoundTrip()
		})
	}
}

func TestBearerTokens(t *testing.T) {
	w, _ := secured(t).withTokens()
	w.config.SASL = kafka.SASL{Mechanism: "OAUTHBEARER", Token: "expired"}
	assert.ErrorIs(t, w.refusal(), stream.ErrConfig)
	w.config.SASL.Token = "secret\n"
	w.assertRoundTrip()
	w.config.SASL = kafka.SASL{Mechanism: "OAUTHBEARER", TokenSource: func(context.Context) (string, error) { return "secret", nil }}
	w.assertRoundTrip()
}

func TestAccessRules(t *testing.T) {
	allow := func(resource kmsg.ACLResourceType, name string, operation kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: resource, Name: name, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: operation, Allow: true}
	}
	w := secured(t, kfake.EnableSASL(), kfake.EnableACLs(), kfake.User("PLAIN", "me", "secret",
		allow(kmsg.ACLResourceTypeGroup, "pricing", kmsg.ACLOperationRead),
		allow(kmsg.ACLResourceTypeTopic, "orders", kmsg.ACLOperationRead),
		allow(kmsg.ACLResourceTypeTopic, "orders", kmsg.ACLOperationWrite),
		allow(kmsg.ACLResourceTypeTopic, "orders.dlq", kmsg.ACLOperationRead),
	))
	w.config.SASL = kafka.SASL{Mechanism: "PLAIN", Username: "me", Password: "secret"}
	err := finish(w, w.receive("orders"))
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorIs(t, err, kerr.GroupAuthorizationFailed)

	w.group = "pricing"
	w.assertRoundTrip()
	for _, dlq := range []string{"orders.dlq", "hidden"} {
		err = finish(w, w.receive("orders").Consume(failing()).OnError(delegate.MoveTo(w.sender().Endpoint(dlq))))
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, dlq)
	}
}
