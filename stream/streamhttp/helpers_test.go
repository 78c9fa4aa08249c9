package streamhttp_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamhttp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("the database is down")

func define(p stream.Pipeline) stream.Definition {
	return stream.Define("orders", p, func(_ context.Context, p stream.Pipeline, _ *stream.Setup) (stream.Pipeline, error) {
		return p, nil
	})
}

// supervise runs the definition until the test ends.
func supervise(t *testing.T, d stream.Definition, opts ...stream.RunOption) *stream.Supervisor {
	s, err := stream.NewSupervisor(d)
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		_ = s.Run(t.Context(), append([]stream.RunOption{stream.WithLogger(slog.New(slog.DiscardHandler))}, opts...)...)
	})
	t.Cleanup(running.Wait)
	synctest.Wait()
	return s
}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func get(h http.Handler) *httptest.ResponseRecorder {
	synctest.Wait()
	return serve(h, httptest.NewRequest(http.MethodGet, "/", nil))
}

type finding struct {
	Kind, Step, Policy, Topic, Error string
	Partition, Offset                *int
	Age                              float64 `json:"age_seconds"`
	Attempts, Count, Of              int
}

// expect checks the verdict and the status code, and returns the findings.
func expect(t *testing.T, s *stream.Supervisor, code int, health string) []finding {
	t.Helper()
	w := get(streamhttp.Health(s, streamhttp.Limits{}))
	var report struct {
		Streams []struct {
			Health   string
			Findings []finding
		}
	}
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &report))
	assert.Equal(t, code, w.Code, w.Body.String())
	require.Equal(t, health, report.Streams[0].Health, w.Body.String())
	return report.Streams[0].Findings
}
