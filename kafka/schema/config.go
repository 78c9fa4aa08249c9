package schema

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema/internal/client"
	"github.com/aloestream/aloe/stream/broker"
)

const defaultTimeout = 10 * time.Second

// Config says how to reach a registry. Printing it, logging it or writing it as JSON shows no secret.
type Config struct {
	// URL begins with http:// or https://. Required. It may have a path, and may hold a user name and
	// a password. Several, with commas between them, are tried in order while one is down.
	URL string `env:"URL"`
	// TLS is for an https:// URL whose certificate the system does not trust, or that wants the client's.
	TLS kafka.TLS `envPrefix:"TLS_"`
	// Username and Password are for basic authentication. On Confluent Cloud they are an API key and its secret.
	Username string `env:"USERNAME" json:"-"`
	Password string `env:"PASSWORD" json:"-"`
	// Token is a fixed bearer token.
	Token string `env:"TOKEN" json:"-"`
	// TokenSource, if set, is asked for a bearer token before each request, in place of Token.
	// Its context ends after Timeout, which counts as an outage.
	// Its error counts as a denied credential, unless it is a network error or is marked
	// with delegate.Unavailable.
	TokenSource func(context.Context) (string, error) `env:"-" json:"-"`
	// Headers are added to each request, such as the two that OAuth needs on Confluent Cloud.
	// In a variable they are written as name:value,name:value.
	Headers map[string]string `env:"HEADERS" json:"-"`
	// Timeout bounds one request. The default is 10 s.
	Timeout time.Duration `env:"TIMEOUT"`
}

func (c Config) settings() (client.Settings, error) {
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	s := client.Settings{TLS: c.TLS, Timeout: c.Timeout}
	var user *url.Userinfo
	for address := range strings.SplitSeq(c.URL, ",") {
		u, err := url.Parse(strings.TrimSpace(address))
		switch {
		case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
			return s, client.ConfigError("Config.URL must be a URL that begins with http:// or https://")
		case u.Scheme == "http" && c.TLS != kafka.TLS{}:
			return s, client.ConfigError("Config.TLS is set, but Config.URL begins with http://")
		case u.User != nil && user != nil && u.User.String() != user.String():
			return s, client.ConfigError("the URLs in Config.URL have different credentials, but all are sent the same")
		}
		user = cmp.Or(user, u.User)
		u.User = nil
		s.URLs = append(s.URLs, u.String())
	}
	if user != nil && c.Username == "" {
		password, _ := user.Password()
		c.Username, c.Password = user.Username(), cmp.Or(c.Password, password)
	}
	switch _, err := c.TLS.Load(""); {
	case err != nil:
		return s, client.ConfigError("%w", err)
	case c.Timeout < 0:
		return s, client.ConfigError("Config.Timeout must not be negative")
	case (c.Username == "") != (c.Password == ""):
		return s, client.ConfigError("basic authentication needs both Config.Username and Config.Password")
	case c.Username != "" && (c.Token != "" || c.TokenSource != nil):
		return s, client.ConfigError("Config has both a user name and a token")
	}
	s.Authorize = c.authorize
	return s, nil
}

func (c Config) authorize(request *http.Request) (err error) {
	for name, value := range c.Headers {
		request.Header.Set(strings.TrimSpace(name), value)
	}
	token := c.Token
	ctx, cancel := context.WithTimeout(request.Context(), c.Timeout)
	defer cancel()
	if c.TokenSource != nil {
		token, err = c.TokenSource(ctx)
	}
	switch {
	case err != nil && ctx.Err() != nil, errors.Is(err, delegate.ErrUnavailable), errors.As(err, new(net.Error)):
		return delegate.Unavailable(err)
	case err != nil:
		return client.ConfigError("Config.TokenSource: %w", err)
	case token != "":
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
	case c.Username != "":
		request.SetBasicAuth(c.Username, c.Password)
	}
	return nil
}

// String describes the configuration without its secrets.
func (c Config) String() string { return fmt.Sprintf("{URL %s}", c.redactedURL()) }

// GoString is String, for the %#v verb.
func (c Config) GoString() string { return "schema.Config" + c.String() }

// LogValue implements [slog.LogValuer], without the secrets.
func (c Config) LogValue() slog.Value { return slog.GroupValue(slog.String("url", c.redactedURL())) }

// MarshalJSON leaves out the credentials, also those written into the URL.
func (c Config) MarshalJSON() ([]byte, error) {
	type plain Config
	c.URL = c.redactedURL()
	return json.Marshal(plain(c))
}

// redactedURL splits only at a comma that a scheme follows, since a password may hold one too.
func (c Config) redactedURL() string {
	urls := strings.Split(strings.ReplaceAll(strings.ReplaceAll(c.URL, " ", ""), ",http", " http"), " ")
	for i, u := range urls {
		urls[i] = broker.Redact(u)
	}
	return strings.Join(urls, ",")
}
