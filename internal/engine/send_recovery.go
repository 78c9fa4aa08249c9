package engine

import (
	"context"
	"errors"

	"github.com/aloestream/aloe/internal/fault"
)

// recovery is what a window knows from its first failed send until it is empty again.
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
func (w *sendWindow[T, M, R]) keyOf(p *pendingSend[T, M, R]) (messageKey, bool) {
	to := w.op.sender.Address(p.message)
	return messageKey{to.Topic, string(to.Key)}, to.Key != nil
}

// inconclusive reports whether a send has failed in a way that says nothing about its message as
// things stand now.
func (w *sendWindow[T, M, R]) inconclusive(p *pendingSend[T, M, R]) bool {
	return errors.Is(p.err, ErrSharedRefusal) || p.round < w.recovery.worked && fault.Of(p.err).Innocent()
}

// overtaken reports whether an earlier message with the same key has arrived after this one.
func (w *sendWindow[T, M, R]) overtaken(p *pendingSend[T, M, R]) bool {
	key, ordered := w.keyOf(p)
	return p.err == nil && ordered && p.round < w.recovery.arrived[key]
}

// recover sees the window's first send through. It reports whether the message has been sent
// in the end; if not, its element has been dealt with.
func (w *sendWindow[T, M, R]) recover(p *pendingSend[T, M, R]) bool {
	rec := &w.recovery
	for p.err != nil || w.overtaken(p) {
		again := p.err == nil || w.inconclusive(p)
		switch {
		case w.out.Blocks(p.el):
			w.out.refuse(p.el)
			return false
		case again && p.el.lost():
			w.out.Abandon(p.el)
			return false
		case again && rec.group > 1 && w.op.step.clear(p.el):
			w.resend(w.gather(p))
			continue
		case again:
			p.err = nil
		}
		if !w.op.step.retryOrDispose(w.out, p.el, p.value, p.err, func(ctx context.Context) (err error) {
			// It lends its worker, so that a sender can look for a culprit among many keys at once.
			w.out.park(func() { err = w.op.sendAlone(ctx, p) })
			return err
		}) {
			return false
		}
		rec.rounds++
		p.err, p.round, rec.worked, rec.group = nil, rec.rounds, rec.rounds, 2
	}
	if key, ordered := w.keyOf(p); ordered && p.round > 0 {
		if rec.arrived == nil {
			rec.arrived = map[messageKey]int{}
		}
		rec.arrived[key] = p.round
	}
	return true
}

// gather returns the next group to send again, which begins with first. It ends before a send
// that is still on its way, that may not go on, or that the policies have to see.
func (w *sendWindow[T, M, R]) gather(first *pendingSend[T, M, R]) (group []*pendingSend[T, M, R]) {
	w.collect()
	keys := map[messageKey]bool{}
	for p, passed := first, 0; len(group) < w.recovery.group && passed < 64*w.recovery.group; p = p.next {
		if p != first && (!p.answered || p.el.lost() || w.out.Blocks(p.el) || p.err != nil && !w.inconclusive(p)) {
			break
		}
		key, ordered := w.keyOf(p)
		if p.err != nil || ordered && keys[key] || w.overtaken(p) {
			group, keys[key] = append(group, p), true
		} else {
			passed++
		}
	}
	return group
}

// resend sends a group again, and waits for their answers.
func (w *sendWindow[T, M, R]) resend(group []*pendingSend[T, M, R]) {
	rec := &w.recovery
	rec.rounds++
	type answer struct {
		send   *pendingSend[T, M, R]
		result R
		err    error
	}
	answers, series, started := make(chan answer, len(group)), new(Series), 0
	for _, p := range group {
		if p.round, p.err = rec.rounds, ErrUnsent; series.Broken() {
			continue
		}
		started++
		m := p.message // p may be in other use by the time of an answer that comes after the grace
		ctx, report := w.op.begin(p.el.Context(), m)
		first := &Answers[R]{F: func(result R, err error) {
			err = fault.FromAdapter(err)
			w.op.reportAnswer(report, m, result, err)
			answers <- answer{p, result, err}
		}}
		w.op.sender.Send(ctx, m, first.Promise(series))
	}
	w.out.park(func() {
		for range started {
			select {
			case a := <-answers:
				a.send.result, a.send.err = a.result, a.err
			case <-w.op.step.sub.all.ctx.Done():
				return
			}
		}
	})
	rec.group = min(2*len(group), maxWindow)
	for _, p := range group {
		if p.err != nil {
			rec.group = len(group) / 2
		}
	}
}
