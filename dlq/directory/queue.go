package directory

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/internal/segment"
	"github.com/aloestream/aloe/dlq/letter"
)

const (
	// maxQueuedBytes bounds the letters that wait for a sync. A larger letter waits alone.
	maxQueuedBytes = 8 << 20
	// failurePause is how long a failure also stands for the letters that follow. They would
	// otherwise overtake the failed one before the stream has stopped to wait for it.
	failurePause = 250 * time.Millisecond
)

// queue gathers the letters that arrive during one append, and makes the next append of them.
type queue struct {
	room *semaphore.Weighted

	mu      sync.Mutex
	waiting group
	writing bool // set while a goroutine runs writeAll

	// The rest belongs to that goroutine.
	writer   *segment.Writer
	failure  error
	failedAt time.Time
}

// group is letters that are written together, each with the function that takes its result.
type group struct {
	letters []letter.Letter
	dones   []func(error)
	bytes   int64
}

func newQueue(w *segment.Writer) *queue {
	return &queue{room: semaphore.NewWeighted(maxQueuedBytes), writer: w}
}

// add queues a letter of about the given size, waiting for room until ctx ends.
func (q *queue) add(ctx context.Context, l letter.Letter, size int64, done func(error)) {
	size = min(size, maxQueuedBytes)
	if err := q.room.Acquire(ctx, size); err != nil {
		done(delegate.Unavailable(err))
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = group{append(q.waiting.letters, l), append(q.waiting.dones, done), q.waiting.bytes + size}
	if !q.writing {
		q.writing = true
		go q.writeAll()
	}
}

// writeAll writes group after group, and returns when no letter is waiting.
func (q *queue) writeAll() {
	var g group
	for {
		q.mu.Lock()
		g, q.waiting = q.waiting, group{letters: g.letters[:0], dones: g.dones[:0]}
		q.writing = len(g.letters) > 0
		q.mu.Unlock()
		if len(g.letters) == 0 {
			return
		}
		for answered := 0; answered < len(g.letters); {
			n, err := q.write(g.letters[answered:])
			for _, done := range g.dones[answered : answered+n] {
				done(err)
			}
			answered += n
		}
		clear(g.letters)
		clear(g.dones)
		q.room.Release(g.bytes)
	}
}

// write returns the result for the first n letters. A failure is the result for all of them.
func (q *queue) write(letters []letter.Letter) (n int, _ error) {
	if q.failure == nil || time.Since(q.failedAt) >= failurePause {
		n, err := q.writer.Append(letters)
		if err == nil {
			q.failure = nil
			return n, nil
		}
		if errors.Is(err, ErrFull) || segment.IsDiskFull(err) {
			err = fmt.Errorf(`%w; make room with "aloe dlq purge"`, err)
		}
		q.failure, q.failedAt = delegate.Unavailable(fmt.Errorf("write to %s: %w", q.writer.Dir, err)), time.Now()
	}
	return len(letters), q.failure
}
