package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/ratelog"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/observe"
)

// Watch starts the monitor if the run has observers or a supervisor, and returns the function that ends it.
func (r *Run) Watch(stop context.Context) (end func()) {
	if r.Monitor == nil {
		if len(r.Observers) == 0 {
			return func() {}
		}
		r.Monitor = NewMonitor()
	}
	m := r.Monitor
	m.run, m.stop, m.values.Context = r, stop, r.Values
	if len(r.Observers) == 1 {
		m.binder, _ = r.Observers[0].(observe.BindingObserver)
	}
	if m.Attached != nil {
		m.Attached(m.status)
	}
	var stops []func()
	for _, o := range r.Observers {
		stops = append(stops, o.Watch(m.status))
	}
	sampling, cancel := context.WithCancel(context.Background())
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for syncx.Sleep(sampling, sampleEvery) {
			m.sample()
		}
	})
	return func() {
		cancel()
		sampler.Wait()
		m.sends.abandon()
		for _, stop := range stops {
			if stop != nil {
				stop()
			}
		}
	}
}

// begin tells the observers of an operation. The report is nil if none of them wants one.
func (r *Run) begin(ctx context.Context, op observe.Operation) (_ context.Context, report func(alo.Outcome, error)) {
	if m := r.Monitor; m != nil && m.binder != nil {
		for i := range m.bindings {
			b := m.bindings[i].Load()
			if b == nil {
				b = m.bind(op)
				m.bindings[i].CompareAndSwap(nil, b)
			}
			if b.op.Topic == op.Topic && b.op.Kind == op.Kind && b.op.Step == op.Step && b.op.System == op.System {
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
	if report != nil && op.Kind != observe.OperationProcess && r.Monitor.binder == nil {
		report = r.Monitor.sends.track(report)
	}
	return ctx, report
}

// Run is what all the subscriptions of one Run share.
type Run struct {
	suspension syncx.Suspension

	Name      string
	Began     time.Time
	Grace     time.Duration
	Log       ratelog.Logger
	Observers []observe.Observer
	Monitor   *monitor // nil unless someone watches
	Pause     *syncx.Pauser

	Values     context.Context // Run's context without its cancellation
	Propagator any
	Crashed    context.Context
	Crash      context.CancelCauseFunc
	Sources    sync.Map // each source's function for this run
}

// Subscribe calls body with a new subscription, and returns once that has fully ended.
// It stops when stop ends or when it fails.
func (r *Run) Subscribe(stop context.Context, parent *Subscription, body func(*Subscription) error) error {
	sub := &Subscription{Run: r, parent: parent, gaveUp: make(chan struct{}), lanes: map[*Lane]struct{}{}}
	sub.All = newLane(sub, stop, r.Values, r.Values)
	ended := make(chan struct{})
	var watchdog sync.WaitGroup
	watchdog.Go(func() { sub.enforceGrace(ended) })

	sub.Fail(Safely(func() error { return body(sub) }))
	sub.All.cancelStop()
	finished := sub.await(sub.tasks.Idle())
	close(ended)
	watchdog.Wait()
	sub.All.close()

	sub.mu.Lock()
	defer sub.mu.Unlock()
	if finished && !sub.expired {
		if sub.err == nil && sub.cutShort.Load() {
			return fmt.Errorf("%w: queued elements did not start within half of its %v, "+
				"and the steps that they had passed will run again", ErrGraceExpired, r.Grace)
		}
		return sub.err
	}
	expired := fmt.Errorf("%w after %v; the unfinished elements will be delivered again", ErrGraceExpired, r.Grace)
	if !finished {
		expired = fmt.Errorf("%w, and a step that ignores its context is still running", expired)
	}
	return errors.Join(sub.err, expired)
}
