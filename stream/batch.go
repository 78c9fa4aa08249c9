package stream

import (
	"context"
	"math"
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
//
// Its options are [MaxBytes], and [Named] for the step that measures the elements.
func Batch[T any](s Stream[T], size int, wait time.Duration, opts ...StepOption) Stream[[]T] {
	config := engine.StepConfig{Name: "Batch", Before: s.facts}
	for _, opt := range opts {
		opt(&config)
	}
	s = s.require(!config.Timed, "%s: Timeout needs a function that takes a context", config.Name)
	return batching(s, config, size, wait, func(_ engine.Env, next engine.Sink[[]T]) func(*engine.Sequence, engine.Members[T]) {
		return func(seq *engine.Sequence, batch engine.Members[T]) {
			engine.Forward(seq, next, batch.Values, engine.Join(batch.Elements))
		}
	})
}

// MaxBytes bounds the batches of [Batch], [ConsumeBatches] or [MapBatches] by bytes as well as by count.
// size gives the bytes of one value, and is a step. A batch is passed on before it would exceed limit,
// so a value that is larger than limit gets a batch of its own.
func MaxBytes[T any](limit int, size func(T) int) StepOption {
	return func(c *engine.StepConfig) { c.Bytes = &engine.ByteLimit{Max: limit, Size: size} }
}

// batching returns a stream that gathers batches, and gives each to the function that open returns.
func batching[T, U any](s Stream[T], config engine.StepConfig, size int, wait time.Duration,
	open func(engine.Env, engine.Sink[U]) func(*engine.Sequence, engine.Members[T]),
) Stream[U] {
	maxBytes := math.MaxInt
	var sizeOf func(T) int
	if limit := config.Bytes; limit != nil {
		maxBytes = limit.Max
		sizeOf, _ = limit.Size.(func(T) int)
		s = s.require(maxBytes > 0, "%s: the limit of MaxBytes, %d, is not positive", config.Name, maxBytes).
			require(sizeOf != nil, "%s: MaxBytes needs a %T", config.Name, sizeOf)
	}
	return derive(s, func(e engine.Env, next engine.Sink[U]) error {
		b := &batcher[T]{size: size, maxBytes: maxBytes, wait: wait, pass: open(e, next)}
		if sizeOf != nil {
			config := config
			config.Timeout = 0 // which is the handler's
			b.sizeOf = engine.NewCall(config, e, func(_ context.Context, v T) (int, error) { return max(sizeOf(v), 0), nil })
		}
		b.buffer, e = engine.NewBuffer(e, nil)
		return s.subscribe(e, b.push)
	}).require(size > 0, "%s: the size %d is not positive", config.Name, size).
		require(wait > 0, "%s: the wait %v is not positive", config.Name, wait)
}

// batcher is a batching operator of one subscription.
type batcher[T any] struct {
	size     int
	maxBytes int
	sizeOf   *engine.Call[T, int] // nil without MaxBytes
	wait     time.Duration
	pass     func(*engine.Sequence, engine.Members[T])
	buffer   *engine.Buffer
}

// openBatch is the next batch of one sequence.
type openBatch[T any] struct {
	engine.Members[T]
	emitter  *engine.Emitter[T]
	due      time.Time // zero once it is full or flushed
	bytes    int       // only the sequence's goroutine uses it
	lastSize int       // a guess at the next batch's
}

func newOpenBatch[T any](b *batcher[T], seq *engine.Sequence) *openBatch[T] {
	batch := new(openBatch[T])
	batch.emitter = engine.NewEmitter(b.buffer, batch, seq.Child(), b.pass)
	return batch
}

func (b *batcher[T]) push(seq *engine.Sequence, v T, el *engine.Element) {
	batch, bytes := engine.LocalOf(seq, b, newOpenBatch), 0
	if b.sizeOf != nil {
		var ok bool
		if bytes, ok = b.sizeOf.Run(seq, v, el); !ok {
			return
		}
		if bytes > b.maxBytes-batch.bytes {
			batch.emitter.Lock()
			batch.emit()
		}
	}
	if !batch.emitter.Admit(seq, el, nil) {
		return
	}
	if len(batch.Elements) == 0 {
		batch.Values, batch.Elements = make([]T, 0, batch.lastSize), make([]*engine.Element, 0, batch.lastSize)
		batch.due, batch.bytes = time.Now().Add(b.wait), 0
		batch.emitter.WakeAfter(b.wait)
	}
	batch.Add(v, el)
	if batch.bytes += bytes; len(batch.Elements) >= b.size || batch.bytes >= b.maxBytes {
		batch.emit()
	} else {
		batch.emitter.Unlock()
	}
}

// emit passes the batch on from the sequence's own goroutine. It releases the emitter's lock.
func (b *openBatch[T]) emit() {
	b.Flush()
	b.emitter.Unlock()
	b.emitter.Emit()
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
