package streamhttp_test

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/state"
	"github.com/aloestream/aloe/stream/streamtest"
)

type fakeTable struct {
	loaded chan struct{}
	status atomic.Pointer[observe.TableStatus]
}

func (f *fakeTable) Serve(ctx context.Context, _ *slog.Logger, loaded func()) error {
	<-f.loaded
	loaded()
	<-ctx.Done()
	return nil
}

func (f *fakeTable) Status() observe.TableStatus { return *f.status.Load() }

func TestHealthShowsATableThatIsNotCurrent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := &fakeTable{loaded: make(chan struct{})}
		table.status.Store(&observe.TableStatus{Topic: "prices", Loading: true, Lag: 70})
		s := supervise(t, define(streamtest.NewOpenSource[int]().Stream().Needs(table)))
		time.Sleep(time.Hour)
		assert.Contains(t, expect(t, s, http.StatusOK, "degraded"), finding{Kind: "table", Topic: "prices", Count: 70})

		table.status.Store(&observe.TableStatus{Topic: "prices"})
		close(table.loaded)
		assert.Empty(t, expect(t, s, http.StatusOK, "idle"))
		table.status.Store(&observe.TableStatus{Topic: "prices", Problem: errDown})
		assert.Equal(t, []finding{{Kind: "table", Topic: "prices", Error: errDown.Error()}}, expect(t, s, http.StatusOK, "degraded"))
	})
}

func TestALargeWindowThatIsBeingEmittedIsNotStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource[int]()
		for n := range 602 {
			source.Add(n)
		}
		windows := state.Window(source.Stream(), "keys", state.Windows{Size: 600 * time.Second}, strconv.Itoa,
			func(n int) time.Time { return time.Unix(int64(n), 0) }, func(context.Context, int, int) (int, error) { return 1, nil })
		s := supervise(t, define(windows.Consume(func(ctx context.Context, w state.Windowed[int]) error {
			if time.Sleep(time.Second); w.Key == "99" { // the last
				<-ctx.Done()
			}
			return nil
		})))
		time.Sleep(5 * time.Minute)
		expect(t, s, http.StatusOK, "ok")
		time.Sleep(10 * time.Minute)
		expect(t, s, http.StatusServiceUnavailable, "stalled")
	})
}

func TestHealthShowsTheProgressOfALoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, define(stream.FromSource(func() broker.Source[int] {
			return func(ctx context.Context, out *broker.Outlet[int]) error {
				_ = out.Start(ctx, delegate.Subscription{})
				out.Open(lane.Info{Topic: "orders", Progress: func() observe.Progress { return observe.Progress{Lag: 5, Loaded: 30, ToLoad: 80} }})
				<-ctx.Done()
				return nil
			}
		})))
		time.Sleep(time.Hour)
		assert.Equal(t, []finding{{Kind: "loading", Topic: "orders", Partition: new(0), Offset: new(0), Count: 30, Of: 80}}, expect(t, s, http.StatusOK, "ok"))
	})
}
