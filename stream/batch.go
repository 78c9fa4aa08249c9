package stream

import (
	"time"

	"github.com/aloestream/aloe/internal/engine"
)

// Batch gathers the elements of each lane into slices of up to size. A batch is passed on
// when it is full, when wait has passed since its first element, or when the source stops or
// can deliver nothing more until something is acked. To batch across lanes, put
// [Stream.Sequential] first.
//
// A batch is one element from here on, and settles all of its members: Retry runs it again,
// Skip skips it, and MoveTo moves every member. To find the members at fault, use [ConsumeBatches].
func Batch[T any](s Stream[T], size int, wait time.Duration) Stream[[]T] {
	return batching(s, "Batch", size, wait, func(_ engine.Env, next engine.Sink[[]T]) func(*engine.Sequence, engine.Members[T]) {
		return func(seq *engine.Sequence, batch engine.Members[T]) {
			engine.Forward(seq, next, batch.Values, engine.Join(batch.Elements))
		}
	})
}

// batching returns a stream that gathers batches, and gives each to the function that open returns.
func batching[T, U any](s Stream[T], name string, size int, wait time.Duration,
	open func(engine.Env, engine.Sink[U]) func(*engine.Sequence, engine.Members[T]),
) Stream[U] {
	return derive(s, func(e engine.Env, next engine.Sink[U]) error {
		b := &batcher[T]{size: size, wait: wait, pass: open(e, next)}
		b.buffer, e = engine.NewBuffer(e, nil)
		return s.subscribe(e, b.push)
	}).require(size > 0, "%s: the size %d is not positive", name, size).
		require(wait > 0, "%s: the wait %v is not positive", name, wait)
}

// batcher is a batching operator of one subscription.
type batcher[T any] struct {
	size   int
	wait   time.Duration
	pass   func(*engine.Sequence, engine.Members[T])
	buffer *engine.Buffer
}

// openBatch is the next batch of one sequence.
type openBatch[T any] struct {
	engine.Members[T]
	emitter  *engine.Emitter[T]
	due      time.Time // zero once it is full or flushed
	lastSize int       // a guess at the next batch's
}

func newOpenBatch[T any](b *batcher[T], seq *engine.Sequence) *openBatch[T] {
	batch := new(openBatch[T])
	batch.emitter = engine.NewEmitter(b.buffer, batch, seq.Child(), b.pass)
	return batch
}

func (b *batcher[T]) push(seq *engine.Sequence, v T, el *engine.Element) {
	batch := engine.LocalOf(seq, b, newOpenBatch)
	if !batch.emitter.Admit(seq, el, nil) {
		return
	}
	if len(batch.Elements) == 0 {
		batch.Values, batch.Elements = make([]T, 0, batch.lastSize), make([]*engine.Element, 0, batch.lastSize)
		batch.due = time.Now().Add(b.wait)
		batch.emitter.WakeAfter(b.wait)
	}
	batch.Add(v, el)
	full := len(batch.Elements) >= b.size
	if full {
		batch.Flush()
	}
	batch.emitter.Unlock()
	if full {
		batch.emitter.Emit()
	}
}

func (b *openBatch[T]) Flush() { b.due = time.Time{} }

func (b *openBatch[T]) Take(func(*engine.Element) bool) (batch engine.Members[T], ok bool, wait time.Duration) {
	if len(b.Elements) == 0 {
		return batch, false, 0
	}
	if wait = time.Until(b.due); wait > 0 {
		return batch, false, wait
	}
	batch, b.Members, b.lastSize = b.Members, batch, len(b.Elements)
	return batch, true, 0
}
