package stream_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// lone is the origin of a single message.
type lone struct {
	broker.Delivery
	acked atomic.Bool
}

func (o *lone) Settled(outcome alo.Outcome, _ error) { o.acked.Store(outcome.Acked()) }
func (o *lone) Message() (alo.Message, bool)         { return alo.Message{}, false }

func TestSuspend(t *testing.T) {
	for _, then := range []string{"resume", "revoke", "stop"} {
		t.Run(then, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				var origin lone
				var started atomic.Bool
				source := func(ctx context.Context, out *broker.Outlet[int]) error {
					assert.NoError(t, out.Start(ctx, delegate.Subscription{}))
					lane, resume, resumeOther := out.Open(lane.Info{}), out.Suspend(), out.Suspend()
					out.Go(func() { lane.Push(1, &origin.Delivery, &origin) })
					resumeOther()
					resumeOther()
					synctest.Wait()
					assert.False(t, started.Load())
					switch then {
					case "resume":
						resume()
					case "revoke":
						out.Revoke(0, lane)
						resume()
					case "stop":
						stop()
					}
					out.Drain()
					return ctx.Err()
				}
				assert.NoError(t, stream.FromSource(func() broker.Source[int] { return source }).
					Consume(func(context.Context, int) error { started.Store(true); return nil }).Run(ctx, quiet))
				assert.Equal(t, then == "resume", started.Load())
				assert.Equal(t, then == "resume", origin.acked.Load())
			})
		})
	}
}
