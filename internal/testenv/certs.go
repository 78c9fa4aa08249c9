package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Certs is a throwaway certificate authority, with a server certificate for
// 127.0.0.1 and localhost, and a client certificate for the name "client".
type Certs struct {
	// The certificates and keys as PEM files.
	CAFile                        string
	ServerCertFile, ServerKeyFile string
	ClientCertFile, ClientKeyFile string

	pool               *x509.CertPool
	ca, server, client tls.Certificate
}

// NewCerts makes a new authority, which trusts no other's certificates. Its
// files are removed when the test ends.
func NewCerts(t testing.TB) *Certs {
	t.Helper()
	c := &Certs{pool: x509.NewCertPool()}
	c.ca, c.CAFile, _ = issue(t, nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "authority"},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	})
	c.pool.AddCert(c.ca.Leaf)
	c.server, c.ServerCertFile, c.ServerKeyFile = issue(t, &c.ca, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	c.client, c.ClientCertFile, c.ClientKeyFile = issue(t, &c.ca, clientTemplate("client"))
	return c
}

// IssueClient returns the PEM files of a new client certificate for the name.
func (c *Certs) IssueClient(t testing.TB, name string) (certFile, keyFile string) {
	t.Helper()
	_, certFile, keyFile = issue(t, &c.ca, clientTemplate(name))
	return certFile, keyFile
}

func clientTemplate(name string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
}

// ServerTLS returns a server's configuration. Set its ClientAuth to
// [tls.RequireAndVerifyClientCert] for mutual TLS.
func (c *Certs) ServerTLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{c.server}, ClientCAs: c.pool}
}

// ClientTLS returns the configuration of a client that trusts the authority and
// has no certificate.
func (c *Certs) ClientTLS() *tls.Config { return &tls.Config{RootCAs: c.pool} }

// MutualTLS is [Certs.ClientTLS] with the client certificate.
func (c *Certs) MutualTLS() *tls.Config {
	return &tls.Config{RootCAs: c.pool, Certificates: []tls.Certificate{c.client}}
}

// issue signs template with ca, or with its own new key if ca is nil.
func issue(t testing.TB, ca *tls.Certificate, template *x509.Certificate) (cert tls.Certificate, certFile, keyFile string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	certDER, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)

	dir := t.TempDir()
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	require.NoError(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	require.NoError(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	cert, err = tls.LoadX509KeyPair(certFile, keyFile)
	require.NoError(t, err)
	return cert, certFile, keyFile
}
