package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/observe"
)

// monitor keeps what a Status needs. A nil monitor ignores everything.
type monitor struct {
	run  *run
	stop context.Context
	// values is the run's, behind one more value. That gives it an address, which shows whether an
	// observer returned it unchanged, and spares each lookup the allocation that WithoutCancel's makes.
	values context.Context
	binder observe.BindingObserver
	sends  openSends
	calls  callList

	mu          sync.Mutex
	sources     map[any]error // the started or troubled outlets, with their problems
	started     map[any]bool
	lanes       map[*Lane]*headMark
	retired     map[observe.Input]observe.InputStatus
	retries     map[*waiter]*observe.Trouble
	budgets     map[[2]string]observe.BudgetStatus
	causes      map[*Element]cause // of the roots that are being given up
	outcomes    map[failureKey]int64
	history     syncx.Queue[observe.Recent] // the totals at the latest samples
	longAgo     observe.Recent              // and at the one before those
	received    time.Time
	atTurnstile map[*waiter]call // the elements that wait there, and are in no trouble
	careful     int              // lanes that the crash guard slows down
	control     *alo.Position
	backingOff  int // resubscriptions in their backoff
	failures    int
	recent      int
	lastError   error
	resumed     time.Time
	healthyFor  time.Duration // how long a subscription must last to clear recent
}

type monitorKey struct{}

func newMonitor() *monitor {
	return &monitor{
		sources: map[any]error{}, started: map[any]bool{}, lanes: map[*Lane]*headMark{}, retired: map[observe.Input]observe.InputStatus{},
		retries: map[*waiter]*observe.Trouble{}, budgets: map[[2]string]observe.BudgetStatus{},
		causes: map[*Element]cause{}, outcomes: map[failureKey]int64{}, atTurnstile: map[*waiter]call{},
	}
}

// watch starts the monitor if the run has observers or a supervisor, and returns the function that ends it.
func (r *run) watch(stop context.Context) (end func()) {
	if len(r.Observers) == 0 && r.Attached == nil {
		return func() {}
	}
	m := newMonitor()
	r.monitor = m
	m.run, m.stop, m.values = r, stop, context.WithValue(r.values, monitorKey{}, nil)
	if len(r.Observers) == 1 {
		m.binder, _ = r.Observers[0].(observe.BindingObserver)
	}
	if r.Attached != nil {
		r.calls = &m.calls
		r.Attached(m)
	}
	var stops []func()
	for _, o := range r.Observers {
		stops = append(stops, o.Watch(m.Status))
	}
	sampling, cancel := context.WithCancel(context.Background())
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for syncx.Sleep(sampling, sampleEvery) {
			m.sample()
			m.noteTotals()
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

func (m *monitor) recovered(w *waiter) { m.update(func() { delete(m.retries, w) }) }

func (m *monitor) sourceStarted(source any) {
	m.update(func() { m.started[source] = true })
	if m != nil && m.run.Connected != nil {
		m.run.Connected()
	}
}

func (m *monitor) sourceEnded(source any) {
	m.update(func() {
		delete(m.started, source)
		delete(m.sources, source)
	})
}

func (m *monitor) opened(l *Lane) {
	if m != nil && m.binder != nil {
		l.watches.binding = m.bind(l.processing())
	}
	m.update(func() { m.lanes[l] = new(headMark) })
}

func (m *monitor) closed(l *Lane) {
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
		if !errors.Is(err, ErrStepStuck) { // an operator has asked for that one
			m.recent++
		}
		m.backingOff, m.failures = m.backingOff+1, m.failures+1
		m.lastError, m.healthyFor = err, healthyFor
	})
}

func (m *monitor) restarted() {
	m.update(func() { m.backingOff, m.resumed = m.backingOff-1, time.Now() })
}

func (m *monitor) overBudget(step, policy string) {
	m.update(func() {
		key := [2]string{step, policy}
		m.budgets[key] = observe.BudgetStatus{Step: step, Policy: policy, PassedOver: m.budgets[key].PassedOver + 1, Last: time.Now()}
	})
}

func (m *monitor) retrying(w *waiter, r *retrier) {
	now := observe.Trouble{Step: r.step.Name, Attempts: r.attempts(), Err: r.failure.Err, Since: time.Now()}
	noteHold(&now, w.hold)
	if r.failure.Source != nil {
		now.Position = new(r.failure.Source.Position)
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
			noteHold(t, h)
		}
	})
}

func noteHold(t *observe.Trouble, h *hold) { t.Held, t.Aside = h != nil, h != nil && h.aside }

// totals returns those of each input. The mutex is held.
func (m *monitor) totals() map[observe.Input]observe.InputStatus {
	totals := maps.Clone(m.retired)
	for l := range m.lanes {
		totals[l.input()] = tally(totals, l)
	}
	return totals
}

// tally returns the totals of a lane's input, with the lane's own added.
func tally(totals map[observe.Input]observe.InputStatus, l *Lane) observe.InputStatus {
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

func (l *Lane) input() observe.Input {
	return observe.Input{System: l.info.System, Server: l.info.Server, Topic: l.info.Topic, Group: l.info.Group}
}

// Status returns a snapshot of the run.
func (m *monitor) Status() observe.Status {
	s := observe.Status{Name: m.run.Name, Paused: m.run.Pause.Paused(), Stopping: m.stop.Err() != nil, Lanes: m.sample()}
	m.unnameWaiting(s.Lanes)
	s.Tables = m.run.tables.status()
	m.mu.Lock()
	s.Started, s.Restarting = len(m.started) > 0, m.backingOff > 0
	s.Careful, s.Control = m.careful > 0, m.control
	s.Resubscriptions, s.LastError, s.LastReceived = m.failures, m.lastError, m.received
	if s.Restarting || time.Since(m.resumed) < m.healthyFor {
		s.RecentFailures = m.recent
	}
	for _, problem := range m.sources {
		if problem != nil {
			s.Problems = append(s.Problems, problem)
		}
	}
	for _, in := range m.totals() {
		in.Failures = m.failuresOf(in.Input)
		s.Inputs = append(s.Inputs, in)
	}
	total := m.finished()
	s.Recent = observe.Recent{Finished: total.Finished - m.longAgo.Finished, GivenUp: total.GivenUp - m.longAgo.GivenUp}
	for l := range m.lanes {
		if l.sub.Failed() { // and is still draining
			again := l.sub.parent != nil && !l.sub.parent.Failed()
			s.Restarting, s.Stopping = s.Restarting || again, s.Stopping || !again
		}
	}
	for _, t := range m.retries {
		s.Troubles = append(s.Troubles, *t)
	}
	s.Budgets = slices.Collect(maps.Values(m.budgets))
	m.mu.Unlock()

	slices.SortFunc(s.Inputs, func(a, b observe.InputStatus) int { return compareInputs(a.Input, b.Input) })
	slices.SortFunc(s.Lanes, func(a, b observe.LaneStatus) int {
		return cmp.Or(compareInputs(a.Input, b.Input), cmp.Compare(a.Partition, b.Partition))
	})
	slices.SortFunc(s.Troubles, func(a, b observe.Trouble) int { return a.Since.Compare(b.Since) })
	slices.SortFunc(s.Budgets, func(a, b observe.BudgetStatus) int {
		return cmp.Or(cmp.Compare(a.Step, b.Step), cmp.Compare(a.Policy, b.Policy))
	})
	return s
}

func compareInputs(a, b observe.Input) int {
	return cmp.Or(cmp.Compare(a.System, b.System), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group))
}
