package streamotel

import (
	"context"
	"errors"
	"maps"
	"sync"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/semconv/v1.44.0/messagingconv"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

// instrument is a counter or a gauge that is read when metrics are collected.
type instrument struct {
	name, unit, description string
	counter                 bool
}

func standard(conventional interface {
	Name() string
	Unit() string
	Description() string
},
) *instrument {
	return &instrument{conventional.Name(), conventional.Unit(), conventional.Description(), true}
}

var (
	consumed        = standard(messagingconv.ClientConsumedMessages{})
	sent            = standard(messagingconv.ClientSentMessages{})
	outcomes        = &instrument{"aloe.outcomes", "{message}", "What became of the consumed messages. Retried counts attempts.", true}
	resubscriptions = &instrument{"aloe.resubscriptions", "{subscription}", "Subscriptions that failed and were to be made again.", true}
	overBudget      = &instrument{"aloe.over_budget", "{failure}", "Failures for which a policy was passed over, its budget being spent.", true}
	inFlight        = &instrument{"aloe.in_flight", "{message}", "Messages that have entered the stream and are not finished.", false}
	lag             = &instrument{"aloe.lag", "{message}", "Messages at the broker from the oldest unfinished one on.", false}
	oldestAge       = &instrument{"aloe.oldest.age", "s", "How long the oldest unfinished message has been the oldest.", false}
	retrying        = &instrument{"aloe.retrying", "{element}", "Elements that are being retried in place.", false}
	held            = &instrument{"aloe.held", "{element}", "Elements that wait in a hold.", false}
	holdAge         = &instrument{"aloe.hold.age", "s", "How long the oldest held element has been in trouble.", false}
	problems        = &instrument{"aloe.source.problems", "{source}", "Sources that cannot work at present, as with a lost broker.", false}
	state           = &instrument{"aloe.definition.state", "{state}", "1 for the state that a definition is in, and 0 for the others.", false}

	instruments = []*instrument{
		consumed, sent, outcomes, resubscriptions, overBudget, inFlight, lag, oldestAge, retrying, held, holdAge, problems, state,
	}
)

// The conventions' bounds, and more at both ends: most steps take less than their first, and
// a retried element takes longer than their last.
var durationBounds = metric.WithExplicitBucketBoundaries(
	0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60)

type metrics struct {
	operations  operations
	supervisor  *stream.Supervisor
	observables map[*instrument]metric.Int64Observable

	mu       sync.Mutex
	runs     map[*func() observe.Status]struct{}
	ended    readings // the final counts of the runs that are over
	reported readings // the counts last reported
}

func newMetrics(config Config) (*metrics, error) {
	meter := config.MeterProvider.Meter(scopeName, metric.WithSchemaURL(semconv.SchemaURL))
	m := &metrics{
		supervisor: config.Supervisor, observables: map[*instrument]metric.Int64Observable{},
		runs: map[*func() observe.Status]struct{}{}, ended: readings{}, reported: readings{},
	}
	processing, processErr := messagingconv.NewProcessDuration(meter, durationBounds)
	sending, sendErr := messagingconv.NewClientOperationDuration(meter, durationBounds)
	m.operations.processing, m.operations.sending, m.operations.all = processing.Inst(), sending.Inst(), map[seriesKey]*series{}

	errs := []error{processErr, sendErr}
	var all []metric.Observable
	for _, in := range instruments {
		var err error
		if unit, about := metric.WithUnit(in.unit), metric.WithDescription(in.description); in.counter {
			m.observables[in], err = meter.Int64ObservableCounter(in.name, unit, about)
		} else {
			m.observables[in], err = meter.Int64ObservableGauge(in.name, unit, about)
		}
		all, errs = append(all, m.observables[in]), append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	_, err := meter.RegisterCallback(m.collect, all...)
	return m, err
}

var _ observe.BindingObserver = (*metrics)(nil)

func (m *metrics) Begin(ctx context.Context, op observe.Operation) (context.Context, reporter) {
	return ctx, m.operations.of(op).begin(ctx)
}

func (m *metrics) Bind(op observe.Operation) func() reporter {
	s := m.operations.of(op)
	return func() reporter { return s.begin(context.Background()) }
}

func (m *metrics) Watch(status func() observe.Status) (stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.runs[&status] = struct{}{}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.runs, &status)
		m.ended.addCounts(status())
	}
}

func (m *metrics) collect(_ context.Context, o metric.Observer) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := maps.Clone(m.ended)
	for status := range m.runs {
		s := (*status)()
		r.addCounts(s)
		r.addGauges(s)
	}
	for _, s := range m.operations.list() {
		s.collect(r)
	}
	if m.supervisor != nil {
		r.addStates(m.supervisor.Status())
	}
	for at, value := range r {
		if at.counter {
			// A message that a closing lane turns away is counted for an instant.
			value = max(value, m.reported[at])
			m.reported[at] = value
		}
		o.ObserveInt64(m.observables[at.instrument], value, at.option())
	}
	return nil
}
