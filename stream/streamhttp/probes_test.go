package streamhttp_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/streamhttp"
	"github.com/aloestream/aloe/stream/streamtest"
)

// expectProbes checks the status codes of both probes, and returns what liveness says.
func expectProbes(t *testing.T, s *stream.Supervisor, ready, live int) string {
	t.Helper()
	w := get(streamhttp.Readiness(s))
	assert.Equal(t, ready, w.Code, "readiness: %s", w.Body)
	w = get(streamhttp.Liveness(s, streamhttp.Limits{}))
	assert.Equal(t, live, w.Code, "liveness: %s", w.Body)
	return w.Body.String()
}

var retryForever = delegate.RetryForever().WithInterval(7 * time.Second)

func hang(ctx context.Context, _ string) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestProbesAfterTenMinutes(t *testing.T) {
	failing := func(err error, policies ...delegate.Policy) func() stream.Definition {
		return func() stream.Definition {
			source := streamtest.NewOpenSource("bad")
			source.AddMessages(streamtest.Message[string]{Value: "good", Lane: 1})
			if policies == nil {
				return define(saving(source, err))
			}
			return define(saving(source, err).OnError(policies...))
		}
	}
	for name, c := range map[string]struct {
		define      func() stream.Definition
		ready, live int
		reason      string
	}{
		"well":                 {failing(nil), ok, ok, ""},
		"retried poison":       {failing(errDown, retryForever), ok, ok, ""},
		"held poison":          {failing(errDown, delegate.Hold()), ok, ok, ""},
		"ended by bad data":    {failing(delegate.BadData(errDown)), unavailable, ok, ""},
		"ended by an outage":   {failing(delegate.Unavailable(errDown)), unavailable, unavailable, errDown.Error()},
		"ended by the set-up":  {failing(fmt.Errorf("%w: no such table", stream.ErrConfig)), unavailable, ok, ""},
		"ended by Stop":        {failing(errDown, delegate.Stop()), unavailable, ok, ""},
		"ended without a mark": {failing(errDown), unavailable, unavailable, errDown.Error()},
		"crash-looping": {func() stream.Definition {
			return define(saving(streamtest.NewOpenSource("bad"), errDown).ResubscribeOnError("orders"))
		}, unavailable, ok, ""},
		"hung step": {func() stream.Definition {
			return define(streamtest.NewOpenSource("a").Stream().Consume(hang, stream.Named("save")))
		}, ok, ok, ""},
		"step that times out": {func() stream.Definition {
			return define(streamtest.NewOpenSource("a").Stream().Consume(hang, stream.Timeout(2*time.Minute)).OnError(retryForever))
		}, ok, ok, ""},
		"dead-letter topic that is down": {func() stream.Definition {
			dlq := streamtest.NewEndpoint("dlq")
			dlq.Refuse(func(alo.Message) error { return delegate.Unavailable(errDown) })
			return failing(errDown, delegate.MoveTo(dlq))()
		}, ok, ok, ""},
		"unconfirmed send": {func() stream.Definition {
			sender := silentSender{streamtest.NewSender[string]("out")}
			return define(stream.Send(streamtest.NewOpenSource("a").Stream(), sender, func(v string) (string, error) { return v, nil }))
		}, ok, ok, ""},
		"hung start": {func() stream.Definition {
			return stream.Define("orders", "", func(ctx context.Context, v string, _ *stream.Setup) (stream.Pipeline, error) {
				return nil, hang(ctx, v)
			})
		}, unavailable, unavailable, "its start hangs"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := supervise(t, c.define())
				time.Sleep(10*time.Minute + time.Second/3)
				assert.Contains(t, expectProbes(t, s, c.ready, c.live), c.reason)
			})
		})
	}
}

type silentSender struct{ *streamtest.Sender[string] }

func (silentSender) Send(context.Context, string, broker.Promise[string]) {}

func TestProbesThroughAPauseAndAStopThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		released := make(chan struct{})
		defer close(released)
		s := supervise(t, stream.Define("orders", 0, func(_ context.Context, _ int, setup *stream.Setup) (stream.Pipeline, error) {
			setup.Defer(func() { <-released })
			return streamtest.NewOpenSource("a").Stream().Consume(hang), nil
		}))
		time.Sleep(59 * time.Second)
		expectProbes(t, s, ok, ok)
		require.NoError(t, s.Pause("orders"))
		time.Sleep(time.Hour)
		expectProbes(t, s, ok, ok)

		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, s.Stop(impatient, "orders"), context.DeadlineExceeded)
		expectProbes(t, s, unavailable, ok)
		time.Sleep(time.Minute)
		assert.JSONEq(t, `{"ok": false, "reasons": ["stream orders: its stop hangs"]}`, expectProbes(t, s, unavailable, unavailable))
	})
}
