package stream

import (
	"context"
	"errors"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/fault"
)

// errUnsent is the error of a flight that was kept back because its step was held.
var errUnsent = errors.New("not sent")

// recovery is what a window knows from its first failed flight until it is empty again.
//
// Many failures are no verdict on their message: a broker refuses a whole batch for one bad
// record, and an outage fails everything in flight. Such messages are sent again in groups. A
// group doubles after a success and halves after a failure, so a whole window is made good in
// a few round trips, and a culprit ends up alone, where the verdict is its own.
type recovery struct {
	rounds  int                // how many times something has been sent again
	worked  int                // the last round in which a message got through
	group   int                // how many messages the next round may send
	arrived map[messageKey]int // the last round in which a delivered message with this key got through
}

type messageKey struct{ topic, key string }

// keyOf returns false for a message whose order does not matter.
func (w *window[T, M, R]) keyOf(f *flight[T, M, R]) (messageKey, bool) {
	to := w.op.sender.Address(f.message)
	return messageKey{to.Topic, string(to.Key)}, to.Key != nil
}

// unjudged reports whether a flight has failed in a way that says nothing about its message as
// things stand now.
func (w *window[T, M, R]) unjudged(f *flight[T, M, R]) bool {
	return errors.Is(f.err, errUnsent) || errors.Is(f.err, ErrSharedRefusal) ||
		f.round < w.recovery.worked && fault.Of(f.err).Innocent()
}

// overtaken reports whether an earlier message with the same key has arrived after this one.
func (w *window[T, M, R]) overtaken(f *flight[T, M, R]) bool {
	key, ordered := w.keyOf(f)
	return f.err == nil && ordered && f.round < w.recovery.arrived[key]
}

// mend sees the window's first flight through. It reports whether the message has been sent
// in the end; if not, its element has been dealt with.
func (w *window[T, M, R]) mend(f *flight[T, M, R]) bool {
	r := &w.recovery
	for f.err != nil || w.overtaken(f) {
		again := f.err == nil || w.unjudged(f)
		switch {
		case w.out.blocked(f.st):
			f.st.Settle(alo.Abandoned, nil)
			return false
		case again && f.st.scope.gone():
			w.out.abandon(f.st)
			return false
		case again && r.group > 1 && w.op.step.clear(f.st):
			w.resend(w.gather(f))
			continue
		case again:
			f.err = nil
		}
		if !w.op.step.overcome(w.out, f.st, f.value, f.err, func(ctx context.Context) error { return w.op.sendAlone(ctx, f) }) {
			return false
		}
		r.rounds++
		f.err, f.round, r.worked, r.group = nil, r.rounds, r.rounds, 2
	}
	if key, ordered := w.keyOf(f); ordered && f.round > 0 {
		if r.arrived == nil {
			r.arrived = map[messageKey]int{}
		}
		r.arrived[key] = f.round
	}
	return true
}

// gather returns the next group to send again, which begins with first. It ends before a flight
// that is still on its way, that may not go on, or that the policies have to see.
func (w *window[T, M, R]) gather(first *flight[T, M, R]) (group []*flight[T, M, R]) {
	keys := map[messageKey]bool{}
	for f, passed := first, 0; len(group) < w.recovery.group && passed < 64*w.recovery.group; f = f.next {
		if f != first && (f.stage.Load() != landed || f.st.scope.gone() || w.out.blocked(f.st) || f.err != nil && !w.unjudged(f)) {
			break
		}
		key, ordered := w.keyOf(f)
		if f.err != nil || ordered && keys[key] || w.overtaken(f) {
			group, keys[key] = append(group, f), true
		} else {
			passed++
		}
	}
	return group
}

// resend sends a group of flights again, and waits for their answers.
func (w *window[T, M, R]) resend(group []*flight[T, M, R]) {
	r := &w.recovery
	r.rounds++
	type answer struct {
		flight *flight[T, M, R]
		result R
		err    error
	}
	answers := make(chan answer, len(group))
	for _, f := range group {
		f.round, f.err = r.rounds, errUnsent
		w.op.launch(f, func(result R, err error) { answers <- answer{f, result, err} })
	}
	for range group {
		select {
		case a := <-answers:
			a.flight.answer(a.result, a.err)
		case <-w.op.step.sub.scope.ctx.Done():
			return
		}
	}
	r.group = min(2*len(group), maxWindow)
	for _, f := range group {
		if f.err != nil {
			r.group = len(group) / 2
		}
	}
}
