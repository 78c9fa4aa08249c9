package stream

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
)

// monitor keeps what a Status needs. A nil monitor ignores everything.
type monitor struct {
	run  *run
	stop context.Context
	// values is the run's, behind an address that shows whether an observer returned it unchanged.
	values   struct{ context.Context }
	binder   BindingObserver
	bindings bindings
	sends    openSends
	// attached and connected, if set, tell a supervisor that the run has begun and that a
	// source has started. Unlike an observer, it adds nothing to an element's way.
	attached  func(status func() Status)
	connected func()

	mu         sync.Mutex
	sources    map[any]error // the started or troubled outlets, with their problems
	started    map[any]bool
	lanes      map[*lane]*headMark
	retired    map[Input]InputStatus
	retries    map[*waiter]*Trouble
	budgets    map[[2]string]BudgetStatus
	received   time.Time
	backingOff int // resubscriptions in their backoff
	failures   int
	recent     int
	lastError  error
	resumed    time.Time
	healthyFor time.Duration // how long a subscription must last to clear recent
}

func newMonitor() *monitor {
	return &monitor{
		sources: map[any]error{}, started: map[any]bool{}, lanes: map[*lane]*headMark{}, retired: map[Input]InputStatus{},
		retries: map[*waiter]*Trouble{}, budgets: map[[2]string]BudgetStatus{},
	}
}

// watch starts the monitor if the run has observers or a supervisor, and returns the function that ends it.
func (r *run) watch(stop context.Context) (end func()) {
	if r.monitor == nil {
		if len(r.observers) == 0 {
			return func() {}
		}
		r.monitor = newMonitor()
	}
	m := r.monitor
	m.run, m.stop, m.values.Context = r, stop, r.values
	if len(r.observers) == 1 {
		m.binder, _ = r.observers[0].(BindingObserver)
	}
	if m.attached != nil {
		m.attached(m.status)
	}
	var stops []func()
	for _, o := range r.observers {
		stops = append(stops, o.Watch(m.status))
	}
	sampling, cancel := context.WithCancel(context.Background())
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for sleep(sampling, sampleEvery) {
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

func (m *monitor) update(f func()) {
	if m != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		f()
	}
}

func (m *monitor) sourceProblem(source any, err error) { m.update(func() { m.sources[source] = err }) }
func (m *monitor) recovered(w *waiter)                 { m.update(func() { delete(m.retries, w) }) }

func (m *monitor) sourceStarted(source any) {
	m.update(func() { m.started[source] = true })
	if m != nil && m.connected != nil {
		m.connected()
	}
}

func (m *monitor) sourceEnded(source any) {
	m.update(func() {
		delete(m.started, source)
		delete(m.sources, source)
	})
}

func (m *monitor) opened(l *lane) {
	if m != nil && m.binder != nil {
		l.watches.binding = m.bind(l.processing())
	}
	m.update(func() { m.lanes[l] = new(headMark) })
}

func (m *monitor) closed(l *lane) {
	m.update(func() {
		m.noteIntake(l, m.lanes[l])
		delete(m.lanes, l)
		in := tally(m.retired, l)
		in.Abandoned = in.Received - in.Processed - in.Skipped - in.Moved - in.Failed
		m.retired[in.Input] = in
	})
}

func (m *monitor) restarting(err error, healthyFor time.Duration) {
	m.update(func() {
		if time.Since(m.resumed) >= healthyFor {
			m.recent = 0
		}
		m.backingOff, m.failures, m.recent = m.backingOff+1, m.failures+1, m.recent+1
		m.lastError, m.healthyFor = err, healthyFor
	})
}

func (m *monitor) restarted() {
	m.update(func() { m.backingOff, m.resumed = m.backingOff-1, time.Now() })
}

func (m *monitor) overBudget(step, policy string) {
	m.update(func() {
		key := [2]string{step, policy}
		m.budgets[key] = BudgetStatus{Step: step, Policy: policy, PassedOver: m.budgets[key].PassedOver + 1, Last: time.Now()}
	})
}

func (m *monitor) retrying(w *waiter, r *retrier) {
	now := Trouble{Step: r.step.name, Attempts: r.attempts(), Err: r.failure.Err, Since: time.Now()}
	now.holdIn(w.hold)
	if r.failure.Source != nil {
		now.Position = new(r.source.Position)
	}
	m.update(func() {
		if before := m.retries[w]; before != nil {
			now.Since = before.Since
		}
		m.retries[w] = &now
	})
}

func (m *monitor) held(w *waiter, h *hold) {
	m.update(func() {
		if t := m.retries[w]; t != nil {
			t.holdIn(h)
		}
	})
}

func (t *Trouble) holdIn(h *hold) { t.Held, t.Aside = h != nil, h != nil && h.aside }

// tally returns the totals of a scope's input, with the scope's own added.
func tally(totals map[Input]InputStatus, l *lane) InputStatus {
	in := totals[l.input()]
	in.Input = l.input()
	in.Processed += l.counts[alo.Processed].Load() + l.counts[alo.Dropped].Load()
	in.Retried += l.counts[alo.Retried].Load()
	in.Skipped += l.counts[alo.Skipped].Load()
	in.Moved += l.counts[alo.Moved].Load()
	in.Failed += l.counts[alo.Failed].Load() + l.counts[alo.Nacked].Load()
	in.Abandoned += l.counts[alo.Abandoned].Load()
	in.Received += l.pushed.Load()
	return in
}

func (l *lane) input() Input {
	return Input{System: l.info.System, Topic: l.info.Topic, Group: l.info.Group}
}

func (m *monitor) status() Status {
	s := Status{Name: m.run.name, Paused: m.run.pause.paused(), Stopping: m.stop.Err() != nil, Lanes: m.sample()}
	m.mu.Lock()
	s.Started, s.Restarting = len(m.started) > 0, m.backingOff > 0
	s.Resubscriptions, s.LastError, s.LastReceived = m.failures, m.lastError, m.received
	if s.Restarting || time.Since(m.resumed) < m.healthyFor {
		s.RecentFailures = m.recent
	}
	for _, problem := range m.sources {
		if problem != nil {
			s.Problems = append(s.Problems, problem)
		}
	}
	totals := maps.Clone(m.retired)
	for l := range m.lanes {
		totals[l.input()] = tally(totals, l)
		if l.sub.failed() { // and is still draining
			again := l.sub.parent != nil && !l.sub.parent.failed()
			s.Restarting, s.Stopping = s.Restarting || again, s.Stopping || !again
		}
	}
	for _, t := range m.retries {
		s.Troubles = append(s.Troubles, *t)
	}
	s.Budgets = slices.Collect(maps.Values(m.budgets))
	m.mu.Unlock()

	s.Inputs = slices.SortedFunc(maps.Values(totals), func(a, b InputStatus) int { return a.compare(b.Input) })
	slices.SortFunc(s.Lanes, func(a, b LaneStatus) int { return cmp.Or(a.compare(b.Input), cmp.Compare(a.Partition, b.Partition)) })
	slices.SortFunc(s.Troubles, func(a, b Trouble) int { return a.Since.Compare(b.Since) })
	slices.SortFunc(s.Budgets, func(a, b BudgetStatus) int {
		return cmp.Or(cmp.Compare(a.Step, b.Step), cmp.Compare(a.Policy, b.Policy))
	})
	return s
}

func (a Input) compare(b Input) int {
	return cmp.Or(cmp.Compare(a.System, b.System), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group))
}
