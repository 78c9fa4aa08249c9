package stream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestRequeue(t *testing.T) {
	twice := delegate.Requeue().WithIncrementalDelay(time.Second, time.Second, 0).WithMaxRetries(2)

	bubble(t, "the lane goes on, and the message comes again until the limit", func(t *testing.T) {
		var calls, attempts journal[int]
		dead, began := streamtest.NewEndpoint("dead"), time.Now()
		noted := twice.Publish(func(_ context.Context, f delegate.Failure) { attempts.add(f.Attempts) })
		require.NoError(t, streamtest.NewSource(1, 2, 3).AsQueue().Stream().Consume(failing(&calls, 2)).
			OnError(noted, delegate.MoveTo(dead)).Run(t.Context(), quiet))
		assert.Equal(t, []int{1, 2, 3, 2, 2}, calls.all())
		assert.Equal(t, []int{1, 2}, attempts.all())
		assert.Equal(t, 3*time.Second, time.Since(began))
		require.Equal(t, []string{"2"}, payloads(dead))
		assert.Equal(t, "3", headerOf(dead.Sent()[0], delegate.HeaderFailedAttempts))
	})

	bubble(t, "only the bad member of a batch is requeued", func(t *testing.T) {
		source := streamtest.NewSource(1, 2, 3, 4).AsQueue()
		require.NoError(t, stream.ConsumeBatches(source.Stream(), 4, time.Hour, func(ctx context.Context, batch []int) error {
			for _, v := range batch {
				if v == 3 {
					return errBoom
				}
			}
			return nil
		}).OnError(twice, delegate.Skip()).Run(t.Context(), quiet))
		var deliveries []int
		for _, e := range source.Elements() {
			deliveries = append(deliveries, e.Deliveries)
		}
		assert.Equal(t, []int{1, 1, 3, 1}, deliveries)
	})

	bubble(t, "an outage is held, and costs no delivery", func(t *testing.T) {
		source, began := streamtest.NewSource(1).AsQueue(), time.Now()
		require.NoError(t, source.Stream().Consume(func(context.Context, int) error {
			if time.Since(began) < time.Hour {
				return delegate.Unavailable(errBoom)
			}
			return nil
		}).OnError(delegate.Requeue()).Run(t.Context(), quiet))
		assert.Equal(t, 1, source.Elements()[0].Deliveries)
	})

	bubble(t, "a configuration error is emitted", func(t *testing.T) {
		source := streamtest.NewSource(1).AsQueue()
		err := source.Stream().Consume(func(context.Context, int) error { return stream.ErrConfig }).OnError(delegate.Requeue()).Run(t.Context(), quiet)
		require.ErrorIs(t, err, stream.ErrConfig)
		assert.Equal(t, 1, source.Elements()[0].Deliveries)
	})

	bubble(t, "delegators are not asked", func(t *testing.T) {
		var calls, delegated journal[int]
		take := delegate.Func[int](func(ctx context.Context, v int, _ error) error { return delegated.note(ctx, v) })
		require.NoError(t, streamtest.NewSource(1).AsQueue().Stream().AddErrorDelegation(take).Consume(failing(&calls, 1)).
			OnError(twice).OnErrorDelegate().Run(t.Context(), quiet))
		assert.Len(t, calls.all(), 3)
		assert.Equal(t, []int{1}, delegated.all(), "only once the requeues are used up")
	})

	bubble(t, "a source that is no queue refuses it", func(t *testing.T) {
		var calls journal[int]
		for _, policy := range []delegate.Policy{twice, delegate.Custom(twice), delegate.Custom(delegate.Policies{twice})} {
			err := streamtest.NewSource(1).Stream().Consume(calls.note).OnError(policy).Run(t.Context(), quiet)
			require.ErrorIs(t, err, stream.ErrConfig)
			require.ErrorContains(t, err, "Requeue needs a queue broker")
		}
		assert.Empty(t, calls.all())
	})
}
