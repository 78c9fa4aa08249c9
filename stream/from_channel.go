package stream

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

// FromChannel returns a stream of the values received from ch, in one lane, which ends when
// ch is closed. Values that a subscription leaves unfinished are the first that the next one
// gets, as from a broker; a stop that leaves any returns [ErrInterrupted]. A nack that no
// delegator takes is emitted.
func FromChannel[T any](ch <-chan T) Stream[T] {
	return fromChannel(ch, true, func(v T) (T, alo.Handle) { return v, nil })
}

// FromAloChannel is [FromChannel] for elements that have their own ack and nack.
func FromAloChannel[T any](ch <-chan alo.Alo[T]) Stream[T] {
	return fromChannel(ch, false, func(a alo.Alo[T]) (T, alo.Handle) { return a.Value(), a.Handle() })
}

func fromChannel[E, T any](ch <-chan E, plain bool, open func(E) (T, alo.Handle)) Stream[T] {
	box := new(unfinishedValues[E])
	s := fromLane(false, func(out *engine.Outlet[T], in *engine.Inlet[T], ended *atomic.Bool) {
		var origins syncx.Slab[channelOrigin[E]]
		in.Feed(func() {
			for {
				next, ok := box.take(ch, in.Done())
				if !ok {
					ended.Store(out.Subscription().Context().Err() == nil)
					return
				}
				v, handle := open(next.item)
				o := origins.Next()
				o.of(out.Subscription(), handle)
				o.box, o.numbered = box, next
				if !in.PushTaken(v, &o.Delivery, o) {
					box.giveBack(next)
				}
			}
		})
	})
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		err := s.subscribe(e, next)
		if n := box.waiting(); plain && n > 0 && err == nil && !e.Sub.Failed() {
			return fmt.Errorf("%w: %d values taken from the channel are unfinished, and only another Run of this stream gets them",
				ErrInterrupted, n)
		}
		return err
	}).with(engine.Facts{Worked: true}).require(ch != nil, "the source channel is nil")
}

// unfinishedValues remembers what was taken from a channel and not finished.
type unfinishedValues[E any] struct {
	mu       sync.Mutex
	taken    int64
	returned []numbered[E]
}

type numbered[E any] struct {
	number int64
	item   E
}

type channelOrigin[E any] struct {
	aloOrigin
	numbered[E]
	box *unfinishedValues[E]
}

func (in *channelOrigin[E]) Settled(o alo.Outcome, err error) {
	if o > alo.Nacked || o == alo.Nacked && in.handle == nil {
		in.box.giveBack(in.numbered)
	}
	in.aloOrigin.Settled(o, err)
}

func (m *unfinishedValues[E]) take(ch <-chan E, stop <-chan struct{}) (next numbered[E], ok bool) {
	select {
	case <-stop: // checked first, so that a stopped stream leaves the channel alone
		return next, false
	default:
	}
	m.mu.Lock()
	if ok = len(m.returned) > 0; ok {
		next, m.returned = m.returned[0], m.returned[1:]
	} else {
		m.taken++
		next.number = m.taken
	}
	m.mu.Unlock()
	if !ok {
		select {
		case next.item, ok = <-ch:
		case <-stop:
		}
	}
	return next, ok
}

func (m *unfinishedValues[E]) waiting() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.returned)
}

func (m *unfinishedValues[E]) giveBack(n numbered[E]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	i, _ := slices.BinarySearchFunc(m.returned, n, func(a, b numbered[E]) int { return cmp.Compare(a.number, b.number) })
	m.returned = slices.Insert(m.returned, i, n)
}
