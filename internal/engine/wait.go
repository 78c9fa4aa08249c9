package engine

import (
	"container/list"
	"context"
	"log/slog"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/syncx"
)

// admission is how a wait for the next attempt ended.
type admission int

const (
	admitted    admission = iota
	interrupted           // by a shutdown, a revocation or a rewind of any of its lanes
	expired               // the longest hold is over
)

// waiter is where an element stands between its attempts at a step: in a backoff or a hold.
type waiter struct {
	step *step
	seq  *Sequence

	backoff      time.Duration
	deadline     time.Time // of the longest hold, if there is one
	since        time.Time // when it was first held
	failedItself bool      // its own failure was held
	outlier      bool      // and then another element succeeded
	watched      bool      // the monitor knows of it
	probing      bool      // it has taken its turn
	passed       func()    // set from passing a turnstile to the end of the attempt

	// The element's own goroutine sets these, under the gate's mutex while it is in a hold.
	hold     *hold
	member   *list.Element // of the hold
	turn     syncx.Signal
	arrival  int64 // numbers the elements in the order in which they were first held
	refusals int   // counts its failed attempts, charged or not
}

// held returns what a policy is told about holding.
func (w *waiter) held() (held time.Duration, probes int) {
	if !w.since.IsZero() {
		held = time.Since(w.since)
	}
	if w.hold != nil {
		probes = w.step.gate.rounds(w.hold)
	}
	return held, probes
}

// prepare sets up the wait that a retry or a hold calls for.
func (w *waiter) prepare(r *retrier, d delegate.Decision) {
	w.deadline = time.Time{}
	if d.Action == delegate.ActionRetry {
		w.backoff = d.Delay
		w.step.gate.quit(w)
		return
	}
	w.failedItself = true
	if d.Timeout > 0 {
		w.deadline = time.Now().Add(d.Timeout)
	}
	if w.probing {
		w.probing = false
		w.step.gate.passTurn(w, d.Delay)
		r.log(slog.LevelWarn, "a probe failed; the hold goes on")
	} else if w.hold == nil && w.step.gate.begin(w, d.Delay) {
		r.log(slog.LevelWarn, "holding a step until its dependency is back")
	}
}

// await blocks until the element may make its next attempt.
func (w *waiter) await(r *retrier) admission {
	if r.failure.Err == nil && w.hold == nil && w.step.clear(r.el) {
		return admitted
	}
	if m := w.step.sub.run.monitor; m != nil {
		w.watched = true
		m.retrying(w, r)
	}
	stop, release := r.el.stopSignal()
	defer release()
	if w.step.calls != nil {
		stop, release = w.seq.call.awaitWake(stop, r.el)
		defer release()
	}
	w.noteParking(r.el)
	result := w.awaitUntil(stop)
	if result == admitted && !w.passTurnstile(stop, r) || !w.step.sub.run.suspension.WaitOut(stop) || stop.Err() != nil {
		w.leaveTurnstile()
		return interrupted
	}
	return result
}

func (w *waiter) awaitUntil(stop context.Context) admission {
	if backoff := w.backoff; backoff > 0 {
		w.backoff = 0
		w.seq.park(func() { syncx.Sleep(stop, backoff) })
	}
	for stop.Err() == nil {
		h, wait := w.step.gate.admit(w)
		switch {
		case w.probing || h == nil && wait == 0:
			return admitted
		case h == nil:
			w.seq.park(func() { syncx.Sleep(stop, wait) })
			continue
		}
		if w.since.IsZero() {
			w.since = time.Now()
		}
		// It lends its worker, so that elements from further back can join the hold.
		var result admission
		w.seq.park(func() { result = w.awaitTurn(stop, h) })
		if result != admitted || w.probing {
			return result
		}
		w.outlier = w.failedItself
		w.step.gate.quit(w)
	}
	return interrupted
}

// awaitTurn returns admitted when the hold is over, or when it is w's turn to probe.
func (w *waiter) awaitTurn(stop context.Context, h *hold) admission {
	var deadline <-chan time.Time
	if !w.deadline.IsZero() {
		deadline = time.After(time.Until(w.deadline))
	}
	select {
	case <-w.turn:
		w.probing = true
	case <-h.over:
	case <-stop.Done():
		return interrupted
	case <-deadline:
		return expired
	}
	return admitted
}

// failed notes a failed attempt.
func (w *waiter) failed(err error) {
	w.leaveTurnstile()
	w.step.gate.failed(w)
	if d := fault.RetryAfter(err); d > 0 {
		w.step.gate.throttle(d)
	}
}

func (w *waiter) succeeded() {
	if !w.probing {
		return
	}
	if w.step.gate.succeeded(w) {
		r, since := w.step.sub.run, w.hold.since
		r.log.Log(r.values, slog.LevelInfo, "a probe succeeded; the hold is over", func() []slog.Attr {
			return []slog.Attr{slog.String("step", w.step.Name), slog.Duration("held", time.Since(since))}
		})
	}
	// The members of a batch may have fared differently. Those that fail from now on are outliers.
	w.outlier = true
	w.step.gate.quit(w)
}

// leave ends the waiter's part in everything.
func (w *waiter) leave() {
	w.leaveTurnstile()
	w.step.gate.quit(w)
	if w.watched {
		w.step.sub.run.monitor.recovered(w)
	}
}
