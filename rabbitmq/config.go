// Package rabbitmq connects streams to RabbitMQ's classic and quorum queues, over AMQP 0-9-1.
//
// [Receive] acks a message only when its element is finished. A [Sender] counts a message as sent only
// when the broker has confirmed it and routed it to a queue. Nothing is declared: the queues, exchanges
// and bindings must exist. See docs/rabbitmq.md.
package rabbitmq

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/aloestream/aloe/stream/broker"
)

const system, maxName = "rabbitmq", 255 // the most bytes in a name or a text property

// Config says how to reach a broker. Printing or logging it shows no credentials.
type Config struct {
	// URL is the broker's address, such as "amqp://host:5672/vhost". The scheme amqps is for TLS.
	URL string `env:"URL"`
	// FallbackURLs are further nodes of the same cluster. Each attempt to connect tries them all in turn.
	FallbackURLs []string `env:"FALLBACK_URLS"`
	// Username and Password default to those in the URL, and then to guest.
	Username string `env:"USERNAME"`
	Password string `env:"PASSWORD"`
	// TLS is for the scheme amqps.
	TLS broker.TLS `envPrefix:"TLS_"`
	// Name is what the broker's tools call the connections.
	Name string `env:"NAME"`
	// Dial opens the connection beneath TLS. The default is a [net.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error) `env:"-"`
	// ConnectTimeout bounds one attempt to connect to one node. The default is 10 s.
	ConnectTimeout time.Duration `env:"CONNECT_TIMEOUT"`
	// SendTimeout is how long a message may wait for a connection and its confirmation. The default is 30 s.
	SendTimeout time.Duration `env:"SEND_TIMEOUT"`
}

// String describes the broker, without credentials.
func (c Config) String() string { return "rabbitmq.Config{" + broker.Redact(c.URL) + "}" }

// GoString is [Config.String], so that %#v shows no credentials either.
func (c Config) GoString() string { return c.String() }

// LogValue implements [slog.LogValuer] with [Config.String].
func (c Config) LogValue() slog.Value { return slog.StringValue(c.String()) }

// MarshalJSON returns [Config.String] as a JSON string.
func (c Config) MarshalJSON() ([]byte, error) { return json.Marshal(c.String()) }

// server is a Config that has been checked and given its defaults.
type server struct {
	Config
	nodes   []*url.URL
	cluster string // the first node's address and virtual host
	// history has what has worked, and found the queues and exchanges that a check has seen.
	history, found broker.History[route]
}

func (c Config) resolve() (*server, error) {
	if c.ConnectTimeout < 0 || c.SendTimeout < 0 {
		return nil, configError("Config.ConnectTimeout and Config.SendTimeout must not be negative")
	}
	c.ConnectTimeout, c.SendTimeout = cmp.Or(c.ConnectTimeout, 10*time.Second), cmp.Or(c.SendTimeout, 30*time.Second)
	if c.Dial == nil {
		c.Dial = new(net.Dialer).DialContext
	}
	if _, err := c.TLS.Load(""); err != nil {
		return nil, configError("%w", err)
	}
	s := &server{Config: c}
	for _, text := range append([]string{c.URL}, c.FallbackURLs...) {
		// The parsers' errors would show the password. Without a host, the client would take localhost.
		u, err := url.Parse(strings.TrimSpace(text))
		uri, invalid := amqp.ParseURI(strings.TrimSpace(text))
		switch {
		case err != nil || invalid != nil || u.Hostname() == "" || strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@"):
			return nil, configError("the URL %q is not of the form amqp://user:password@host:port/vhost or amqps://...; "+
				"percent-encode a password with special characters, or put it in Config.Password", broker.Redact(text))
		case c.TLS != broker.TLS{} && u.Scheme != "amqps":
			return nil, configError("Config.TLS is set, but the scheme amqp is not encrypted; use amqps")
		}
		password, _ := u.User.Password()
		c.Username, c.Password = cmp.Or(c.Username, u.User.Username()), cmp.Or(c.Password, password)
		u.User = url.UserPassword(cmp.Or(c.Username, uri.Username), cmp.Or(c.Password, uri.Password))
		if len(s.nodes) > 0 && len(u.Path) <= 1 { // the same virtual host as the first
			u.Path, u.RawPath = s.nodes[0].Path, s.nodes[0].RawPath
		}
		s.nodes, s.cluster = append(s.nodes, u), cmp.Or(s.cluster, fmt.Sprintf("%s:%d/%s", uri.Host, uri.Port, uri.Vhost))
	}
	return s, nil
}

func (s *server) host() string { return s.nodes[0].Hostname() }
