package crash_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/crash"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamhttp"
)

// verdicts returns the health of each stream by its name, followed by the kinds of its findings.
func verdicts(t *testing.T, s *stream.Supervisor) map[string][]string {
	response := httptest.NewRecorder()
	streamhttp.Health(s, streamhttp.Limits{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	var report struct {
		Streams []struct {
			Name, Health string
			Findings     []struct{ Kind string }
		}
	}
	require.NoError(t, json.Unmarshal(response.Body.Bytes(), &report))
	all := map[string][]string{}
	for _, s := range report.Streams {
		all[s.Name] = []string{s.Health}
		for _, f := range s.Findings {
			all[s.Name] = append(all[s.Name], f.Kind)
		}
	}
	return all
}

func TestHealthShowsTheGuardAtWork(t *testing.T) {
	simulate(t, "", []int{1, 400}, func(w *world) {
		w.logs[0].notes = diedWith(0, 1, 2*time.Minute).Encode()
		p := &process{world: w}
		define := func(name string, s ints) stream.Definition {
			return stream.Define(name, 0, func(context.Context, int, *stream.Setup) (stream.Pipeline, error) { return s, nil })
		}
		// One step outlasts the drain after the control, so its element waits for the next during the suspect's turn.
		first := func(ctx context.Context, v int) error {
			if v == million+100 {
				return p.handler(65*time.Second)(ctx, v)
			}
			return nil
		}
		s, err := stream.NewSupervisor(
			define("suspect", p.read(w.logs[0]).Consume(p.handler(110*time.Second))),
			define("bystander", p.read(w.logs[1]).Consume(first).Consume(p.handler(time.Second))))
		require.NoError(w, err)
		ctx, stop := context.WithCancel(crash.Apart(w.Context()))
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { _ = s.Run(ctx, stream.WithLogger(slog.New(slog.DiscardHandler))) })

		time.Sleep(90 * time.Second)
		assert.Equal(w, map[string][]string{"suspect": {"degraded", "control"}, "bystander": {"ok"}}, verdicts(w.T, s))
		time.Sleep(2 * time.Minute)
		assert.Equal(w, map[string][]string{"suspect": {"degraded", "unfinished", "careful"}, "bystander": {"degraded", "careful"}}, verdicts(w.T, s))
		time.Sleep(time.Minute)
		assert.Equal(w, []string{"ok"}, verdicts(w.T, s)["bystander"])
	})
}
