package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/aloestream/aloe/kafka/internal/fault"
)

// TLS encrypts the connections. Setting any field turns it on. For anything more, leave it
// empty and put kgo.DialTLSConfig in [Config.Options].
type TLS struct {
	// Enabled alone trusts the system's authorities.
	Enabled bool `env:"ENABLED"`
	// CAFile is a PEM file of the authorities to trust in place of the system's.
	CAFile string `env:"CA_FILE"`
	// CertFile and KeyFile are the PEM files of the client's certificate, for mutual TLS.
	// KeyFile defaults to CertFile. They are read for each connection, so they can be renewed.
	CertFile string `env:"CERT_FILE"`
	KeyFile  string `env:"KEY_FILE"`
	// ServerName is the name expected in the brokers' certificates. The default is each one's host.
	ServerName string `env:"SERVER_NAME"`
}

func (t TLS) enabled() bool { return t != TLS{} }

// inline reports whether PEM text, which may be a private key, stands in place of a file's name.
func (t TLS) inline() bool { return strings.Contains(t.CAFile+t.CertFile+t.KeyFile, "-----BEGIN") }

func (t TLS) options() ([]kgo.Opt, error) {
	if !t.enabled() {
		return nil, nil
	}
	if t.inline() { // the errors below would print it
		return nil, fault.ConfigError("TLS.CAFile, CertFile and KeyFile each take the name of a file, and not its PEM text")
	}
	config := &tls.Config{ServerName: t.ServerName}
	if t.CAFile != "" {
		pem, err := os.ReadFile(t.CAFile)
		if err != nil {
			return nil, fault.ConfigError("TLS.CAFile: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fault.ConfigError("TLS.CAFile %q holds no PEM certificate", t.CAFile)
		}
	}
	if t.CertFile != "" || t.KeyFile != "" {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			cert, err := tls.LoadX509KeyPair(t.CertFile, cmp.Or(t.KeyFile, t.CertFile))
			return &cert, fault.WrapCredentialError(err)
		}
		if _, err := config.GetClientCertificate(nil); err != nil {
			return nil, fault.ConfigError("TLS.CertFile %q and KeyFile %q: %w", t.CertFile, t.KeyFile, err)
		}
	}
	return []kgo.Opt{kgo.DialTLSConfig(config)}, nil
}

// SASL authenticates the client. Printing or logging it shows no secret.
type SASL struct {
	// Mechanism is PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER, in either case.
	Mechanism string `env:"MECHANISM"`
	// Username and Password are for PLAIN and SCRAM.
	Username string `env:"USERNAME"`
	Password string `env:"PASSWORD" json:"-"`
	// Token is a fixed token for OAUTHBEARER.
	Token string `env:"TOKEN" json:"-"`
	// TokenSource, if set, is asked for a token at each authentication, in place of Token.
	// Its error counts as a denied credential, unless it is a network error or is marked
	// with delegate.Unavailable.
	TokenSource func(context.Context) (string, error) `env:"-" json:"-"`
}

// String names the mechanism.
func (s SASL) String() string { return cmp.Or(s.Mechanism, "none") }

// GoString is String, for the %#v verb.
func (s SASL) GoString() string { return fmt.Sprintf("kafka.SASL{%v}", s) }

// LogValue implements [slog.LogValuer], without the secrets.
func (s SASL) LogValue() slog.Value { return slog.StringValue(s.String()) }

func (s SASL) options() ([]kgo.Opt, error) {
	var mechanism sasl.Mechanism
	complete, needs := s.Username != "" && s.Password != "", "a Username and a Password"
	switch strings.ToUpper(strings.TrimSpace(s.Mechanism)) {
	case "":
		if s.Username+s.Password+s.Token != "" || s.TokenSource != nil {
			return nil, fault.ConfigError("SASL has credentials but no Mechanism")
		}
		return nil, nil
	case "PLAIN":
		mechanism = plain.Auth{User: s.Username, Pass: s.Password}.AsMechanism()
	case "SCRAM-SHA-256":
		mechanism = scram.Auth{User: s.Username, Pass: s.Password}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		mechanism = scram.Auth{User: s.Username, Pass: s.Password}.AsSha512Mechanism()
	case "OAUTHBEARER":
		mechanism = oauth.Oauth(s.bearer)
		complete, needs = s.Token != "" || s.TokenSource != nil, "a Token or a TokenSource"
	default:
		return nil, fault.ConfigError("SASL.Mechanism %q is not PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER", s.Mechanism)
	}
	if !complete {
		return nil, fault.ConfigError("SASL %s needs %s", mechanism.Name(), needs)
	}
	return []kgo.Opt{kgo.SASL(mechanism)}, nil
}

func (s SASL) bearer(ctx context.Context) (auth oauth.Auth, err error) {
	token := s.Token
	if s.TokenSource != nil {
		token, err = s.TokenSource(ctx)
	}
	return oauth.Auth{Token: strings.TrimSpace(token)}, fault.WrapCredentialError(err)
}
