package dlq

import (
	"context"
	"iter"
	"time"
)

// store is where a queue's letters are kept, with the progress of its replays.
type store interface {
	// spans returns where the letters that m selects may now be, none being older than since.
	spans(ctx context.Context, m *matcher, since time.Time) ([]span, error)
	// scan calls visit with each chunk of the spans in turn.
	scan(ctx context.Context, spans []span, visit func(chunk) error) error

	// progressName returns the name under which the progress of a selection is kept.
	progressName(m *matcher, r Replay) string
	// load returns the stored progress of each partition that has any.
	load(ctx context.Context, name string) (map[int32]progress, error)
	// save stores the cursors' progress durably.
	save(ctx context.Context, name string, cursors ...*cursor) error

	close()
}

// span is the offsets of a partition that are to be read, from start up to but not including end.
type span struct {
	partition  int32
	start, end int64
}

// chunk is the letters of one read.
type chunk struct {
	span    int // an index
	letters iter.Seq[Letter]
	next    int64 // the offset after them, and after any markers and aborted records
}
