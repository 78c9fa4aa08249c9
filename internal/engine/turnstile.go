package engine

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/observe"
)

// Turnstile decides when the attempts of a run's steps may be made. See [LaneControl.Divert].
type Turnstile interface {
	// Enter blocks until the element may make an attempt, after which the caller must call leave.
	// It returns nil if stop ends first. route says where the step is.
	Enter(stop context.Context, el *Element, route RouteID) (leave func())
	// Park says that the element is about to wait in a backoff or a hold.
	Park(el *Element)
}

// LaneControl is an [Inlet] of any type, as the crash guard sees it.
type LaneControl interface {
	Info() lane.Info
	// Stopping ends when the lane takes no more elements.
	Stopping() context.Context
	Log(level slog.Level, message string, attrs ...slog.Attr)
	// InFlight counts the elements that have been pushed and not settled.
	InFlight() int64
	// Processed counts the messages that have got through all steps since the lane was opened or rewound.
	Processed() int64
	// PassedRoute counts the run's elements that have got through a branch of a Route since the first call.
	// It reports false if the stream has no such branch.
	PassedRoute(id RouteID) (passed int64, ok bool)
	// Flush asks the operators to pass on what they hold, whatever else they are busy with.
	Flush()
	// SuspendIntake keeps Push waiting until resume is called, or the lane is rewound.
	SuspendIntake() (resume func())
	// Divert sends every attempt of the run through t, until undo is called. It does so by the path
	// that a held step takes, so a run that is not diverted pays nothing.
	Divert(t Turnstile) (undo func())
	// ShowCare has the run's status say Careful, until hide is called.
	ShowCare() (hide func())
	// ShowControl has the run's status name the message that waits out a control, until hide is called.
	ShowControl(position int64) (hide func())
	// PushFailed is Push for a message that fails with err, without running any step.
	PushFailed(d *Delivery, origin Origin, err error) bool
}

// Info implements [LaneControl].
func (in *Inlet[T]) Info() lane.Info { return in.info }

// Stopping implements [LaneControl].
func (in *Inlet[T]) Stopping() context.Context { return in.lane.Load().stop }

// Log implements [LaneControl].
func (in *Inlet[T]) Log(level slog.Level, message string, attrs ...slog.Attr) {
	in.outlet.Log(level, message, attrs...)
}

// InFlight implements [LaneControl].
func (in *Inlet[T]) InFlight() int64 { return in.lane.Load().inFlight() }

// Processed implements [LaneControl].
func (in *Inlet[T]) Processed() int64 { return in.lane.Load().counts[alo.Processed].Load() }

// Flush implements [LaneControl].
func (in *Inlet[T]) Flush() { in.outlet.env.flush(lane.Checkpoint) }

// SuspendIntake implements [LaneControl].
func (in *Inlet[T]) SuspendIntake() (resume func()) { return in.lane.Load().intake.Suspend() }

// Divert implements [LaneControl].
func (in *Inlet[T]) Divert(t Turnstile) (undo func()) {
	r := in.outlet.env.Sub.run
	r.turnstile.Store(&t)
	return r.slowPath.Suspend()
}

// ShowCare implements [LaneControl].
func (in *Inlet[T]) ShowCare() (hide func()) {
	m := in.outlet.env.Sub.run.monitor
	m.update(func() { m.careful++ })
	return func() { m.update(func() { m.careful-- }) }
}

// ShowControl implements [LaneControl].
func (in *Inlet[T]) ShowControl(position int64) (hide func()) {
	m := in.outlet.env.Sub.run.monitor
	m.update(func() {
		m.control = &alo.Position{System: in.info.System, Topic: in.info.Topic, Partition: in.info.Partition, Offset: position}
	})
	return func() { m.update(func() { m.control = nil }) }
}

// Element returns the root element of the delivery, which is pending until it has been pushed and settled.
func (d *Delivery) Element() *Element { return &d.element }

// Roots visits the messages behind the element.
func (el *Element) Roots(visit func(root *Element)) { el.roots(visit) }

// passTurnstile waits for the run's turnstile, if it has one, and reports whether that came before stop ended.
func (w *waiter) passTurnstile(stop context.Context, r *retrier) bool {
	t := w.step.sub.run.turnstile.Load()
	if t == nil || !w.step.slowPath.Paused() {
		return true
	}
	if m := w.step.sub.run.monitor; w.watched && r.failure.Err == nil && w.hold == nil { // it is in no trouble
		w.watched = false
		m.update(func() {
			delete(m.retries, w)
			m.atTurnstile[w] = call{step: w.step, el: r.el}
		})
		defer m.update(func() { delete(m.atTurnstile, w) })
	}
	w.seq.park(func() { w.passed = (*t).Enter(stop, r.el, w.step.route) })
	return w.passed != nil
}

// unnameWaiting clears the Step of the lanes whose oldest element is only waiting at the turnstile before that step.
func (m *monitor) unnameWaiting(lanes []observe.LaneStatus) {
	var waiting []call
	m.update(func() { waiting = slices.Collect(maps.Values(m.atTurnstile)) })
	for _, c := range waiting {
		c.el.roots(func(root *Element) {
			for i, status := range lanes {
				l := root.lane
				if status.Step != c.step.Name || status.Partition != l.info.Partition || status.Input != l.input() {
					continue
				}
				if message, ok := root.message(); !ok || message.Partition < 0 || message.Offset == status.Head {
					lanes[i].Step = ""
				}
			}
		})
	}
}

// leaveTurnstile ends what passTurnstile began.
func (w *waiter) leaveTurnstile() {
	if leave := w.passed; leave != nil {
		w.passed = nil
		leave()
	}
}

// noteParking tells the run's turnstile if the element cannot make its attempt at once.
func (w *waiter) noteParking(el *Element) {
	if t := w.step.sub.run.turnstile.Load(); t != nil && (w.backoff > 0 || w.hold != nil || w.step.gate.shut.Load()) {
		(*t).Park(el)
	}
}
