package stream

import (
	"context"
	"sync"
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
		d := &deduplicator[T, K]{Deduplication: config, next: next, windows: map[K]*keyWindow[T, K]{}, wake: syncx.NewSignal()}
		d.room.L, d.backlog.Next = &d.mu, e.Flush
		d.reduce = engine.NewCall(named, e, func(_ context.Context, values []T) (T, error) {
			kept := values[0]
			for _, v := range values[1:] {
				kept = config.Reduce(kept, v)
			}
			return kept, nil
		})
		keyOf := newKeyCall(named, e, config.Key)
		ended := make(chan struct{})
		defer close(ended)
		e.Sub.Spawn(func() { d.emit(ended) })
		return s.subscribe(e.Holding(d.flush, d.sweep), func(seq *engine.Sequence, v T, el *engine.Element) {
			if key, ok := keyOf.Run(seq, v, el); ok && !d.add(key, v, el) {
				seq.Abandon(el)
			}
		})
	}).with(engine.Facts{Worked: true}).
		require(config.Window > 0, "Deduplicate: the window %v is not positive", config.Window).
		require(config.MaxKeys > 0, "Deduplicate: MaxKeys, %d, is negative", config.MaxKeys)
}

// deduplicator is the Deduplicate operator of one subscription.
type deduplicator[T any, K comparable] struct {
	Deduplication[T, K]
	next    engine.Sink[T]
	reduce  *engine.Call[[]T, T]
	backlog engine.Backlog // counts the windows that are open or being emitted
	wake    syncx.Signal
	out     engine.Sequence

	mu      sync.Mutex
	room    sync.Cond
	windows map[K]*keyWindow[T, K]
	order   syncx.Queue[*keyWindow[T, K]]
	opened  int // the number of the newest window
	hurried int // windows up to this number close now
}

type keyWindow[T any, K comparable] struct {
	engine.Members[T]
	key    K
	number int
	due    time.Time

	// Room for the pile of a key that has no duplicates.
	firstValue   [1]T
	firstElement [1]*engine.Element
}

func (d *deduplicator[T, K]) add(key K, v T, el *engine.Element) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for !el.Lane.Gone() {
		w := d.windows[key]
		if w == nil && len(d.windows) < d.MaxKeys {
			w = d.open(key)
		}
		if w != nil && len(w.Elements) < maxDuplicates {
			w.Add(v, el)
			return true
		}
		if w == nil {
			// Closing one at a time would make the lanes and the emitter take turns for each.
			d.hurry(d.order.Peek().number + d.MaxKeys/16)
		} else {
			d.hurry(w.number)
		}
		d.room.Wait()
	}
	return false
}

func (d *deduplicator[T, K]) open(key K) *keyWindow[T, K] {
	d.opened++
	w := &keyWindow[T, K]{key: key, number: d.opened, due: time.Now().Add(d.Window)}
	w.Values, w.Elements, d.windows[key] = w.firstValue[:0], w.firstElement[:0], w
	d.backlog.Add()
	if d.order.Push(w); d.order.Len() == 1 {
		d.wake.Raise()
	}
	return w
}

func (d *deduplicator[T, K]) hurry(number int) {
	d.hurried = max(d.hurried, number)
	d.wake.Raise()
}

// take closes the oldest window if it is due. Otherwise it returns how long to wait.
func (d *deduplicator[T, K]) take() (w *keyWindow[T, K], wait time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.order.Len() == 0 {
		return nil, 0
	}
	if w = d.order.Peek(); w.number > d.hurried && len(w.Elements) > 0 {
		if wait = time.Until(w.due); wait > 0 {
			return nil, wait
		}
	}
	delete(d.windows, d.order.Pop().key)
	d.room.Broadcast()
	return w, 0
}

func (d *deduplicator[T, K]) emit(ended <-chan struct{}) {
	for {
		w, wait := d.take()
		if w != nil {
			if w.KeepAdmitted(&d.out) {
				el := w.Elements[0]
				if len(w.Elements) > 1 {
					el = engine.Join(w.Elements)
				}
				if survivor, ok := d.reduce.Run(&d.out, w.Values, el); ok {
					d.next(&d.out, survivor, el)
				}
			}
			d.backlog.Done()
			continue
		}
		var due <-chan time.Time
		if wait > 0 {
			due = time.After(wait)
		}
		select {
		case <-due:
		case <-d.wake:
		case <-ended:
			return
		}
	}
}

func (d *deduplicator[T, K]) flush() {
	d.mu.Lock()
	d.hurry(d.opened)
	d.mu.Unlock()
	d.backlog.Flush()
}

func (d *deduplicator[T, K]) sweep() {
	var removed []*engine.Element
	d.mu.Lock()
	for _, w := range d.windows {
		removed = append(removed, w.Remove(engine.IsGone)...)
	}
	d.room.Broadcast()
	d.mu.Unlock()
	d.wake.Raise()
	engine.AbandonAll(removed)
}
