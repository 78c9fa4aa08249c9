package dlq

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"

	"github.com/aloestream/aloe/dlq/internal/segment"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// Queue is an open dead-letter topic or directory. Each call reads committed letters, partition by
// partition, and ends at the offsets that it saw at its start.
//
// Calls may run at once. For callbacks of its own, a call can be made on a copy of the Queue,
// which shares the connection and is not to be closed.
type Queue struct {
	// OnProgress, if set, is told now and then how many of its offsets a call has passed.
	// It runs on the caller's goroutine.
	OnProgress func(done, total int64)
	// OnClosed, if set, is told after each batch how many letters a replay or a dismissal has closed.
	OnClosed func(letters int64)
	// OnWarning is told why a result may not be what it seems, as when the letters' states may
	// not be read. By default that is logged with slog.
	OnWarning func(error)
	// Registry, if set, gives the letters the JSON of their keys and values. Filters then search
	// that, and a replay encodes the JSON of a file's letters.
	Registry Registry

	store store
}

// Open connects to the cluster, and fails promptly if it cannot. A mistake in the
// configuration, or a missing topic, wraps [stream.ErrConfig]. The caller must close the queue.
func Open(ctx context.Context, config kafka.Config, topic string) (*Queue, error) {
	c, err := dial(ctx, config)
	if err != nil {
		return nil, err
	}
	if _, err := c.describe(ctx, topic); err != nil {
		c.close()
		return nil, err
	}
	return &Queue{store: &topicStore{cluster: c, topic: topic}}, nil
}

// OpenDirectory opens a directory that a directory.Endpoint writes to, which may go on writing.
// Its letters are all in partition 0. A path that is no such directory wraps [stream.ErrConfig].
func OpenDirectory(path string) (*Queue, error) {
	dir, err := segment.Open(path)
	if err != nil {
		return nil, configError("%w", err)
	}
	return &Queue{store: directoryStore{dir}}, nil
}

// Close disconnects.
func (q *Queue) Close() { q.store.close() }

// Letters returns the letters that f selects, by partition and then by offset. An error ends
// the sequence. A letter that is kept also keeps the memory of those fetched with it.
func (q *Queue) Letters(ctx context.Context, f Filter) iter.Seq2[Letter, error] {
	return func(yield func(Letter, error) bool) {
		err := q.each(ctx, f, func(l *Letter) error {
			if err := q.decode(ctx, l); err != nil {
				return err
			}
			if l.KeyChecksum = keyChecksum(l); !yield(*l, nil) {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			yield(Letter{}, err)
		}
	}
}

var errEnough = errors.New("the caller wants no more letters")

// each calls visit with the letters that f selects. It must not keep the pointer.
func (q *Queue) each(ctx context.Context, f Filter, visit func(*Letter) error) error {
	v, err := q.view(ctx, f)
	if err != nil {
		return err
	}
	return v.each(ctx, v.spans, func(l *Letter) error {
		if !f.State.Includes(l.Status.State) {
			return nil
		}
		return visit(l)
	})
}

func (q *Queue) warn(err error) {
	if q.OnWarning == nil {
		slog.Warn("dead-letter queue", "warning", err)
		return
	}
	q.OnWarning(err)
}

// meter returns a function that reports how far a pass over the spans has come.
func (q *Queue) meter(spans []span) func(span int, next int64) {
	before := make([]int64, len(spans)+1)
	for i, s := range spans {
		before[i+1] = before[i] + s.end - s.start
	}
	return func(i int, next int64) {
		if q.OnProgress != nil {
			q.OnProgress(before[i]+next-spans[i].start, before[len(spans)])
		}
	}
}

// mistake is an error in what the caller asked for.
type mistake struct{ error }

func (m mistake) Unwrap() []error { return []error{stream.ErrConfig, m.error} }

func configError(format string, args ...any) error { return mistake{fmt.Errorf(format, args...)} }
