package stream

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

const (
	defaultMaxKeys = 10_000
	maxDuplicates  = 10_000 // of one key in one window
)

// Deduplication configures [Deduplicate].
type Deduplication[T any, K comparable] struct {
	// Key says which values are duplicates of each other. It is required.
	Key func(T) K
	// Window is how long after a key's first element its duplicates are gathered. It is required.
	Window time.Duration
	// Reduce makes one value of the survivor so far and the next duplicate.
	// The default is [KeepFirst].
	Reduce func(kept, next T) T
	// MaxKeys bounds the open windows. At the bound, the oldest sixteenth close early.
	// The default is 10,000.
	MaxKeys int
}

// KeepFirst is a [Deduplication] Reduce that keeps the first value.
func KeepFirst[T any](kept, _ T) T { return kept }

// KeepLast is a [Deduplication] Reduce that keeps the last value.
func KeepLast[T any](_, next T) T { return next }

// Deduplicate holds each element for a window, and then passes on one survivor for all the
// elements with its key, from whichever lane. The survivors form one lane, in the order of
// their keys' first elements. The duplicates are settled with the survivor, like the members
// of a batch, so none is acked before it. Key and Reduce are steps.
//
// Windows close early when the source stops or can deliver nothing more until something is
// acked, and when a key has 10,000 duplicates.
func Deduplicate[T any, K comparable](s Stream[T], config Deduplication[T, K], opts ...StepOption) Stream[T] {
	s, named := newPlainStep(s, "Deduplicate", config.Key, pure(opts))
	if config.Reduce == nil {
		config.Reduce = KeepFirst
	}
	if config.MaxKeys == 0 {
		config.MaxKeys = defaultMaxKeys
	}
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		reduce := engine.NewCall(named, e, func(_ context.Context, values []T) (T, error) {
			kept := values[0]
			for _, v := range values[1:] {
				kept = config.Reduce(kept, v)
			}
			return kept, nil
		})
		keyOf := newKeyCall(named, e, config.Key)
		buffer, e := engine.NewBuffer(e, nil)
		d := &deduplicator[T, K]{Deduplication: config, windows: map[K]*keyWindow[T, K]{}}
		d.emitter = engine.NewEmitter(buffer, d, new(engine.Sequence), func(out *engine.Sequence, duplicates engine.Members[T]) {
			el := duplicates.Elements[0]
			if len(duplicates.Elements) > 1 {
				el = engine.Join(duplicates.Elements)
			}
			if survivor, ok := reduce.Run(out, duplicates.Values, el); ok {
				next(out, survivor, el)
			}
		})
		return s.subscribe(e, func(seq *engine.Sequence, v T, el *engine.Element) {
			if key, ok := keyOf.Run(seq, v, el); ok {
				d.add(seq, key, v, el)
			}
		})
	}).with(engine.Facts{Worked: true, Reordered: true}).
		require(config.Window > 0, "Deduplicate: the window %v is not positive", config.Window).
		require(config.MaxKeys > 0, "Deduplicate: MaxKeys, %d, is negative", config.MaxKeys)
}

// deduplicator is the Deduplicate operator of one subscription. Its emitter's lock guards it.
type deduplicator[T any, K comparable] struct {
	Deduplication[T, K]
	emitter   *engine.Emitter[T]
	windows   map[K]*keyWindow[T, K]
	order     syncx.Queue[*keyWindow[T, K]]
	arrived   int // the number of the newest element
	closeUpTo int // a window closes now if its first element is not newer than this
}

type keyWindow[T any, K comparable] struct {
	engine.Members[T]
	key     K
	numbers []int // of the members
	due     time.Time

	// Room for the members of a key that has no duplicates.
	firstNumber  [1]int
	firstValue   [1]T
	firstElement [1]*engine.Element
}

func (d *deduplicator[T, K]) add(seq *engine.Sequence, key K, v T, el *engine.Element) {
	var w *keyWindow[T, K]
	if !d.emitter.Admit(seq, el, func() (full bool) {
		switch w = d.windows[key]; {
		case w == nil && len(d.windows) >= d.MaxKeys:
			// Closing one at a time would make the lanes and the emitter take turns for each.
			d.closeUpTo = max(d.closeUpTo, d.order.At(d.MaxKeys / 16).numbers[0])
		case w != nil && len(w.Elements) >= maxDuplicates:
			d.closeUpTo = max(d.closeUpTo, w.numbers[0])
		default:
			return false
		}
		d.emitter.Wake()
		return true
	}) {
		return
	}
	defer d.emitter.Unlock()
	if w == nil {
		w = d.open(key)
	}
	d.arrived++
	w.Add(v, el)
	w.numbers = append(w.numbers, d.arrived)
}

func (d *deduplicator[T, K]) open(key K) *keyWindow[T, K] {
	w := &keyWindow[T, K]{key: key, due: time.Now().Add(d.Window)}
	w.Values, w.Elements, w.numbers, d.windows[key] = w.firstValue[:0], w.firstElement[:0], w.firstNumber[:0], w
	if d.order.Push(w); d.order.Len() == 1 {
		d.emitter.WakeAfter(d.Window)
	}
	return w
}

func (d *deduplicator[T, K]) Take(lost func(*engine.Element) bool) (_ engine.Members[T], ok bool, wait time.Duration) {
	// A window whose first element is lost waits for Evict to give it its new place.
	if d.order.Len() == 0 || lost(d.order.Peek().Elements[0]) {
		return engine.Members[T]{}, false, 0
	}
	w := d.order.Peek()
	if w.numbers[0] > d.closeUpTo {
		if wait = time.Until(w.due); wait > 0 {
			return engine.Members[T]{}, false, wait
		}
	}
	delete(d.windows, d.order.Pop().key)
	return w.Members, true, 0
}

func (d *deduplicator[T, K]) Flush() { d.closeUpTo = d.arrived }

// Evict also gives each window the place of the first element that it still has. One that is
// empty is forgotten, so that its elements queue up in their new order if they come again.
func (d *deduplicator[T, K]) Evict(lost func(*engine.Element) bool) (evicted []*engine.Element) {
	var kept []*keyWindow[T, K]
	for d.order.Len() > 0 {
		w := d.order.Pop()
		numbers := w.numbers
		w.numbers = w.numbers[:0]
		evicted = append(evicted, w.Evict(func(el *engine.Element) bool {
			gone := lost(el)
			if !gone {
				w.numbers = append(w.numbers, numbers[0])
			}
			numbers = numbers[1:]
			return gone
		})...)
		if len(w.Elements) == 0 {
			delete(d.windows, w.key)
		} else {
			kept = append(kept, w)
		}
	}
	slices.SortFunc(kept, func(a, b *keyWindow[T, K]) int { return cmp.Compare(a.numbers[0], b.numbers[0]) })
	for _, w := range kept {
		d.order.Push(w)
	}
	return evicted
}
