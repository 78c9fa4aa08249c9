package mqtt_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/mqtt"
)

func giving(c mqtt.Credentials) func(context.Context, string) (mqtt.Credentials, error) {
	return func(context.Context, string) (mqtt.Credentials, error) { return c, nil }
}

func TestCredentialsAreFetchedForEachConnection(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		config, calls := s.config(), 0
		config.Username = "app"
		config.Credentials = func(_ context.Context, url string) (mqtt.Credentials, error) {
			assert.Equal(t, config.URL, url)
			if calls++; calls == 2 {
				return mqtt.Credentials{}, errors.New("the token service is down")
			}
			return mqtt.Credentials{Password: "token-" + strconv.Itoa(calls)}, nil
		}
		r := start(t, mqtt.Receive(config, in))
		p := s.subscribed()
		assert.Equal(t, "app token-1", p.connect.Username+" "+string(p.connect.Password))
		require.Empty(t, p.heard())
		p.cut()
		assert.Equal(t, "token-3", string(s.accept(resumed).connect.Password))
		assert.Contains(t, r.logged(), "the token service is down")
		r.stop()
	})
}

func TestSignedWebSocketURL(t *testing.T) {
	for status, want := range map[int]error{
		http.StatusUnauthorized: setUp, http.StatusForbidden: setUp, http.StatusTooManyRequests: unavailable, http.StatusFound: unavailable, 0: unavailable,
	} {
		requests := make(chan string, 10)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests <- r.URL.String() + " " + r.Header.Get("Authorization"); status == 0 {
				panic(http.ErrAbortHandler)
			}
			http.Redirect(w, r, "/elsewhere", status)
		}))
		url := "ws://" + server.Listener.Addr().String() + "/mqtt"
		signed := mqtt.Credentials{URL: url + "?signature=secret", Header: http.Header{"Authorization": {"Bearer a"}}}
		err := mqtt.Receive(mqtt.Config{URL: url, ClientID: "client", Credentials: giving(signed)}, in).Run(t.Context())
		server.Close()
		assertFault(t, time.Now(), want, err)
		assert.NotContains(t, err.Error(), "secret")
		require.Len(t, requests, 1)
		assert.Equal(t, "/mqtt?signature=secret Bearer a", <-requests)
	}
}

func TestEnhancedAuthentication(t *testing.T) {
	for _, proof := range []string{"genuine", ""} {
		scripted(t, func(t *testing.T, s *script) {
			config := s.config()
			config.Credentials = giving(mqtt.Credentials{Auth: mqtt.Auth{
				Method: "ECHO", Data: []byte("hello"),
				Respond: func(_ context.Context, challenge []byte) ([]byte, error) { return append(challenge, '!'), nil },
				Verify: func(data []byte) error {
					if string(data) != "genuine" {
						return errBad
					}
					return nil
				},
			}})
			with := func(data string) *packets.Properties {
				return &packets.Properties{AuthMethod: "ECHO", AuthData: []byte(data)}
			}
			r := start(t, mqtt.Receive(config, in))
			p := s.greeted()
			assert.Equal(t, "ECHO hello", p.connect.Properties.AuthMethod+" "+string(p.connect.Properties.AuthData))
			for _, challenge := range []string{"one", "two"} {
				p.send(&packets.Auth{ReasonCode: packets.AuthContinueAuthentication, Properties: with(challenge)})
				assert.Equal(t, &packets.Auth{ReasonCode: packets.AuthContinueAuthentication, Properties: with(challenge + "!")}, expect[*packets.Auth](p))
			}
			if p.connack(packets.Connack{Properties: with(proof)}); proof == "" {
				assertFault(t, time.Now(), setUp, r.wait())
				assert.ErrorIs(t, r.wait(), errBad)
				assert.Empty(t, p.heard())
				return
			}
			expect[*packets.Subscribe](p)
			r.stop()
		})
	}
}

func TestWillIsForReceiversAndNotForCreateSession(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		config := s.config()
		config.Will = &mqtt.Will{Topic: "status", Payload: []byte("lost"), Retain: true}
		if s.version == mqtt.V5 {
			config.Will.Delay = time.Minute
		}
		created := later(func() error { return mqtt.CreateSession(t.Context(), config, in) })
		assert.Empty(t, s.subscribed().connect.WillTopic)
		require.NoError(t, next(t, created))

		r := start(t, mqtt.Receive(config, in))
		c := s.subscribed().connect
		assert.Equal(t, []any{"status", "lost", byte(1), true}, []any{c.WillTopic, string(c.WillMessage), c.WillQOS, c.WillRetain})
		if s.version == mqtt.V5 {
			assert.EqualValues(t, 60, *c.WillProperties.WillDelayInterval)
		}
		r.stop()
	})
}
