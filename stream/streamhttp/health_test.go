package streamhttp_test

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamhttp"
	"github.com/aloestream/aloe/stream/streamtest"
)

const ok, unavailable = http.StatusOK, http.StatusServiceUnavailable

// saving has one step, which fails with err for the value "bad".
func saving(source *streamtest.Source[string], err error) stream.Stream[string] {
	return source.Stream().Consume(func(_ context.Context, v string) error {
		if v == "bad" {
			return err
		}
		return nil
	}, stream.Named("save"))
}

func TestAQuietStreamIsIdleAndNotStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource[string]()
		s := supervise(t, define(source.Stream()))
		expect(t, s, ok, "idle")
		source.Add("good")
		expect(t, s, ok, "ok")
		time.Sleep(time.Hour)
		assert.Empty(t, expect(t, s, ok, "idle"))
	})
}

func TestAStopThatNeverEndsIsAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		released := make(chan struct{})
		defer close(released)
		s := supervise(t, stream.Define("orders", 0, func(_ context.Context, _ int, setup *stream.Setup) (stream.Pipeline, error) {
			setup.Defer(func() { <-released })
			return streamtest.NewOpenSource[string]().Stream(), nil
		}))
		time.Sleep(time.Hour)
		impatient, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		require.ErrorIs(t, s.Stop(impatient, "orders"), context.DeadlineExceeded)
		assert.Empty(t, expect(t, s, ok, "stopped"))
		time.Sleep(30 * time.Second)
		assert.Equal(t, []finding{{Kind: "stopping", Age: 60}}, expect(t, s, unavailable, "stalled"))
	})
}

func TestAStuckRecordIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource("good", "bad", "good")
		s := supervise(t, define(saving(source, errDown).OnError(delegate.RetryForever().WithInterval(7*time.Second))))
		expect(t, s, ok, "ok")
		time.Sleep(15 * time.Second)
		expect(t, s, ok, "degraded")
		time.Sleep(50 * time.Second)
		w := get(streamhttp.Health(s, streamhttp.Limits{}))
		assert.Equal(t, unavailable, w.Code)
		assert.JSONEq(t, `{"health": "stalled", "streams": [{"name": "orders", "state": "running", "health": "stalled", "findings": [
			{"kind": "retrying", "step": "save", "topic": "source", "partition": 0, "offset": 1,
			 "age_seconds": 65, "attempts": 10, "error": "the database is down"}]}]}`, w.Body.String())
		assert.Equal(t, ok, get(streamhttp.Health(s, streamhttp.Limits{StallAfter: time.Hour})).Code)

		require.NoError(t, s.Pause("orders"))
		assert.Len(t, expect(t, s, ok, "paused"), 1)
		require.NoError(t, s.Stop(t.Context(), "orders"))
		expect(t, s, ok, "stopped")
	})
}

func TestAStepThatNeverReturnsIsNamedAndLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource[string]()
		source.AddMessages(streamtest.Message[string]{Value: "good", Lane: 3}, streamtest.Message[string]{Value: "bad", Lane: 3})
		var log bytes.Buffer
		s := supervise(t, define(source.Stream().Consume(func(ctx context.Context, v string) error {
			if v == "bad" {
				<-ctx.Done()
			}
			return nil
		}, stream.Named("save"))), stream.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		time.Sleep(5*time.Minute + time.Second)
		assert.Equal(t, []finding{{Kind: "unfinished", Step: "save", Topic: "source", Partition: new(3), Offset: new(1), Age: 300}},
			expect(t, s, unavailable, "stalled"))
		assert.Equal(t, 1, strings.Count(log.String(), "partition=3 offset=1 age=1m0s"), log.String())
	})
}

func TestABusyStreamIsNotStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource(make([]int, 100)...)
		s := supervise(t, define(source.Stream().Consume(func(context.Context, int) error { time.Sleep(3 * time.Second); return nil })))
		time.Sleep(200 * time.Second)
		assert.Empty(t, expect(t, s, ok, "ok"))
	})
}

func TestACrashLoopNamesItsRecordAndClears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		source := streamtest.NewOpenSource("good", "bad")
		s := supervise(t, define(saving(source, errDown).OnErrorEmitUnless(func(error) bool { return mended.Load() }).ResubscribeOnError("orders")))
		expect(t, s, ok, "degraded")
		time.Sleep(4 * time.Second)
		found := expect(t, s, unavailable, "crash-looping")[0]
		assert.Contains(t, found.Error, errDown.Error())
		found.Error = ""
		assert.Equal(t, finding{Kind: "resubscribed", Step: "save", Topic: "source", Partition: new(0), Offset: new(1), Attempts: 1, Count: 3}, found)
		mended.Store(true)
		time.Sleep(time.Minute)
		assert.Empty(t, expect(t, s, ok, "idle"))
	})
}

func TestAnOutageShowsItsHoldAndItsSpentBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		source := streamtest.NewOpenSource(1, 2, 3)
		s := supervise(t, define(source.Stream().Consume(func(context.Context, int) error {
			if mended.Load() {
				return nil
			}
			return errDown
		}, stream.Named("save")).OnError(delegate.Skip().WithBudget(1, time.Hour), delegate.Hold())))
		time.Sleep(10 * time.Minute)
		found := expect(t, s, ok, "degraded")
		require.Len(t, found, 2)
		assert.Equal(t, finding{Kind: "held", Step: "save", Topic: "source", Partition: new(0), Offset: new(1), Age: 600, Error: errDown.Error()}, found[0])
		assert.Equal(t, "budget", found[1].Kind)
		assert.Contains(t, found[1].Policy, "Skip")
		assert.Positive(t, found[1].Count)
		mended.Store(true)
		time.Sleep(2 * time.Minute)
		assert.Empty(t, expect(t, s, ok, "idle"))
	})
}

func TestARecordThatIsHeldWhileOthersSucceedIsStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource("bad")
		s := supervise(t, define(saving(source, errDown).OnError(delegate.Hold())))
		source.AddMessages(streamtest.Message[string]{Value: "good", Lane: 1})
		time.Sleep(2 * time.Minute)
		assert.Equal(t, "held", expect(t, s, unavailable, "stalled")[0].Kind)
	})
}

func TestAStartThatHangsIsStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, stream.Define("orders", 0, func(ctx context.Context, _ int, _ *stream.Setup) (stream.Pipeline, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}))
		expect(t, s, ok, "ok")
		time.Sleep(time.Minute)
		assert.Equal(t, []finding{{Kind: "starting", Age: 60}}, expect(t, s, unavailable, "stalled"))
	})
}

func TestASignalInTroubleDegrades(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, define(streamtest.NewOpenSource(1).Stream()).WithSignal(func(context.Context) iter.Seq2[bool, error] {
			return func(yield func(bool, error) bool) { yield(false, errDown) }
		}))
		assert.Equal(t, []finding{{Kind: "signal", Error: errDown.Error()}}, expect(t, s, ok, "degraded"))
	})
}

func TestAFailureStaysBoundedText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, define(saving(streamtest.NewOpenSource("bad"), errors.New("<script>\x1b[2J\xff"+strings.Repeat("é", 100_000)))))
		assert.Contains(t, expect(t, s, unavailable, "failed")[0].Error, "<script>\x1b[2J")
		for _, h := range []http.Handler{streamhttp.Health(s, streamhttp.Limits{}), streamhttp.Streams(s)} {
			w := get(h)
			assert.Equal(t, "application/json", w.Header().Get("Content-Type"))
			assert.Equal(t, "nosniff", w.Header().Get("X-Content-Type-Options"))
			assert.NotContains(t, w.Body.String(), "<script>")
			assert.NotContains(t, w.Body.String(), "\x1b")
			assert.Less(t, w.Body.Len(), 2000)
			assert.Equal(t, http.StatusMethodNotAllowed, serve(h, httptest.NewRequest(http.MethodPost, "/", nil)).Code)
		}
	})
}

func TestFindingsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource[string]()
		for lane := range int32(50) {
			source.AddMessages(streamtest.Message[string]{Value: "bad", Lane: lane})
		}
		s := supervise(t, define(saving(source, errDown).OnError(delegate.Hold())))
		assert.Len(t, expect(t, s, ok, "degraded"), 20)
		assert.Contains(t, get(streamhttp.Health(s, streamhttp.Limits{})).Body.String(), `"omitted_findings": 30`)
	})
}

func TestAmongManyHeldElementsTheFindingsStayUseful(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource("bad", "bad")
		s := supervise(t, define(saving(source, errDown).OnError(delegate.Skip().WithBudget(1, time.Hour), delegate.Hold().WithInterval(20*time.Second))))
		for lane := range int32(50) {
			source.AddMessages(streamtest.Message[string]{Value: "bad", Lane: 1 + lane})
			time.Sleep(time.Second)
		}
		found := expect(t, s, ok, "degraded")
		require.Len(t, found, 20)
		explained := slices.IndexFunc(found, func(f finding) bool { return f.Error == "" })
		require.Positive(t, explained)
		assert.Equal(t, "budget", found[explained].Kind, "it comes before the elements that only wait")
		assert.False(t, slices.ContainsFunc(found[explained:], func(f finding) bool { return f.Error != "" }), found)

		time.Sleep(time.Hour / 2) // by now every element has had its turn to probe, and has an error
		found = expect(t, s, ok, "degraded")
		require.Len(t, found, 20)
		assert.NotEmpty(t, found[18].Error)
		assert.Equal(t, "budget", found[19].Kind)
	})
}

func TestAFloodOfDeadLettersDegradesUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource[string]()
		s := supervise(t, define(saving(source, errDown).OnError(delegate.MoveTo(streamtest.NewEndpoint("dlq")))))
		add := func(good, bad int) {
			source.Add(append(slices.Repeat([]string{"good"}, good), slices.Repeat([]string{"bad"}, bad)...)...)
		}
		add(0, 9)
		assert.Empty(t, expect(t, s, ok, "ok"), "a handful is no flood")
		add(100, 11)
		assert.Empty(t, expect(t, s, ok, "ok"), "nor is a small share")
		add(0, 80)
		assert.Equal(t, []finding{{Kind: "flood", Count: 100, Of: 200}}, expect(t, s, ok, "degraded"))
		assert.NotContains(t, get(streamhttp.Health(s, streamhttp.Limits{FloodShare: 0.6})).Body.String(), "flood")
		time.Sleep(62 * time.Second)
		assert.Empty(t, expect(t, s, ok, "idle"))
	})
}

func TestStreamsListsTotalsAndLanes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, define(saving(streamtest.NewOpenSource("good", "bad"), errDown).OnError(delegate.Retry(2), delegate.Skip())))
		assert.JSONEq(t, `[{"name": "orders", "state": "running", "since": "2000-01-01T00:00:00Z", "copies": [{"resubscriptions": 0,
			"inputs": [{"system": "streamtest", "topic": "source", "received": 2, "processed": 1, "retried": 2, "skipped": 1, "moved": 0, "failed": 0, "abandoned": 0,
				"failures": [{"step": "save", "fault": "unknown", "outcome": "skipped", "count": 1}, {"step": "save", "fault": "unknown", "outcome": "retried", "count": 2}]}],
			"lanes": [{"topic": "source", "partition": 0, "offset": 2, "lag": 0, "in_flight": 0, "age_seconds": 0}]}]}]`,
			get(streamhttp.Streams(s)).Body.String())
	})
}
