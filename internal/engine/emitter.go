package engine

import (
	"time"

	"github.com/aloestream/aloe/internal/syncx"
)

// Members are several elements, with their values.
type Members[T any] struct {
	Values   []T
	Elements []*Element
}

// Add appends one member.
func (m *Members[T]) Add(v T, el *Element) {
	m.Values, m.Elements = append(m.Values, v), append(m.Elements, el)
}

// Evict takes out the unwanted members, and returns them.
func (m *Members[T]) Evict(unwanted func(*Element) bool) (evicted []*Element) {
	kept := 0
	for i, el := range m.Elements {
		if unwanted(el) {
			evicted = append(evicted, el)
			continue
		}
		if kept < i {
			m.Values[kept], m.Elements[kept] = m.Values[i], el
		}
		kept++
	}
	clear(m.Values[kept:])
	clear(m.Elements[kept:])
	m.Values, m.Elements = m.Values[:kept], m.Elements[:kept]
	return evicted
}

// Groups are the [Contents] of an [Emitter]: elements that leave together when they are due.
type Groups[T any] interface {
	Contents
	// Take removes and returns the next group if it is due. Otherwise it returns how long that
	// will take, or 0 if there is none or it waits for Evict. It is called with the emitter locked.
	Take(lost func(*Element) bool) (_ Members[T], ok bool, wait time.Duration)
}

// Emitter is a [Bin] that passes its groups on when they are due, one at a time and in order.
type Emitter[T any] struct {
	Bin
	groups Groups[T]
	out    *Sequence
	pass   func(*Sequence, Members[T])
	turn   syncx.Turn // held from taking a group until it has been passed on

	alarm     Alarm
	scheduled bool // Emit has been started on another goroutine, and has yet to get its turn
}

// NewEmitter returns an emitter that calls pass on out with the members of each group that may still start.
func NewEmitter[T any](b *Buffer, groups Groups[T], out *Sequence, pass func(*Sequence, Members[T])) *Emitter[T] {
	e := &Emitter[T]{groups: groups, out: out, pass: pass, turn: syncx.NewTurn()}
	e.buffer, e.contents, e.wake, e.room.L = b, groups, e.Wake, e
	return e
}

// Wake has the groups that are due passed on by another goroutine. The emitter must be locked.
func (e *Emitter[T]) Wake() {
	if !e.scheduled {
		e.scheduled = true
		e.out.start(e.buffer.sub, e.Emit)
	}
}

// WakeAfter calls Wake after d, in place of any earlier such request. The emitter must be locked.
func (e *Emitter[T]) WakeAfter(d time.Duration) {
	e.alarm.Cancel()
	e.alarm = e.buffer.sub.After(d, func() {
		e.Lock()
		defer e.Unlock()
		e.Wake()
	})
}

// Emit passes on the groups that are due. The caller runs the sequence before the emitter's own,
// and does not hold the lock.
func (e *Emitter[T]) Emit() {
	select {
	case e.turn <- struct{}{}:
	default:
		e.out.park(func() { e.turn <- struct{}{} })
	}
	defer e.turn.Release()
	e.Lock()
	e.scheduled = false
	for {
		group, ok, wait := e.groups.Take((*Element).awaitsEviction)
		if !ok {
			if e.alarm.Cancel(); wait > 0 {
				e.WakeAfter(wait)
			}
			e.Unlock()
			return
		}
		e.MakeRoom()
		e.Unlock()
		size := len(group.Elements)
		for _, el := range group.Evict(func(el *Element) bool { return !e.out.Admits(el) }) {
			e.out.refuse(el)
		}
		if len(group.Elements) > 0 {
			e.pass(e.out, group)
		}
		e.Lock()
		e.Release(size)
	}
}
