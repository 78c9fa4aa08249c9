package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/state/internal/stored"
)

const (
	defaultMaxAhead = time.Hour
	maxOverlap      = 10_000                    // windows that one record is in
	maxSpan         = 25 * 365 * 24 * time.Hour // of a size or a grace, so that no sum of times overflows
)

// Windows describes windows of event time, which are aligned to the Unix epoch. Size and Advance cannot be
// changed for a store that exists.
type Windows struct {
	// Size is the length of a window. Required.
	Size time.Duration
	// Advance is the time from the start of one window to that of the next. The default is Size, for
	// tumbling windows. With less they overlap, and a record is folded into each one that it lies in.
	Advance time.Duration
	// Grace is how long after its end a window stays open, in event time. The default is 0.
	Grace time.Duration
	// Idle, if set, is how long a partition may be without records before its windows close by the clock.
	// A backlog, a pause or an outage does not count. By default only a later record closes a window.
	Idle time.Duration
	// MaxAhead is how far a record's time may be ahead of the clock. Beyond that it fails with [ErrFuture].
	// The default is 1 h.
	MaxAhead time.Duration
}

// Windowed is the final value of a key in the window from Start up to End, which are in UTC.
type Windowed[A any] struct {
	Key        string
	Start, End time.Time
	Value      A
}

// Window folds each record into the value of its key in the windows that its time lies in, and acks it. Each
// value is emitted once, when the latest time in its partition reaches the window's end plus the grace, or
// when a source without a next run ends. A partition's values come in the order of their windows, and then keys.
//
// A record whose windows have all closed fails with [ErrLate]. If a later step fails, a policy moves the
// window's value, as JSON, and none of its records. Where records are not [stream.Stage.InOrder], as after
// ConcurrentByKey, windows close only at checkpoints, so that no record is late for having waited in this process.
//
// store names the state, and must stay the same from one release of the program to the next.
func Window[T, A any](s stream.Stream[T], store string, w Windows, key func(T) string, at func(T) time.Time,
	fold func(context.Context, A, T) (A, error), opts ...Option) stream.Stream[Windowed[A]] {
	config, err := newSettings("Window", store, key != nil && at != nil && fold != nil, opts)
	if err != nil {
		return stream.FromSource(broker.Invalid[Windowed[A]](err))
	}
	w.Advance, w.MaxAhead = cmp.Or(w.Advance, w.Size), cmp.Or(w.MaxAhead, defaultMaxAhead)
	coder, err := stored.NewCoder[A]()
	if err = cmp.Or(w.check(config), err); err != nil {
		return stream.FromSource(broker.Invalid[Windowed[A]](configError(store, "%w", err)))
	}
	return stream.Operate(s, func(stage *stream.Stage[Windowed[A]]) stream.Operator[T] {
		return newWindower(stage, config, coder, w, key, at, fold)
	}, config.step...)
}

func (w Windows) check(config settings) error {
	switch {
	case w.Size <= 0:
		return fmt.Errorf("Windows.Size, %v, is not positive", w.Size)
	case min(w.Advance, w.Grace, w.Idle, w.MaxAhead) < 0:
		return fmt.Errorf("a time is negative in %+v", w)
	case max(w.Size, w.Grace) > maxSpan:
		return errors.New("Windows.Size and Windows.Grace can be at most 25 years")
	case w.Advance > w.Size:
		return fmt.Errorf("Windows.Advance, %v, is more than the Size of %v, so some records would be in no window", w.Advance, w.Size)
	case w.Size/w.Advance > maxOverlap:
		return fmt.Errorf("each record would be in %d windows, and the most is %d; raise Windows.Advance", w.Size/w.Advance, maxOverlap)
	case config.expires:
		return errors.New("ExpireAfter is not for a Window, whose values end with their windows")
	}
	return nil
}

// lastStart returns the start of the last window that a time lies in. Times are Unix nanoseconds.
func (w *Windows) lastStart(t int64) int64 {
	advance := int64(w.Advance)
	return t - (t%advance+advance)%advance
}

// windower is the operator of [Window], for one subscription.
type windower[T, A any] struct {
	*store[A]
	turns turns[T, A, Windowed[A]]
	at    func(T) time.Time
	fold  func(context.Context, A, T) (A, error)
}

func newWindower[T, A any](stage *stream.Stage[Windowed[A]], config settings, coder *stored.Coder[A], w Windows,
	key func(T) string, at func(T) time.Time, fold func(context.Context, A, T) (A, error)) *windower[T, A] {
	op := &windower[T, A]{at: at, fold: fold, store: &store[A]{settings: config, coder: coder, outcomeOf: stage.MessageOutcome}}
	op.layout = fmt.Sprintf("windows of %v that begin every %v", w.Size, w.Advance)
	op.newShape = func(p *partition[A]) shape { return newWindowTable(p, w, stage) }
	op.turns = turns[T, A, Windowed[A]]{store: op.store, stage: stage, key: key, try: op.try}
	return op
}

// Push implements stream.Operator.
func (op *windower[T, A]) Push(a alo.Alo[T]) {
	t := op.turns.run(a)
	if t == nil {
		return
	}
	t.mu.Lock()
	if !t.repeat {
		t.shape.(*windowTable[A]).apply(t.key, t.updates, arrival{a.Context(), t.time})
	}
	t.letters.follow(pendingFold[A]{element: a.Handle(), key: t.key})
	op.turns.end(t)
	a.Ack()
}

func (op *windower[T, A]) try(ctx context.Context, t *turn[T, A]) (err error) {
	if t.repeat {
		return nil
	}
	table, at := t.shape.(*windowTable[A]), op.at(t.input)
	t.mu.Lock()
	if t.time, err = table.admit(ctx, at); err == nil {
		t.updates = table.find(t.updates, t.key, arrival{ctx, t.time})
	}
	t.mu.Unlock()
	var total int64
	for i := 0; err == nil && i < len(t.updates); i++ {
		var growth int64
		_, growth, err = fold(ctx, t.partition, &t.updates[i], t.key, t.input, op.fold)
		total += growth
	}
	if err != nil {
		return err
	}
	return op.checkRoom(total)
}
