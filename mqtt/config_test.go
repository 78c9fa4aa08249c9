package mqtt_test

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caarlos0/env/v11"
	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

func TestBadConfigurationIsNamedBeforeConnecting(t *testing.T) {
	type c = mqtt.Config
	type sub = mqtt.Subscription
	for i, test := range []struct {
		spoil func(*c, *sub)
		want  string
	}{
		{func(c *c, _ *sub) { c.URL = "" }, "must look like mqtt://host:1883"},
		{func(c *c, _ *sub) { c.URL = "localhost:1883" }, "must look like"},
		{func(c *c, _ *sub) { c.URL = "http://localhost" }, "must look like"},
		{func(c *c, _ *sub) { c.URL = "mqtt://user:secret/@localhost" }, "must look like"},
		{func(c *c, _ *sub) { c.URL = "mqtt://user:1#secret@localhost" }, "after its host and port"},
		{func(c *c, _ *sub) { c.URL = "mqtt://localhost/topic" }, "after its host and port"},
		{func(c *c, _ *sub) { c.ClientID = "" }, "ClientID is required"},
		{func(c *c, _ *sub) { c.ClientID = "a\n" }, "control characters"},
		{func(c *c, _ *sub) { c.Version = 3 }, "mqtt.V311"},
		{func(c *c, _ *sub) { c.TLS.ServerName = "a" }, "not encrypted"},
		{func(c *c, _ *sub) { c.URL, c.TLS.CAFile = "mqtts://127.0.0.1", "doc.go" }, "holds no PEM certificate"},
		{func(c *c, _ *sub) { c.URL, c.TLS.CertFile = "mqtts://127.0.0.1", "missing.pem" }, "missing.pem"},
		{func(c *c, _ *sub) { c.URL, c.TLS.KeyFile = "mqtts://127.0.0.1", "-----BEGIN KEY-----\nsecret" }, "the name of a file"},
		{func(c *c, _ *sub) { c.KeepAlive = -1 }, "KeepAlive"},
		{func(c *c, _ *sub) { c.SendTimeout = -1 }, "negative"},
		{func(c *c, _ *sub) { c.Version, c.Password = mqtt.V311, "secret" }, "without a Config.Username"},
		{func(c *c, _ *sub) { c.SenderID = c.ClientID }, "must differ"},
		{func(c *c, _ *sub) { c.FallbackURLs = []string{"secret"} }, "FallbackURLs must look like"},
		{func(c *c, _ *sub) { c.FallbackURLs = []string{"mqtt://me:secret@127.0.0.1"} }, "no credentials"},
		{func(c *c, _ *sub) { c.FallbackURLs = []string{"mqtts://127.0.0.1"} }, "all encrypted"},
		{func(c *c, _ *sub) { c.Will = &mqtt.Will{Topic: "#"} }, "Config.Will"},
		{func(c *c, _ *sub) { c.Version, c.Will = mqtt.V311, &mqtt.Will{Topic: "a", Delay: 1} }, "no Will.Delay"},
		{func(c *c, _ *sub) { c.Credentials = giving(mqtt.Credentials{URL: "secret"}) }, "Credentials.URL must look like"},
		{func(c *c, _ *sub) {
			c.URL, c.Credentials = "wss://127.0.0.1", giving(mqtt.Credentials{URL: "ws://127.0.0.1"})
		}, "not encrypted"},
		{func(c *c, _ *sub) {
			c.Version, c.Credentials = mqtt.V311, giving(mqtt.Credentials{Auth: mqtt.Auth{Method: "a"}})
		}, "no enhanced"},
		{func(_ *c, s *sub) { s.Filters = nil }, "Filters is empty"},
		{func(_ *c, s *sub) { s.Filters = []string{""} }, "is empty"},
		{func(_ *c, s *sub) { s.Filters = []string{"a/#/b"} }, "misplaces a wildcard"},
		{func(_ *c, s *sub) { s.Filters = []string{"a+"} }, "misplaces a wildcard"},
		{func(_ *c, s *sub) { s.Filters = []string{"$share/g"} }, "$share/group/filter"},
		{func(_ *c, s *sub) { s.Filters = []string{"$share/+/a"} }, "$share/group/filter"},
		{func(_ *c, s *sub) { s.QoS = 3 }, "QoS is 3"},
		{func(_ *c, s *sub) { s.ReceiveMaximum = 1 << 16 }, "65,535"},
		{func(_ *c, s *sub) { s.SessionExpiry = -1 }, "negative"},
	} {
		s := newScript(t, mqtt.V5)
		s.down.Store(true)
		config, subscription := s.config(), in
		test.spoil(&config, &subscription)
		err := mqtt.Receive(config, subscription).Run(t.Context())
		require.ErrorIs(t, err, stream.ErrConfig, i)
		assert.ErrorContains(t, err, test.want, i)
		assert.NotContains(t, err.Error(), "secret", i)
		assert.Zero(t, s.dials.Load(), i)
	}
	_, err := mqtt.NewSender(mqtt.Config{})
	assert.ErrorIs(t, err, stream.ErrConfig)
}

func TestConfigurationFromTheEnvironment(t *testing.T) {
	var got struct {
		mqtt.Config
		mqtt.Subscription
	}
	parse := func(variables map[string]string) error {
		return env.ParseWithOptions(&got, env.Options{Environment: variables})
	}
	require.NoError(t, parse(map[string]string{"URL": "mqtts://a", "VERSION": "3.1.1", "TLS_CA_FILE": "ca.pem", "FILTERS": "a,b/#", "QOS": "0"}))
	assert.Equal(t, mqtt.Config{URL: "mqtts://a", Version: mqtt.V311, TLS: mqtt.TLS{CAFile: "ca.pem"}}, got.Config)
	assert.Equal(t, mqtt.Subscription{Filters: []string{"a", "b/#"}, QoS: mqtt.AtMostOnce}, got.Subscription)
	assert.ErrorContains(t, parse(map[string]string{"QOS": "3"}), "not 0, 1 or 2")
	assert.ErrorContains(t, parse(map[string]string{"VERSION": "4"}), "neither 5 nor 3.1.1")
}

func TestCredentialsAreSentAndNeverShown(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		config := s.config()
		config.URL = " ws://me:secret@127.0.0.1/mqtt?token=secret\n"
		config.Username, config.Password, config.TLS.KeyFile = "secret1", "secret2", "-----BEGIN KEY-----\nsecret"
		config.FallbackURLs = []string{"ws://127.0.0.1?token=secret"}
		var shown strings.Builder
		fmt.Fprintf(&shown, "%v %#[1]v", mqtt.Credentials{Password: "secret"})
		slog.New(slog.NewJSONHandler(&shown, nil)).Info("", "config", config, "nested", []mqtt.Config{config})
		fmt.Fprintf(&shown, "%v %+v %#v %v", config, config, config, &config)

		config.Username, config.TLS, config.URL = "", mqtt.TLS{}, " mqtt://me:secret@127.0.0.1/\n"
		config.FallbackURLs = nil
		r := start(t, mqtt.Receive(config, in))
		p := s.accept(packets.Connack{ReasonCode: 0x86})
		assert.Equal(t, "me secret2", p.connect.Username+" "+string(p.connect.Password))
		assert.NotContains(t, shown.String()+r.wait().Error()+r.logged(), "secret")
	})
}

func TestTransports(t *testing.T) {
	certs := testenv.NewCerts(t)
	for _, scheme := range []string{"mqtt", "mqtts", "ws", "wss"} {
		t.Run(scheme, func(t *testing.T) {
			s := newScript(t, mqtt.V5)
			ended := make(chan struct{})
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, "/path", r.URL.Path)
				ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"mqtt"}})
				if !assert.NoError(t, err) {
					return
				}
				assert.Equal(t, "mqtt", ws.Subprotocol())
				s.serve(websocket.NetConn(t.Context(), ws, websocket.MessageBinary))
				<-ended
			}))
			defer server.Close()
			defer close(ended)
			config := mqtt.Config{URL: scheme + "://" + server.Listener.Addr().String(), ClientID: "client"}
			if scheme == "mqtts" || scheme == "wss" {
				config.TLS.Base = certs.ClientTLS()
				server.Listener = tls.NewListener(server.Listener, certs.ServerTLS())
			}
			if strings.HasPrefix(scheme, "ws") {
				config.URL += "/path"
				server.Start()
			} else {
				go acceptOne(s, server.Listener)
			}
			r := start(t, mqtt.Receive(config, in))
			p := s.subscribed()
			p.deliver(1)
			assert.EqualValues(t, 1, expect[*packets.Puback](p).PacketID)
			r.stop()
			expect[*packets.Disconnect](p)
		})
	}
}

func acceptOne(s *script, listener net.Listener) {
	if conn, err := listener.Accept(); err == nil {
		s.serve(conn)
	}
}
