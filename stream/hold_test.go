package stream_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

var errDown = errors.New("the database is down")

// database is a dependency that is down for a while, and always rejects some values.
type database struct {
	began       time.Time
	from, until time.Duration
	poison      []int
	rejection   error
	refused     journal[time.Duration]
	probed      journal[int]
	stored      journal[int]
}

func outage(from, until time.Duration, poison ...int) *database {
	return &database{began: time.Now(), from: from, until: until, poison: poison, rejection: errBoom}
}

func (db *database) check(values ...int) error {
	if now := time.Since(db.began); now >= db.from && now < db.until {
		db.refused.add(now)
		db.probed.add(values[0])
		return errDown
	}
	if slices.ContainsFunc(values, func(v int) bool { return slices.Contains(db.poison, v) }) {
		return db.rejection
	}
	for _, v := range values {
		db.stored.add(v)
	}
	return nil
}

func (db *database) store(_ context.Context, v int) error {
	time.Sleep(time.Millisecond)
	return db.check(v)
}

func finite(n, lanes int) *streamtest.Source[int] {
	source := spread(n, lanes)
	source.Close()
	return source
}

func TestOutage(t *testing.T) {
	poison := []int{10, 4001, 9998}
	for name, middle := range map[string]func(ints) ints{
		"by partition": identity[ints],
		"by key":       func(s ints) ints { return stream.ConcurrentByKey(s, 8, func(v int) int { return v % 100 }) },
	} {
		bubble(t, name+", classified: only the poison is dead-lettered", func(t *testing.T) {
			source, dlq, db := finite(10_003, 4), streamtest.NewEndpoint("dlq"), outage(time.Second/2, 60*time.Second+time.Second/2, poison...)
			s := middle(source.Stream()).Consume(db.store).OnError(delegate.Hold().ApplyTo(delegate.Is(errDown)), delegate.Retry(3), delegate.MoveTo(dlq))
			require.NoError(t, s.Run(t.Context(), quiet))
			assert.ElementsMatch(t, []string{"10", "4001", "9998"}, payloads(dlq))
			for _, m := range dlq.Sent() {
				assert.Equal(t, "4", headerOf(m, "x-failed-attempts"), "holding charges no attempts")
			}
			assert.Len(t, db.stored.all(), 10_000)
			assert.Less(t, len(db.refused.all()), 8+2*20, "one call for each lane in flight, and then only probes")
			last := map[int]int{}
			for _, v := range db.stored.all() {
				require.GreaterOrEqual(t, v, last[v%100], "a key's order")
				last[v%100] = v
			}
		})
		bubble(t, name+", unclassified: the budget bounds the damage", func(t *testing.T) {
			source, dlq, db := finite(10_003, 4), streamtest.NewEndpoint("dlq"), outage(time.Second/2, 60*time.Second, poison...)
			s := middle(source.Stream()).Consume(db.store).OnError(delegate.Retry(3), delegate.MoveTo(dlq).WithBudget(20, time.Minute), delegate.Hold())
			require.NoError(t, s.Run(t.Context(), quiet))
			assert.Subset(t, payloads(dlq), []string{"10", "4001", "9998"})
			assert.LessOrEqual(t, len(dlq.Sent()), 20+3)
			assert.Len(t, db.stored.all(), 10_003-len(dlq.Sent()))
		})
	}
}

func TestHold(t *testing.T) {
	const s = time.Second
	hold := delegate.Hold().WithJitter(0)
	instantly := func(db *database) func(context.Context, int) error {
		return func(_ context.Context, v int) error { return db.check(v) }
	}
	bubble(t, "probes one element at a time, in rotation, with backoff", func(t *testing.T) {
		source, db := streamtest.NewOpenSource(0), outage(0, 20*s)
		running := start(t, source.Stream().Consume(instantly(db)).OnError(hold))
		for lane := range int32(2) {
			source.AddMessages(streamtest.Message[int]{Value: int(lane) + 1, Lane: lane + 1})
			pass(time.Millisecond)
		}
		pass(23*s - 2*time.Millisecond)
		assert.Equal(t, []time.Duration{0, s, 3 * s, 7 * s, 11 * s, 15 * s, 19 * s}, db.refused.all())
		assert.Equal(t, []int{0, 2, 0, 1, 2, 1, 0}, db.probed.all(), "the newest of the least tried, and the longest waiting, by turns")
		streamtest.AssertOutcome(t, source, alo.Processed)
		_, err := running.stop()
		assert.NoError(t, err)
	})
	bubble(t, "a poison element that looks like an outage does not keep the stream down", func(t *testing.T) {
		source, db := spread(2000, 2), outage(0, 0, 0)
		db.rejection = errDown
		running := start(t, source.Stream().Consume(db.store).OnError(hold))
		pass(10 * s)
		assert.Len(t, db.stored.all(), 1000, "the other lane has drained")
		took, err := running.stop()
		assert.NoError(t, err)
		assert.Zero(t, took)
		streamtest.AssertOutcome(t, source, alo.Abandoned, 0)
	})
	bubble(t, "gives way to revocation", func(t *testing.T) {
		source, db := spread(2, 2), outage(0, 10*s)
		running := start(t, source.Stream().Consume(db.store).OnError(hold))
		pass(2 * s)
		source.Revoke(0, time.Minute)
		assert.Equal(t, 2*s, time.Since(db.began))
		pass(time.Minute)
		assert.Equal(t, []int{1}, db.stored.all())
		_, err := running.stop()
		assert.NoError(t, err)
	})
	bubble(t, "passes the failure on after the longest hold", func(t *testing.T) {
		dlq, began := streamtest.NewEndpoint("dlq"), time.Now()
		assert.Equal(t, alo.Moved, try(t, errDown, nil, hold.WithMaxHold(10*s), delegate.MoveTo(dlq)).outcome)
		assert.Equal(t, 10*s, time.Since(began))
		assert.Equal(t, "1", headerOf(dlq.Sent()[0], "x-failed-attempts"))
	})
	bubble(t, "does not bisect a batch", func(t *testing.T) {
		db, sizes := outage(0, 20*s), new(journal[int])
		batches := stream.ConsumeBatches(finite(8, 1).Stream(), 8, time.Hour, func(_ context.Context, batch []int) error {
			sizes.add(len(batch))
			return db.check(batch...)
		})
		move := delegate.MoveTo(streamtest.NewEndpoint("dlq")).WithBudget(0, time.Minute)
		require.NoError(t, batches.OnError(move, hold).Run(t.Context(), quiet))
		assert.Equal(t, slices.Repeat([]int{8}, 8), sizes.all())
	})
	bubble(t, "covers sends", func(t *testing.T) {
		source, db, sender := spread(1, 1), outage(0, 20*s), streamtest.NewSender[int]("out")
		sender.Refuse(func(v int) error { return db.check(v) })
		running := start(t, stream.Send(source.Stream(), sender, same).OnError(hold))
		source.AddMessages(streamtest.Message[int]{Value: 1, Lane: 1}, streamtest.Message[int]{Value: 3, Lane: 1})
		pass(31 * s)
		assert.Equal(t, []time.Duration{0, s, 3 * s, 7 * s, 11 * s, 15 * s, 19 * s}, db.refused.all())
		assert.ElementsMatch(t, []int{0, 1, 3}, sender.Sent())
		_, err := running.stop()
		assert.NoError(t, err)
	})
	bubble(t, "a budget survives a resubscription", func(t *testing.T) {
		source := streamtest.NewOpenSource(1, 1, 1)
		running := start(t, source.Stream().Consume(rejectOne).OnError(delegate.Skip().WithBudget(2, time.Hour)).ResubscribeOnError("a"))
		pass(59 * time.Minute)
		assert.Equal(t, alo.Failed, source.Elements()[2].Outcome)
		pass(2 * time.Minute)
		streamtest.AssertOutcome(t, source, alo.Skipped)
		_, err := running.stop()
		assert.NoError(t, err)
	})
}
