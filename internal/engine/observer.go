package engine

import (
	"context"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/observe"
)

// beginSend tells the observers of a send or a move by this step. The report is nil if none of them wants one.
func (s *step) beginSend(ctx context.Context, kind observe.OperationKind, to *address) (_ context.Context, report func(alo.Outcome, error)) {
	r := s.sub.run
	if r.monitor == nil || r.monitor.binder == nil {
		return r.begin(ctx, s.sendOperation(kind, to))
	}
	for i := range s.bindings {
		b := s.bindings[i].Load()
		if b == nil {
			b = r.monitor.bind(s.sendOperation(kind, to))
			s.bindings[i].CompareAndSwap(nil, b)
		}
		if b.op.Topic == to.Topic && b.op.Kind == kind && b.op.Server == to.Server && b.op.System == to.System {
			return ctx, b.begin()
		}
	}
	return r.begin(ctx, s.sendOperation(kind, to))
}

// address is broker.Address.
type address = struct {
	System, Server, Topic string
	Key                   []byte
	Tombstone             bool
}

func (s *step) sendOperation(kind observe.OperationKind, to *address) observe.Operation {
	return observe.Operation{Kind: kind, Step: s.Name, System: to.System, Server: to.Server, Topic: to.Topic, Tombstone: to.Tombstone}
}

// begin tells the observers of an operation. The report is nil if none of them wants one.
func (r *run) begin(ctx context.Context, op observe.Operation) (_ context.Context, report func(alo.Outcome, error)) {
	op.Stream = r.Name
	for _, observer := range r.Observers {
		var next func(alo.Outcome, error)
		ctx, next = observer.Begin(ctx, op)
		if report == nil {
			report = next
		} else if first := report; next != nil {
			report = func(o alo.Outcome, err error) { next(o, err); first(o, err) }
		}
	}
	if report != nil && op.Kind != observe.OperationProcess && r.monitor.binder == nil {
		report = r.monitor.sends.track(report)
	}
	return ctx, report
}

// binding stands in for Begin. A run has them if its only observer is a BindingObserver.
type binding struct {
	op    observe.Operation
	begin func() func(alo.Outcome, error)
}

// bindings are those of a step's first few destinations. Any others go through Begin.
type bindings [4]atomic.Pointer[binding]

func (m *monitor) bind(op observe.Operation) *binding {
	op.Stream, op.Tombstone = m.run.Name, false
	return &binding{op, m.binder.Bind(op)}
}

func reportSent(report func(alo.Outcome, error), err error) {
	if err != nil {
		report(alo.Failed, err)
	} else {
		report(alo.Processed, nil)
	}
}

// watch stands between a root and its origin, to tell the observers how it ends.
type watch struct {
	Origin
	root   *Element
	ctx    context.Context
	report func(alo.Outcome, error)
	item   openItem[watch] // in the lane's list, if there is a report
}

func (l *Lane) observe(root *Element) {
	if b := l.watches.binding; b != nil {
		if report := b.begin(); report != nil {
			l.watch(root, l.sub.run.monitor.values, report)
		}
		return
	}
	op, values := l.processing(), l.sub.run.monitor.values
	op.Source = root.origin
	if ctx, report := l.sub.run.begin(values, op); report != nil || ctx != values {
		l.watch(root, ctx, report)
	}
}

func (l *Lane) processing() observe.Operation {
	return observe.Operation{Kind: observe.OperationProcess, System: l.info.System, Server: l.info.Server, Topic: l.info.Topic, Group: l.info.Group}
}

func (l *Lane) watch(root *Element, ctx context.Context, report func(alo.Outcome, error)) {
	w := &watch{Origin: root.origin, root: root, ctx: ctx, report: report}
	root.origin, root.valued = w, true
	if report != nil {
		l.watches.add(&w.item, w)
	}
}

func (w *watch) Value(key any) any {
	if value := w.ctx.Value(key); value != nil {
		return value
	}
	if v, ok := w.Origin.(valuer); ok {
		return v.Value(key)
	}
	return nil
}

func (w *watch) Settled(o alo.Outcome, err error) {
	if w.report != nil {
		w.root.lane.watches.remove(&w.item)
		w.report(o, err)
	}
	w.Origin.Settled(o, err)
}

func (l *Lane) retried(root *Element, err error) {
	l.counts[alo.Retried].Add(1)
	if w, ok := root.origin.(*watch); ok && w.report != nil && root.Outcome() == 0 {
		w.report(alo.Retried, err)
	}
}
