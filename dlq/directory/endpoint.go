// Package directory keeps dead letters in a directory on the local disk, for a source on any broker:
//
//	deadLetters := directory.New("/var/lib/recorder/dead-letters")
//	err := readings.Consume(store).OnError(delegate.Production(deadLetters)).Run(ctx)
//
// The command "aloe dlq" and package dlq read the directory, replay its letters and make room in it.
// This package links no broker client.
package directory

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/internal/segment"
	"github.com/aloestream/aloe/dlq/letter"
	"github.com/aloestream/aloe/stream/broker"
)

// DefaultMaxBytes is the size limit of a directory, unless [WithMaxBytes] sets another.
const DefaultMaxBytes = 1 << 30

var (
	// ErrFull means that the directory has reached its size limit. It comes marked as
	// [delegate.ErrUnavailable], so the stream waits until room is made.
	ErrFull = segment.ErrFull
	// ErrTooLarge marks a letter that could never be stored: its line is longer than
	// [letter.MaxLineBytes], or than the directory's limit. It comes marked as [delegate.ErrBadData].
	ErrTooLarge = errors.New("the letter is too large")
)

// Endpoint is a [delegate.Endpoint] that appends letters to the files of a directory. A letter is
// confirmed only once it is synced to the disk, and those that arrive during one sync share the next.
//
// It is safe for concurrent use, and several processes of one machine may write to one directory.
// It keeps no file open and no goroutine running while it is idle, so there is nothing to close.
type Endpoint struct {
	dir      segment.Dir
	maxBytes int64
	invalid  error // what is wrong with the settings
	queue    *queue

	mu         sync.Mutex
	lastWorked time.Time
}

// Option changes an [Endpoint].
type Option func(*Endpoint)

// WithMaxBytes limits the size of the directory's letters. The default is [DefaultMaxBytes].
// No letter is ever removed to make room.
func WithMaxBytes(n int64) Option { return func(e *Endpoint) { e.maxBytes = n } }

// New returns the endpoint for the directory at path. It does no work until it is used, and then
// makes the directory if it is missing. The directory and its files are private to their owner.
func New(path string, options ...Option) *Endpoint {
	absolute, err := filepath.Abs(path)
	e := &Endpoint{dir: segment.Dir(absolute), maxBytes: DefaultMaxBytes}
	for _, option := range options {
		option(e)
	}
	switch {
	case path == "":
		err = errors.New("its path is empty")
	case e.maxBytes <= 0:
		err = fmt.Errorf("its limit of %d bytes is not positive", e.maxBytes)
	}
	if err != nil {
		e.invalid = fmt.Errorf("%w: the dead-letter directory: %w", delegate.ErrConfig, err)
	}
	e.queue = newQueue(&segment.Writer{Dir: e.dir, MaxBytes: e.maxBytes})
	return e
}

// Destination implements [delegate.Endpoint]. Its Topic is the last element of the path.
func (e *Endpoint) Destination() delegate.Destination {
	parent, name := filepath.Split(string(e.dir))
	return delegate.Destination{System: "directory", Cluster: parent, Topic: name}
}

// Check implements [delegate.Endpoint]. A path that cannot be written to is a configuration error.
// A full disk passes, so that the stream starts, and waits at its first move.
func (e *Endpoint) Check(ctx context.Context) error {
	if e.invalid != nil {
		return e.invalid
	}
	broker.OfferFiles(ctx, e)
	err := e.dir.Prepare(ctx)
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case err == nil || segment.IsDiskFull(err):
		e.lastWorked = time.Now()
		return nil
	case ctx.Err() != nil:
		return delegate.Unavailable(fmt.Errorf("wait for the lock of %s: %w", e.dir, err))
	}
	return broker.Denied(fmt.Errorf("cannot keep dead letters in %s: %w", e.dir, err), e.lastWorked)
}

// Send implements [delegate.Endpoint]. Any failure of the disk is [delegate.ErrUnavailable].
func (e *Endpoint) Send(ctx context.Context, m alo.Message, done func(error)) {
	if e.invalid != nil {
		done(e.invalid)
		return
	}
	if headers := alo.Propagated(ctx); len(headers) > 0 {
		m = m.WithHeaders(headers...)
	}
	m.Topic, m.Timestamp = e.Destination().Topic, time.Now()
	m.Partition, m.Offset = 0, math.MaxInt64 // No real offset makes the line longer.
	limit := min(e.maxBytes, letter.MaxLineBytes)
	for {
		l := letter.Parse(m)
		length := lineLength(m, l, limit)
		if length <= limit {
			e.queue.add(ctx, l, length, done)
			return
		}
		var shrunk bool
		if m, shrunk = delegate.Shrink(m); !shrunk {
			done(delegate.BadData(fmt.Errorf("%w: its line would have %d bytes, and %s takes at most %d", ErrTooLarge, length, e.dir, limit)))
			return
		}
	}
}

// lineLength estimates the length of the line for l, which was parsed from m. It is exact
// whenever the line might be longer than limit.
func lineLength(m alo.Message, l letter.Letter, limit int64) int64 {
	// JSON writes a byte as at most six, and a failure header's value appears twice.
	const worstGrowth, perLine, perHeader = 12, 256, 24
	n := int64(perLine + len(m.Topic) + len(m.Key) + len(m.Value))
	for _, h := range m.Headers {
		n += int64(perHeader + len(h.Key) + len(h.Value))
	}
	if n*worstGrowth <= limit {
		return n
	}
	return int64(len(l.AppendLine(nil)))
}
