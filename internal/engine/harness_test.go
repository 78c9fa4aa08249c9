package engine_test

import (
	"context"
	"log/slog"
	"testing/synctest"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// Most of the engine is tested through package stream. These tests are about orders of events
// that only a scripted source can bring about.

var quiet = stream.WithLogger(slog.New(slog.DiscardHandler))

type outlet = *broker.Outlet[int]

// scripted returns the stream of a source that runs script and then drains.
func scripted(script func(context.Context, outlet)) stream.Stream[int] {
	return stream.FromSource(func() broker.Source[int] {
		return func(ctx context.Context, out outlet) error {
			if err := out.Start(ctx, delegate.Subscription{}); err != nil {
				return err
			}
			script(ctx, out)
			out.Drain()
			return nil
		}
	})
}

type origin struct{ broker.Delivery }

func (*origin) Settled(alo.Outcome, error)   {}
func (*origin) Message() (alo.Message, bool) { return alo.Message{}, false }

// open returns a lane that has pushed the values as far as it can.
func open(out outlet, values ...int) *broker.Lane[int] {
	l := out.Open(lane.Info{})
	l.Feed(func() {
		for _, v := range values {
			o := new(origin)
			l.Push(v, &o.Delivery, o)
		}
	})
	synctest.Wait()
	return l
}

func itself(v int) int { return v }
