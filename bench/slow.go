package main

import (
	"context"
	"sync"
	"time"

	"github.com/aloestream/aloe/stream"
)

const (
	slowWorkers = 1000
	slowDelay   = 5 * time.Millisecond
)

// histories has a checksum for each key that depends on the order of its messages.
type histories [keyCount]tally

func (h *histories) note(key, v int) {
	h[key].Sum *= 31
	h[key].add(uint64(v))
}

func (h *histories) total() (t tally) {
	for _, history := range h {
		t.Count, t.Sum = t.Count+history.Count, t.Sum+history.Sum
	}
	return t
}

// scheduler prepares to call handle for the numbers below n, in order within each key.
type scheduler func(n int, handle func(v int)) (run func(context.Context) error)

func keyOfNumber(v int) int { return v % keyCount }

func scheduling(name string, n int, prepare scheduler) contender {
	return contender{
		name: name, n: n,
		stage: func(ctx context.Context, _ *session, j job) (sample, error) {
			var want histories
			for v := range j.N {
				want.note(keyOfNumber(v), v)
			}
			return spawnFor(ctx, j, want.total())
		},
		run: func(ctx context.Context, j job, m *meter) error {
			got := new(histories)
			run := prepare(j.N, func(v int) {
				time.Sleep(slowDelay)
				got.note(keyOfNumber(v), v)
			})
			m.start()
			err := run(ctx)
			m.stop()
			m.Output = got.total()
			return err
		},
	}
}

func aloeByKey(n int, handle func(int)) func(context.Context) error {
	s := stream.ConcurrentByKey(acked(n), slowWorkers, keyOfNumber).Consume(func(_ context.Context, v int) error { handle(v); return nil })
	return func(ctx context.Context) error { return s.Run(ctx) }
}

// noStream is the limit: each worker knows beforehand which messages are its own. All of a key's go
// to one worker, since keyCount is a multiple of slowWorkers.
func noStream(n int, handle func(int)) func(context.Context) error {
	return func(context.Context) error {
		var workers sync.WaitGroup
		for first := range slowWorkers {
			workers.Go(func() {
				for v := first; v < n; v += slowWorkers {
					handle(v)
				}
			})
		}
		workers.Wait()
		return nil
	}
}
