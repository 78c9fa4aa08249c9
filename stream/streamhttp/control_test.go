package streamhttp_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamhttp"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestControl(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource[int]()
		s := supervise(t, define(source.Stream().Consume(func(context.Context, int) error { time.Sleep(8 * time.Second); return nil })))
		_, err := streamhttp.Control(s, nil)
		require.ErrorIs(t, err, stream.ErrConfig)
		var asked string
		control, err := streamhttp.Control(s, func(r *http.Request, name, command string) bool {
			asked = command + " " + name
			return r.Header.Get("X-Role") != "guest"
		})
		require.NoError(t, err)

		for _, c := range []struct {
			method, path, header, value string
			code                        int
			state                       stream.State
		}{
			{"GET", "/streams/orders/stop", "", "", 405, stream.StateRunning},
			{"PUT", "/streams/orders/stop", "", "", 405, stream.StateRunning},
			{"POST", "/streams/orders/stop", "X-Role", "guest", 403, stream.StateRunning},
			{"POST", "/streams/nothing/stop", "X-Role", "guest", 403, stream.StateRunning},
			{"POST", "/streams/orders/stop", "Sec-Fetch-Site", "cross-site", 403, stream.StateRunning},
			{"POST", "/streams/orders/stop", "Origin", "https://other.test", 403, stream.StateRunning},
			{"POST", "/streams/orders/delete", "", "", 404, stream.StateRunning},
			{"POST", "/streams/nothing/stop", "", "", 404, stream.StateRunning},
			{"POST", "/stop", "", "", 404, stream.StateRunning},
			{"POST", "/streams/orders/pause", "Sec-Fetch-Site", "same-origin", 200, stream.StatePaused},
			{"POST", "/orders/resume", "", "", 200, stream.StateRunning},
			{"POST", "/streams/orders/stop", "", "", 200, stream.StateStopped},
			{"POST", "/streams/orders/pause", "", "", 409, stream.StateStopped},
			{"POST", "/streams/orders/start", "", "", 200, stream.StateRunning},
		} {
			r := httptest.NewRequest(c.method, c.path, nil)
			r.Header.Set(c.header, c.value)
			assert.Equal(t, c.code, serve(control, r).Code, "%v", c)
			synctest.Wait()
			assert.Equal(t, c.state, s.Status()[0].State, "%v", c)
		}
		assert.Equal(t, "start orders", asked)

		source.Add(1)
		synctest.Wait()
		w := serve(control, httptest.NewRequest(http.MethodPost, "/orders/stop", nil))
		assert.Equal(t, http.StatusAccepted, w.Code)
		assert.Contains(t, w.Body.String(), `"state": "stopping"`)
	})
}

func TestControlReportsAFailedStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, stream.Define("orders", 0, func(context.Context, int, *stream.Setup) (stream.Pipeline, error) { return nil, errDown }))
		control, err := streamhttp.Control(s, func(*http.Request, string, string) bool { return true })
		require.NoError(t, err)
		w := serve(control, httptest.NewRequest(http.MethodPost, "/orders/start", nil))
		assert.Equal(t, http.StatusInternalServerError, w.Code)
		assert.Contains(t, w.Body.String(), errDown.Error())
	})
}

func TestEvict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, dlq := streamtest.NewOpenSource("good", "bad", "good"), streamtest.NewEndpoint("dlq")
		s := supervise(t, define(saving(source, errDown).OnError(retryForever.ApplyTo(delegate.Is(errDown)), delegate.MoveTo(dlq))))
		time.Sleep(time.Minute)
		var report struct {
			Streams []struct{ Findings []json.RawMessage }
		}
		require.NoError(t, json.Unmarshal(get(streamhttp.Health(s, streamhttp.Limits{})).Body.Bytes(), &report))
		stuck := string(report.Streams[0].Findings[0])

		for body, code := range map[string]int{
			``:                                    400,
			`null`:                                400,
			`{"partition": 0, "offset": 1}`:       400,
			`{"topic": "source", "offset": 1}`:    400,
			`{"topic": "source", "partition": 0}`: 400,
			`{"topic": "source", "partition": -1, "offset": 1}`: 400,
			stuck + stuck:                                      400,
			strings.Repeat(" ", 1<<20) + stuck:                 400,
			`{"topic": "source"}`:                              400,
			`{"topic": "source", "partition": 0, "offset": 2}`: 404,
		} {
			assert.Equal(t, code, evict(t, s, "sesame", body).Code, "%.80s", body)
		}
		assert.Equal(t, http.StatusForbidden, evict(t, s, "wrong", stuck).Code)
		require.Empty(t, dlq.Sent())

		assert.Equal(t, ok, evict(t, s, "sesame", stuck).Code, "a finding can be posted as it is")
		streamtest.AssertOutcome(t, source, alo.Moved, "bad")
		time.Sleep(time.Minute)
		streamtest.AssertAcked(t, source)

		require.NoError(t, s.Stop(t.Context(), "orders"))
		assert.Equal(t, http.StatusConflict, evict(t, s, "sesame", stuck).Code)
	})
}

func TestAnEvictionThatNoPolicyTakesSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, define(saving(streamtest.NewOpenSource("bad"), errDown).OnError(delegate.Hold())))
		w := evict(t, s, "sesame", `{"topic": "source", "partition": 0, "offset": 0}`)
		assert.Equal(t, http.StatusUnprocessableEntity, w.Code)
		assert.Contains(t, w.Body.String(), "step save: no policy")
	})
}

func evict(t *testing.T, s *stream.Supervisor, token, body string) *httptest.ResponseRecorder {
	control, err := streamhttp.Control(s, streamhttp.BearerToken("sesame"))
	require.NoError(t, err)
	r := httptest.NewRequest(http.MethodPost, "/streams/orders/evict", strings.NewReader(body))
	r.Header.Set("Authorization", "Bearer "+token)
	return serve(control, r)
}

func TestAnEmptyTokenAuthorisesNothing(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/orders/stop", nil)
	r.Header.Set("Authorization", "Bearer ")
	assert.False(t, streamhttp.BearerToken("")(r, "orders", "stop"))
}
