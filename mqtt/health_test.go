package mqtt_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamhttp"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestExpiredPasswordFailsTheHealthCheck(t *testing.T) {
	for _, side := range []string{"receiver", "sender"} {
		t.Run(side, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				b, numbers := s.automatic(), streamtest.NewOpenSource[uint16]()
				var pipeline stream.Pipeline = mqtt.Receive(s.config(), in)
				if side == "sender" {
					pipeline = mqtt.Send(numbers.Stream(), newSender(t, s.config()), toOut).OnError(delegate.Skip())
				}
				supervisor, err := stream.NewSupervisor(stream.Define(side, 0, func(context.Context, int, *stream.Setup) (stream.Pipeline, error) {
					return pipeline, nil
				}))
				require.NoError(t, err)
				r := start(t, supervisor)
				healthAfter := func(code byte, d time.Duration) *httptest.ResponseRecorder {
					b.set(rules{connack: code})
					b.cut()
					numbers.Add(1)
					elapse(d)
					w := httptest.NewRecorder()
					streamhttp.Health(supervisor, streamhttp.Limits{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
					alive := httptest.NewRecorder()
					streamhttp.Liveness(supervisor, streamhttp.Limits{}).ServeHTTP(alive, httptest.NewRequest(http.MethodGet, "/", nil))
					assert.Equal(t, w.Code, alive.Code)
					return w
				}
				assert.Equal(t, http.StatusOK, healthAfter(0, time.Second).Code)
				assert.Equal(t, http.StatusOK, healthAfter(packets.ConnackServerBusy, 5*time.Minute).Code)
				assert.Equal(t, http.StatusOK, healthAfter(packets.ConnackBadUsernameOrPassword, 50*time.Second).Code)
				w := healthAfter(packets.ConnackBadUsernameOrPassword, 20*time.Second)
				assert.Equal(t, http.StatusServiceUnavailable, w.Code)
				assert.Regexp(t, `(?s)"login".*Bad user name or password`, w.Body.String())
				assert.Equal(t, http.StatusOK, healthAfter(0, 10*time.Second).Code)
				r.stop()
			})
		})
	}
}
