package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/stream/broker"
)

// TLS encrypts the connections. Setting any field turns it on.
type TLS = broker.TLS

// tlsOptions returns a dialer that loads the files for each connection. With kgo.DialTLSConfig,
// the authorities would be read only once.
func (c Config) tlsOptions() ([]kgo.Opt, error) {
	if !c.encrypted() {
		return nil, nil
	}
	if _, err := c.TLS.Load(""); err != nil {
		return nil, fault.ConfigError("%w", err)
	}
	// A dialer of the user's would replace this one, and so turn the encryption off.
	if err := kgo.ValidateOpts(append(slices.Clip(c.Options), kgo.DialTLSConfig(new(tls.Config)))...); err != nil &&
		strings.Contains(err.Error(), "Dialer") {
		return nil, fault.ConfigError("Config.TLS cannot be used with the option Dialer; have that dialer do the TLS")
	}
	plain := &net.Dialer{Timeout: cmp.Or(c.ConnectTimeout, cluster.DefaultConnectTimeout)}
	return []kgo.Opt{kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		host, _, _ := net.SplitHostPort(address)
		config, err := c.TLS.Load(host)
		if err != nil {
			return nil, fault.WrapCredentialError(err)
		}
		return (&tls.Dialer{NetDialer: plain, Config: config}).DialContext(ctx, network, address)
	})}, nil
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
