package stream_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

// merchants is a step for which the negative values always look like an outage.
type merchants struct {
	down          atomic.Bool
	calls, served atomic.Int64
}

func (m *merchants) start(t *testing.T, source *streamtest.Source[int], workers int) started {
	return start(t, stream.ConcurrentByKey(source.Stream(), workers, func(v int) int { return v }).
		Consume(func(_ context.Context, v int) error {
			m.calls.Add(1)
			if time.Sleep(20 * time.Millisecond); v < 0 || m.down.Load() {
				return errUnavailable
			}
			m.served.Add(1)
			return nil
		}).OnError(delegate.Skip()))
}

func negatives(n int) *streamtest.Source[int] {
	source := streamtest.NewOpenSource[int]()
	for v := range n {
		source.Add(-1 - v)
	}
	return source
}

func TestRecordsThatLookLikeAnOutageDoNotStopTheHealthy(t *testing.T) {
	for _, workers := range []int{1, 8, 32, 500} {
		for _, poisons := range []int{1, 10, 200} {
			for _, gap := range []time.Duration{0, time.Minute} {
				bubble(t, fmt.Sprintf("%d workers, %d records, %v ahead", workers, poisons, gap), func(t *testing.T) {
					source, m := negatives(poisons), new(merchants)
					running := m.start(t, source, workers)
					pass(gap)
					source.Add(numbers(1000)...)
					pass(10 * time.Second)
					assert.Positive(t, m.served.Load())
					pass(50 * time.Second)
					assert.EqualValues(t, 1000, m.served.Load())
					_, err := running.stop()
					assert.NoError(t, err)
				})
			}
		}
	}
}

func TestRecordsThatLookLikeAnOutageMayBeAnywhere(t *testing.T) {
	for name, dead := range map[string]func(i int) bool{
		"on both sides": func(i int) bool { return i < 200 || i >= 1200 },
		"spread out":    func(i int) bool { return i%7 < 2 },
	} {
		bubble(t, name, func(t *testing.T) {
			source, m := streamtest.NewOpenSource[int](), new(merchants)
			for i := range 1400 {
				if dead(i) {
					i = -1 - i
				}
				source.Add(i)
			}
			running := m.start(t, source, 16)
			pass(time.Minute)
			assert.EqualValues(t, 1000, m.served.Load())
			_, err := running.stop()
			assert.NoError(t, err)
		})
	}
	bubble(t, "and wait through a real outage with the healthy", func(t *testing.T) {
		source, m := negatives(200), new(merchants)
		m.down.Store(true)
		running := m.start(t, source, 16)
		pass(time.Second)
		source.Add(numbers(20)...)
		pass(10 * time.Minute)
		m.down.Store(false)
		pass(10 * time.Second)
		assert.EqualValues(t, 20, m.served.Load())
		_, err := running.stop()
		assert.NoError(t, err)
	})
}

func TestWorkResumesSoonAfterAnOutage(t *testing.T) {
	for _, poisons := range []int{0, 200} {
		for _, length := range []time.Duration{time.Second, time.Minute, time.Hour} {
			bubble(t, fmt.Sprintf("of %v, with %d records held aside", length, poisons), func(t *testing.T) {
				source, m := negatives(poisons), new(merchants)
				source.Add(0)
				running := m.start(t, source, 32)
				pass(time.Minute)
				m.down.Store(true)
				before := m.calls.Load()
				source.Add(numbers(500)...)
				pass(length)
				assert.Less(t, m.calls.Load()-before, 32+70+2*3*int64(length/(3*time.Second)), "the workers' calls, and then only probes")
				m.down.Store(false)
				pass(10 * time.Second)
				assert.EqualValues(t, 501, m.served.Load())
				_, err := running.stop()
				assert.NoError(t, err)
			})
		}
	}
}

func TestTheLongestHoldCoversAWholeBatch(t *testing.T) {
	for _, poisons := range []int{1, 1000} {
		bubble(t, fmt.Sprint(poisons), func(t *testing.T) {
			dlq, db := streamtest.NewEndpoint("dlq"), outage(0, 0, numbers(poisons)...)
			db.rejection = errUnavailable
			s := stream.ConsumeBatches(finite(1000, 1).Stream(), 1000, time.Second, func(_ context.Context, batch []int) error { return db.check(batch...) })
			require.NoError(t, s.OnError(delegate.Hold().WithMaxHold(time.Minute), delegate.MoveTo(dlq)).Run(t.Context(), quiet))
			assert.Equal(t, time.Minute, time.Since(db.began))
			assert.Len(t, dlq.Sent(), poisons)
		})
	}
}

func TestAWindowOfFailedSendsIsMadeGoodInFewRoundTrips(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		source, sender, db := finite(5000, 1), streamtest.NewSender[int]("out"), outage(0, time.Minute)
		sender.Refuse(func(v int) error { return delegate.Unavailable(db.check(v)) })
		sender.KeyBy(func(int) []byte { return []byte("k") })
		sender.Delay(100 * time.Millisecond)
		require.NoError(t, stream.Send(source.Stream(), sender, same).OnError(delegate.Skip()).Run(t.Context(), quiet))
		streamtest.AssertOutcome(t, source, alo.Processed)
		assert.True(t, slices.Equal(numbers(5000), sender.Sent()), "each once, and in order")
		assert.Less(t, time.Since(db.began), time.Minute+6*time.Second)
	})
}
