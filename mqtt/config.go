package mqtt

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream/broker"
)

const system = "mqtt"

// Version is a version of the protocol.
type Version uint8

// The versions of the protocol. The zero Version is V5.
const (
	V5 Version = 5
	// V311 is MQTT 3.1.1. It has no properties, so headers are not sent, and no reason codes,
	// so a message that the broker discards looks confirmed.
	V311 Version = 4
)

// UnmarshalText reads "5" or "3.1.1", for flags, files and the environment.
func (v *Version) UnmarshalText(text []byte) error {
	switch strings.TrimSpace(string(text)) {
	case "5", "5.0":
		*v = V5
	case "3.1.1":
		*v = V311
	default:
		return fmt.Errorf("the MQTT version %q is neither 5 nor 3.1.1", text)
	}
	return nil
}

// MarshalText is the inverse of [Version.UnmarshalText].
func (v Version) MarshalText() ([]byte, error) {
	if v == V311 {
		return []byte("3.1.1"), nil
	}
	return []byte("5"), nil
}

// TLS configures an mqtts or wss connection. The zero TLS trusts the system's authorities.
type TLS = broker.TLS

// Config says how to reach a broker. One Config serves a receiver and any number of senders.
// Printing or logging it shows no credentials.
type Config struct {
	// URL is the broker's address, such as "mqtt://host:1883". The schemes are mqtt (or tcp),
	// mqtts (or ssl, tls), ws and wss, and their default ports 1883, 8883, 80 and 443.
	URL string `env:"URL"`
	// FallbackURLs are further servers of the same cluster, which share its sessions and its login.
	// Each attempt to connect tries them all in turn, beginning with the one that last worked.
	FallbackURLs []string `env:"FALLBACK_URLS"`
	// FollowRedirects lets an MQTT 5 broker send the client, with its credentials, to another host
	// and port. Without it, the error names that server.
	FollowRedirects bool `env:"FOLLOW_REDIRECTS"`
	// ClientID names the session in which the broker keeps a receiver's messages. Receive
	// requires it: it must be the same after a restart, and differ between running receivers.
	// A sender adds a random suffix to it, unless SenderID is set.
	ClientID string `env:"CLIENT_ID"`
	// SenderID is the whole client ID of a sender, for a broker that allows only certain IDs.
	// No other running client may have it. The broker keeps an empty session under it.
	SenderID string `env:"SENDER_ID"`
	// Version is the protocol. The default is V5.
	Version Version `env:"VERSION"`
	// AssumeSubscribers allows [Sender.Endpoint] on MQTT 3.1.1, where the broker confirms a message
	// that nobody gets. By setting it you vouch that each such topic is allowed and always has a subscriber.
	AssumeSubscribers bool `env:"ASSUME_SUBSCRIBERS"`

	// Username and Password default to those in the URL, if any.
	Username string `env:"USERNAME"`
	Password string `env:"PASSWORD" json:"-"`
	// Credentials, if set, is called before each connection with the URL of its server, for tokens
	// and signed URLs. Calls may overlap, and ctx ends after ConnectTimeout. Its error counts as
	// an outage, unless it matches stream.ErrConfig.
	Credentials func(ctx context.Context, url string) (Credentials, error) `env:"-" json:"-"`
	// TLS is for the schemes mqtts and wss.
	TLS TLS `envPrefix:"TLS_"`
	// Dial opens the connection beneath TLS and WebSocket. The default is a [net.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error) `env:"-" json:"-"`

	// Will is for the connection of a receiver, and for that of each sender. To have it speak for
	// only one of them, leave it out of the others' Config.
	Will *Will `env:"-" json:"-"`

	// KeepAlive is rounded up to seconds. Either side drops a connection that has been silent
	// for one and a half times as long. The default is 30 s.
	KeepAlive time.Duration `env:"KEEP_ALIVE"`
	// ConnectTimeout bounds one attempt to connect, and one to subscribe, unless the broker is
	// busy delivering a backlog. The default is 10 s.
	ConnectTimeout time.Duration `env:"CONNECT_TIMEOUT"`
	// SendTimeout is how long a sender's oldest message may wait for its confirmation, through
	// reconnections. Then it fails with [ErrUnconfirmed], as do those behind it. The default is 30 s.
	SendTimeout time.Duration `env:"SEND_TIMEOUT"`
}

// String describes the broker and the client, without credentials.
func (c Config) String() string {
	return fmt.Sprintf("mqtt.Config{%s, client ID %q}", publicURL(c.URL), c.ClientID)
}

// MarshalJSON leaves out the credentials, and the parts of the URL that could hold a secret.
func (c Config) MarshalJSON() ([]byte, error) {
	type plain Config
	c.URL, c.Username, c.FallbackURLs = publicURL(c.URL), "", slices.Clone(c.FallbackURLs)
	for i, fallback := range c.FallbackURLs {
		c.FallbackURLs[i] = publicURL(fallback)
	}
	return json.Marshal(plain(c))
}

// GoString is [Config.String], so that %#v shows no credentials either.
func (c Config) GoString() string { return c.String() }

// LogValue implements [slog.LogValuer] with [Config.String].
func (c Config) LogValue() slog.Value { return slog.StringValue(c.String()) }

// resolve checks the configuration and gives it its defaults.
func (c Config) resolve() (*session.Server, error) {
	u, err := parseURL("Config.URL", c.URL)
	if err != nil {
		return nil, err
	}
	password, _ := u.User.Password()
	c.Username, c.Password = cmp.Or(c.Username, u.User.Username()), cmp.Or(c.Password, password)
	if c.Dial == nil {
		c.Dial = new(net.Dialer).DialContext
	}
	targets, err := targetsOf(u, c.FallbackURLs)
	if err != nil {
		return nil, err
	}
	if err := c.check(targets); err != nil {
		return nil, err
	}
	will, err := c.Will.resolve(c.Version)
	if err != nil {
		return nil, err
	}
	return &session.Server{
		Targets: targets, FollowRedirects: c.FollowRedirects, TLS: c.TLS, Dial: c.Dial, Login: c.login,
		Anonymous: c.Username+c.Password+c.TLS.CertFile+u.RawQuery == "" && c.TLS.Base == nil && c.Credentials == nil,
		V311:      c.Version == V311, ClientID: c.ClientID, SenderID: c.SenderID, Will: will,
		KeepAlive:      cmp.Or(c.KeepAlive, 30*time.Second),
		ConnectTimeout: cmp.Or(c.ConnectTimeout, 10*time.Second),
		SendTimeout:    cmp.Or(c.SendTimeout, 30*time.Second),
	}, nil
}

func (c Config) check(targets []session.Target) error {
	switch {
	case c.Version != 0 && c.Version != V5 && c.Version != V311:
		return configError("Config.Version is %d; use mqtt.V5 or mqtt.V311", c.Version)
	case c.TLS != TLS{} && !targets[0].Secure:
		return configError("Config.TLS is set, but the scheme %s is not encrypted; use mqtts or wss", targets[0].URL.Scheme)
	case c.KeepAlive < 0 || c.KeepAlive > math.MaxUint16*time.Second:
		return configError("Config.KeepAlive is %v; it must be from 1 s to 18 h", c.KeepAlive)
	case c.ConnectTimeout < 0 || c.SendTimeout < 0:
		return configError("Config.ConnectTimeout and Config.SendTimeout must not be negative")
	case !legal(c.ClientID + session.SenderSuffix()):
		return configError("Config.ClientID %.100q %s", c.ClientID, illegalText)
	case !legal(c.SenderID):
		return configError("Config.SenderID %.100q %s", c.SenderID, illegalText)
	case c.SenderID != "" && c.SenderID == c.ClientID:
		return configError("Config.SenderID must differ from Config.ClientID, or the sender would displace the receiver")
	}
	if _, err := c.TLS.Load(""); err != nil {
		return configError("%w", err)
	}
	return Credentials{Username: c.Username, Password: c.Password}.check("Config", c.Version)
}
