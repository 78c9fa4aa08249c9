package kafkaprops_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkaprops"
	"github.com/aloestream/aloe/stream/broker"
)

// stores has a client's certificate and its authority in the formats of other clients.
type stores struct {
	*testenv.Certs
	keyStore, trustStore, encryptedKey string
}

func newStores(t *testing.T) stores {
	certs := testenv.NewCerts(t)
	client := certs.MutualTLS().Certificates[0]
	block, _ := pem.Decode([]byte(read(t, certs.CAFile)))
	ca, err := x509.ParseCertificates(block.Bytes)
	require.NoError(t, err)
	keyStore, err := pkcs12.Modern.Encode(client.PrivateKey, client.Leaf, ca, "hunter2")
	require.NoError(t, err)
	trustStore, err := pkcs12.Modern.EncodeTrustStore(ca, "hunter2")
	require.NoError(t, err)
	key, err := pkcs8.MarshalPrivateKey(client.PrivateKey, []byte("hunter2"), nil)
	require.NoError(t, err)
	return stores{certs, write(t, string(keyStore)), write(t, string(trustStore)),
		write(t, string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: key})))}
}

// mutualTLS returns the ways in which a file can give the stores.
func (s stores) mutualTLS(t *testing.T) map[string][]string {
	inline := func(name, lineBreak string) string {
		return strings.ReplaceAll(strings.TrimSpace(read(t, name)), "\n", lineBreak)
	}
	return map[string][]string{
		"PKCS12": {"ssl.truststore.location=" + s.trustStore, "ssl.truststore.password=hunter2", "ssl.keystore.type=PKCS12",
			"ssl.keystore.location=" + s.keyStore, "ssl.keystore.password=hunter2"},
		"one store for both": {"ssl.truststore.location=" + s.keyStore, "ssl.truststore.password=hunter2",
			"ssl.keystore.location=" + s.keyStore, "ssl.keystore.password=hunter2"},
		"PEM store": {"ssl.truststore.location=" + s.CAFile, "ssl.key.password=hunter2",
			"ssl.keystore.location=" + write(t, read(t, s.CAFile)+read(t, s.encryptedKey)+read(t, s.ClientCertFile))},
		"inline PEM": {"ssl.truststore.certificates=" + inline(s.CAFile, " \\\n  "),
			"ssl.keystore.certificate.chain=" + inline(s.ClientCertFile, `\n`), "ssl.keystore.key=" + inline(s.ClientKeyFile, "\\\r\n")},
		"kcat": {"ssl.ca.location=" + s.CAFile, "ssl.certificate.location=" + s.ClientCertFile,
			"ssl.key.location=" + s.encryptedKey, "ssl.key.password=hunter2"},
	}
}

func loadTLS(t *testing.T, lines ...string) kafka.Config {
	return load(t, append(lines, "security.protocol=SSL")...)
}

// handshake returns the name in the certificate that a server gets from the client.
func (s stores) handshake(t *testing.T, client kafka.TLS, host string) (string, error) {
	config, err := client.Load(host)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	names := make(chan string, 1)
	go func() {
		defer close(names)
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		demands := s.ServerTLS()
		demands.ClientAuth = tls.VerifyClientCertIfGiven
		if server := tls.Server(conn, demands); server.Handshake() == nil && len(server.ConnectionState().PeerCertificates) > 0 {
			names <- server.ConnectionState().PeerCertificates[0].Subject.CommonName
		}
	}()
	conn, err := tls.Dial("tcp", listener.Addr().String(), config)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return <-names, nil
}

func TestStores(t *testing.T) {
	s := newStores(t)
	for format, lines := range s.mutualTLS(t) {
		name, err := s.handshake(t, loadTLS(t, lines...).TLS, "localhost")
		require.NoError(t, err, format)
		assert.Equal(t, "client", name, format)
	}
}

func TestARenewedKeyStoreIsUsed(t *testing.T) {
	s := newStores(t)
	config := loadTLS(t, s.mutualTLS(t)["PKCS12"]...)
	cert, key := s.IssueClient(t, "renewed")
	require.NoError(t, os.WriteFile(s.keyStore, []byte(read(t, cert)+read(t, key)), 0o600))
	name, err := s.handshake(t, config.TLS, "localhost")
	require.NoError(t, err)
	assert.Equal(t, "renewed", name)
}

func TestWithoutTheHostCheckTheChainIsStillChecked(t *testing.T) {
	const anyHost = "ssl.endpoint.identification.algorithm="
	s, strangers := newStores(t), "ssl.ca.location="+testenv.NewCerts(t).CAFile
	for _, c := range []struct {
		lines   []string
		trusted bool
	}{
		{[]string{"ssl.ca.location=" + s.CAFile}, false},
		{[]string{"ssl.ca.location=" + s.CAFile, anyHost}, true},
		{append(s.mutualTLS(t)["PKCS12"], anyHost), true},
		{[]string{strangers, anyHost}, false},
		{[]string{strangers, "enable.ssl.certificate.verification=false"}, true},
	} {
		_, err := s.handshake(t, loadTLS(t, c.lines...).TLS, "other")
		assert.Equal(t, c.trusted, err == nil, "%v: %v", c.lines, err)
		assert.Equal(t, !c.trusted, broker.CertificateRejected(err))
	}
}

func TestStoresThatCannotBeRead(t *testing.T) {
	s := newStores(t)
	for text, want := range map[string]string{
		"ssl.truststore.location=" + write(t, "\xfe\xed\xfe\xed"):                                      "keytool -importkeystore",
		"ssl.truststore.location=" + s.trustStore:                                                      "password is missing or wrong",
		"ssl.keystore.location=" + s.keyStore + "\nssl.keystore.password=hunter22":                     "password is missing or wrong",
		"ssl.keystore.location=" + write(t, "\x30\x03abc"):                                             "openssl pkcs12",
		"ssl.key.location=" + s.encryptedKey:                                                           "ssl.key.password is not set",
		"ssl.key.location=" + s.encryptedKey + "\nssl.key.password=hunter22":                           "openssl pkey",
		"ssl.key.location=" + s.ClientKeyFile:                                                          "no certificate for the key",
		"ssl.certificate.location=" + s.ClientCertFile:                                                 "one private key",
		"ssl.certificate.location=" + s.ClientCertFile + "\nssl.key.location=" + s.ServerKeyFile:       "does not match",
		"ssl.key.pem=-----BEGIN EC PRIVATE KEY-----Proc-Type: 4,ENCRYPTED-----END EC PRIVATE KEY-----": "openssl pkey",
	} {
		_, err := kafkaprops.Load(write(t, "security.protocol=SSL\n"+text))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
