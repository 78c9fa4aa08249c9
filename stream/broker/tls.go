package broker

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
)

// TLS configures the encryption of an adapter's connections. The files are read again for each
// connection, so they can be renewed while the program runs.
type TLS struct {
	// Enabled asks for TLS with the system's authorities. Setting any other field implies it.
	Enabled bool `env:"ENABLED"`
	// CAFile is a PEM file of the authorities to trust in place of the system's.
	CAFile string `env:"CA_FILE"`
	// CertFile and KeyFile are the PEM files of the client's certificate, for mutual TLS.
	// If one file holds both, either field is enough.
	CertFile string `env:"CERT_FILE"`
	KeyFile  string `env:"KEY_FILE"`
	// ServerName is the name expected in the broker's certificate. The default is its host.
	ServerName string `env:"SERVER_NAME"`
	// Base is for anything more, such as ALPN. The other fields are applied to a copy of it.
	Base *tls.Config `env:"-" json:"-"`
}

// Load reads the files and returns the configuration of one connection to host. An adapter
// calls it for each connection, and once beforehand to check its Config.
func (t TLS) Load(host string) (*tls.Config, error) {
	if t.holdsPEM() { // The errors below would print it.
		return nil, errors.New("TLS.CAFile, CertFile and KeyFile each take the name of a file, and not its PEM text")
	}
	config := cmp.Or(t.Base, new(tls.Config)).Clone()
	config.ServerName = cmp.Or(t.ServerName, config.ServerName, host)
	if certFile := cmp.Or(t.CertFile, t.KeyFile); certFile != "" {
		identity, err := loadIdentity(certFile, cmp.Or(t.KeyFile, certFile))
		if err != nil {
			return nil, fmt.Errorf("TLS.CertFile %q and KeyFile %q: %w", t.CertFile, t.KeyFile, err)
		}
		// From config.Certificates, Go would silently send nothing to a broker that does not list the issuer.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &identity, nil }
	}
	if t.CAFile == "" {
		return config, nil
	}
	authorities, err := loadAuthorities(t.CAFile)
	if err != nil {
		return nil, fmt.Errorf("TLS.CAFile: %w", err)
	}
	config.RootCAs = authorities
	return config, nil
}

// MarshalJSON leaves out PEM text that was given in place of a file's name, since it may be a private key.
func (t TLS) MarshalJSON() ([]byte, error) {
	type plain TLS
	if t.holdsPEM() {
		t = TLS{Enabled: true}
	}
	return json.Marshal(plain(t))
}

func (t TLS) holdsPEM() bool { return strings.Contains(t.CAFile+t.CertFile+t.KeyFile, "-----BEGIN") }

// certificateAlerts are the TLS alerts by which a broker rejects the client's certificate: bad,
// unsupported, revoked, expired, unknown, from an unknown authority, denied access, and missing.
var certificateAlerts = []tls.AlertError{42, 43, 44, 45, 46, 48, 49, 116}

// CertificateRejected reports whether err says that either side of a TLS handshake distrusts
// the other. Such an error is for [Denied].
func CertificateRejected(err error) bool {
	if remote, ok := errors.AsType[*net.OpError](err); ok && remote.Op == "remote error" {
		// The type of a received alert is not exported.
		return slices.ContainsFunc(certificateAlerts, func(a tls.AlertError) bool { return a.Error() == remote.Err.Error() })
	}
	return errors.As(err, new(*tls.CertificateVerificationError))
}
