package mqtt

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"

	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream/broker"
)

// Credentials are what one connection logs in with; see [Config.Credentials]. Printing or logging
// them shows nothing.
type Credentials struct {
	// Username and Password default to those in URL, and then to the Config's.
	Username, Password string `json:"-"`
	// URL, if set, is connected to in place of the server's, as with a signed WebSocket URL.
	URL string `json:"-"`
	// Header is added to the request that opens a WebSocket.
	Header http.Header `json:"-"`
	// Auth is for the enhanced authentication of MQTT 5.
	Auth Auth `json:"-"`
}

// Auth is one connection's enhanced authentication, such as a token or a SCRAM exchange.
type Auth struct {
	// Method is its name, such as "SCRAM-SHA-256". Without one there is no enhanced authentication.
	Method string
	// Data is sent with the CONNECT.
	Data []byte
	// Respond answers each challenge of the broker. It may be nil if the method has none.
	Respond func(ctx context.Context, challenge []byte) ([]byte, error)
	// Verify, if set, is given the data with which the broker accepts the connection, which may be
	// empty. Its error ends the connection, and counts as a refused login.
	Verify func(data []byte) error
}

// String shows none of the credentials.
func (Credentials) String() string { return "mqtt.Credentials{hidden}" }

// GoString is [Credentials.String], for %#v.
func (c Credentials) GoString() string { return c.String() }

// LogValue implements [slog.LogValuer] with [Credentials.String].
func (c Credentials) LogValue() slog.Value { return slog.StringValue(c.String()) }

// login returns what one connection to target logs in with.
func (c Config) login(ctx context.Context, target session.Target) (session.Login, error) {
	var given Credentials
	if c.Credentials != nil {
		if err := broker.Guard(func() (err error) {
			given, err = c.Credentials(ctx, target.URL.String())
			return err
		}); err != nil {
			return session.Login{}, err
		}
	}
	if given.URL != "" {
		u, err := parseURL("Credentials.URL", given.URL)
		if err != nil {
			return session.Login{}, err
		}
		if target.Secure && !schemes[u.Scheme].tls {
			return session.Login{}, configError("Credentials.URL is not encrypted, though the server's URL is")
		}
		password, _ := u.User.Password()
		given.Username, given.Password = cmp.Or(given.Username, u.User.Username()), cmp.Or(given.Password, password)
		target = targetOf(u)
	}
	given.Username, given.Password = cmp.Or(given.Username, c.Username), cmp.Or(given.Password, c.Password)
	return session.Login{
		Target: target, Header: given.Header, Username: given.Username, Password: given.Password, Auth: session.Auth(given.Auth),
	}, given.check("Credentials", c.Version)
}

// check returns an error if the credentials cannot be sent. from is the struct that they came in.
func (c Credentials) check(from string, version Version) error {
	switch {
	case !legal(c.Username):
		return configError("%s.Username %s", from, illegalText)
	case len(c.Password) > maxString:
		return configError("%s.Password is longer than %d bytes", from, maxString)
	case version == V311 && c.Password != "" && c.Username == "":
		return configError("MQTT 3.1.1 allows no %[1]s.Password without a %[1]s.Username", from)
	case version == V311 && c.Auth.Method != "":
		return configError("MQTT 3.1.1 has no enhanced authentication; use mqtt.V5")
	case !legal(c.Auth.Method):
		return configError("Auth.Method %s", illegalText)
	case len(c.Auth.Data) > maxString:
		return configError("Auth.Data is longer than %d bytes", maxString)
	case c.Auth.Method == "" && (len(c.Auth.Data) > 0 || c.Auth.Respond != nil || c.Auth.Verify != nil):
		return configError("Auth.Method is empty")
	}
	return nil
}
