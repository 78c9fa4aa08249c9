package stream

import (
	"context"
	"sync"
	"time"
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
	return derive(s, func(e env, next sink[T]) error {
		d := &deduplicator[T, K]{Deduplication: config, next: next, windows: map[K]*keyWindow[T, K]{}, wake: newSignal()}
		d.room.L, d.backlog.next = &d.mu, e.flush
		d.reduce = newCall(named, e, func(_ context.Context, values []T) (T, error) {
			kept := values[0]
			for _, v := range values[1:] {
				kept = config.Reduce(kept, v)
			}
			return kept, nil
		})
		keyOf := newKeyCall(named, e, config.Key)
		ended := make(chan struct{})
		defer close(ended)
		e.sub.spawn(func() { d.emit(ended) })
		return s.subscribe(e.holding(d.flush, d.sweep), func(seq *sequence, v T, el *element) {
			if key, ok := keyOf.run(seq, v, el); ok && !d.add(key, v, el) {
				seq.abandon(el)
			}
		})
	}).with(facts{worked: true}).
		require(config.Window > 0, "Deduplicate: the window %v is not positive", config.Window).
		require(config.MaxKeys > 0, "Deduplicate: MaxKeys, %d, is negative", config.MaxKeys)
}

// deduplicator is the Deduplicate operator of one subscription.
type deduplicator[T any, K comparable] struct {
	Deduplication[T, K]
	next    sink[T]
	reduce  *call[[]T, T]
	backlog backlog // counts the windows that are open or being emitted
	wake    signal
	out     sequence

	mu      sync.Mutex
	room    sync.Cond
	windows map[K]*keyWindow[T, K]
	order   queue[*keyWindow[T, K]]
	opened  int // the number of the newest window
	hurried int // windows up to this number close now
}

type keyWindow[T any, K comparable] struct {
	members[T]
	key    K
	number int
	due    time.Time

	// Room for the pile of a key that has no duplicates.
	firstValue   [1]T
	firstElement [1]*element
}

func (d *deduplicator[T, K]) add(key K, v T, el *element) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for !el.lane.gone() {
		w := d.windows[key]
		if w == nil && len(d.windows) < d.MaxKeys {
			w = d.open(key)
		}
		if w != nil && len(w.elements) < maxDuplicates {
			w.add(v, el)
			return true
		}
		if w == nil {
			// Closing one at a time would make the lanes and the emitter take turns for each.
			d.hurry(d.order.peek().number + d.MaxKeys/16)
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
	w.values, w.elements, d.windows[key] = w.firstValue[:0], w.firstElement[:0], w
	d.backlog.add()
	if d.order.push(w); d.order.len() == 1 {
		d.wake.raise()
	}
	return w
}

func (d *deduplicator[T, K]) hurry(number int) {
	d.hurried = max(d.hurried, number)
	d.wake.raise()
}

// take closes the oldest window if it is due. Otherwise it returns how long to wait.
func (d *deduplicator[T, K]) take() (w *keyWindow[T, K], wait time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.order.len() == 0 {
		return nil, 0
	}
	if w = d.order.peek(); w.number > d.hurried && len(w.elements) > 0 {
		if wait = time.Until(w.due); wait > 0 {
			return nil, wait
		}
	}
	delete(d.windows, d.order.pop().key)
	d.room.Broadcast()
	return w, 0
}

func (d *deduplicator[T, K]) emit(ended <-chan struct{}) {
	for {
		w, wait := d.take()
		if w != nil {
			if w.keepAdmitted(&d.out) {
				el := w.elements[0]
				if len(w.elements) > 1 {
					el = join(w.elements)
				}
				if survivor, ok := d.reduce.run(&d.out, w.values, el); ok {
					d.next(&d.out, survivor, el)
				}
			}
			d.backlog.done()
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
	d.backlog.flush()
}

func (d *deduplicator[T, K]) sweep() {
	var removed []*element
	d.mu.Lock()
	for _, w := range d.windows {
		removed = append(removed, w.remove(isGone)...)
	}
	d.room.Broadcast()
	d.mu.Unlock()
	d.wake.raise()
	abandonAll(removed)
}
