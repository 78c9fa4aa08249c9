package dlq

import (
	"context"
	"iter"
	"time"
)

// store is where a queue's letters are kept, with their states.
type store interface {
	// identify returns the queue's name, and an ID that no other queue of that name shares, or "".
	identify(ctx context.Context) (name, id string, _ error)
	// spans returns where the letters that m selects may now be, none being older than since.
	spans(ctx context.Context, m *matcher, since time.Time) ([]span, error)
	// scan calls visit with each chunk of the spans in turn.
	scan(ctx context.Context, spans []span, visit func(chunk) error) error

	// openLog returns the log of the letters' states, which passes the changes that it reads to apply.
	openLog(apply func(change []byte) error) stateLog
	// progress returns the replay progress of version 1 that can be seen, by the hash of its selection.
	progress(ctx context.Context) (map[string]storedProgress, error)

	close()
}

// stateLog is the changes of state, in the order in which they were made. It is for one call of a Queue.
type stateLog interface {
	// read passes on the changes that have been appended since it last did. It needs only the
	// right to read, and a log that does not exist is empty.
	read(ctx context.Context) error
	// lock waits until nobody else is changing states, and then reads. It makes the log if that
	// is missing, and fails if changes could not be appended.
	lock(ctx context.Context) (unlock func(), _ error)
	// append stores changes durably. The caller holds the lock.
	append(ctx context.Context, changes [][]byte) error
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
