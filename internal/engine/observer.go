package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/observe"
)

// begin tells the observers of an operation. The report is nil if none of them wants one.
func (r *run) begin(ctx context.Context, op observe.Operation) (_ context.Context, report func(alo.Outcome, error)) {
	if m := r.monitor; m != nil && m.binder != nil {
		for i := range m.bindings {
			b := m.bindings[i].Load()
			if b == nil {
				b = m.bind(op)
				m.bindings[i].CompareAndSwap(nil, b)
			}
			if b.op.Topic == op.Topic && b.op.Kind == op.Kind && b.op.Step == op.Step && b.op.System == op.System && b.op.Server == op.Server {
				return ctx, b.begin()
			}
		}
	}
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

var errUnanswered = errors.New("the stream ended before the send was answered")

// openSends has the reports of a run's unanswered sends and moves, so that they end with it.
type openSends struct{ reports sync.Map }

func (o *openSends) track(report func(alo.Outcome, error)) func(alo.Outcome, error) {
	o.reports.Store(&report, nil)
	return func(outcome alo.Outcome, err error) { o.end(&report, outcome, err) }
}

func (o *openSends) end(report *func(alo.Outcome, error), outcome alo.Outcome, err error) {
	if _, open := o.reports.LoadAndDelete(report); open {
		(*report)(outcome, err)
	}
}

func (o *openSends) abandon() {
	for report := range o.reports.Range {
		o.end(report.(*func(alo.Outcome, error)), alo.Failed, errUnanswered)
	}
}

// binding stands in for Begin. A run has them if its only observer is a BindingObserver.
type binding struct {
	op    observe.Operation
	begin func() func(alo.Outcome, error)
}

// bindings are those of a run's first few destinations. Any others go through Begin.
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
}

func (l *Lane) observe(root *Element) {
	if b := l.watches.binding; b != nil {
		if report := b.begin(); report != nil {
			l.watch(root, l.sub.run.values, report)
		}
		return
	}
	op, values := l.processing(), context.Context(&l.sub.run.monitor.values)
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
	l.watches.add(w)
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
	w.root.lane.watches.remove(w)
	if w.report != nil {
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

// watchList has a lane's open watches, so that they end even if their steps never do.
type watchList struct {
	binding *binding // set as the lane opens, or never

	mu   sync.Mutex
	open map[*watch]struct{}
}

func (l *watchList) add(w *watch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		l.open = map[*watch]struct{}{}
	}
	l.open[w] = struct{}{}
}

func (l *watchList) remove(w *watch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, w)
}

func (l *watchList) abandon() {
	l.mu.Lock()
	open := slices.Collect(maps.Keys(l.open))
	l.mu.Unlock()
	for _, w := range open {
		w.root.Settle(alo.Abandoned, nil)
	}
}
