// Package streamotel reports the metrics and traces of streams to OpenTelemetry. It follows
// version 1.44.0 of the semantic conventions for messaging.
//
// Counters and gauges are exact, and are read from the streams when metrics are collected.
// Durations are exact at low rates and sampled at high ones. No key or offset is a metric
// label, and no MQTT topic.
package streamotel

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

const (
	modulePath = "github.com/aloestream/aloe"
	scopeName  = modulePath + "/stream/streamotel"
)

// Config says what to report. It needs at least one provider. For the global ones, pass
// otel.GetMeterProvider() and otel.GetTracerProvider().
type Config struct {
	// MeterProvider turns metrics on.
	MeterProvider metric.MeterProvider
	// TracerProvider turns tracing on. Without it, headers are neither read nor added.
	TracerProvider trace.TracerProvider
	// Propagator reads and writes the trace's headers. The default is W3C Trace Context and Baggage.
	Propagator propagation.TextMapPropagator
	// Supervisor, if set, adds the state of each of its definitions to the metrics.
	Supervisor *stream.Supervisor
}

// New returns an observer for [stream.WithObserver]. Make one and give it to every stream:
// its counters add up their runs, so that none goes back when a stream is started again.
func New(config Config) (observe.Observer, error) {
	if config.MeterProvider == nil && config.TracerProvider == nil {
		return nil, fmt.Errorf("%w: streamotel needs a MeterProvider, a TracerProvider or both", stream.ErrConfig)
	}
	if config.MeterProvider == nil {
		return newTracing(config), nil
	}
	m, err := newMetrics(config)
	switch {
	case err != nil:
		return nil, fmt.Errorf("creating the instruments: %w", err)
	case config.TracerProvider == nil:
		return m, nil
	}
	return both{m, newTracing(config)}, nil
}

type reporter = func(alo.Outcome, error)

// both measures an operation within its span, so that a duration can have it as an exemplar.
type both struct {
	metrics *metrics
	tracing *tracing
}

func (b both) Watch(status func() observe.Status) (stop func()) { return b.metrics.Watch(status) }

func (b both) Begin(ctx context.Context, op observe.Operation) (context.Context, reporter) {
	ctx, traced := b.tracing.Begin(ctx, op)
	ctx, measured := b.metrics.Begin(ctx, op)
	switch {
	case measured == nil:
		return ctx, traced
	case traced == nil:
		return ctx, measured
	}
	return ctx, func(outcome alo.Outcome, err error) {
		measured(outcome, err)
		traced(outcome, err)
	}
}

// Our own attributes.
const (
	streamKey  = attribute.Key("aloe.stream")
	stepKey    = attribute.Key("aloe.step")
	outcomeKey = attribute.Key("aloe.outcome")
	faultKey   = attribute.Key("aloe.fault")
	policyKey  = attribute.Key("aloe.policy")
	stateKey   = attribute.Key("aloe.state")
)

// operationName is also the first word of a span's name.
func operationName(kind observe.OperationKind) string {
	switch kind {
	case observe.OperationSend:
		return "send"
	case observe.OperationMove:
		return "move"
	default:
		return "process"
	}
}

// outcomeName uses the words of [observe.InputStatus].
func outcomeName(o alo.Outcome) string {
	switch o {
	case alo.Dropped:
		o = alo.Processed
	case alo.Nacked:
		o = alo.Failed
	}
	return o.String()
}

// boundedTopic returns the topic if it is fit for a label or a span's name. An MQTT topic
// usually has a device's id in it.
func boundedTopic(system, topic string) string {
	if system == "mqtt" {
		return ""
	}
	return topic
}

// labels are the attributes of a metric or a span. The empty ones are left out.
type labels struct {
	stream, system, server, topic, group, partition string
	operation, step, policy                         string
	outcome, fault, errorType, state                string
}

func (l labels) attributes() []attribute.KeyValue {
	kind := l.operation
	if kind == "move" {
		kind = "send"
	}
	attrs := make([]attribute.KeyValue, 0, 10)
	for _, attr := range [...]attribute.KeyValue{
		streamKey.String(l.stream),
		semconv.MessagingSystemKey.String(l.system),
		semconv.ServerAddress(l.server),
		semconv.MessagingDestinationName(l.topic),
		semconv.MessagingConsumerGroupName(l.group),
		semconv.MessagingDestinationPartitionID(l.partition),
		semconv.MessagingOperationName(l.operation),
		semconv.MessagingOperationTypeKey.String(kind),
		stepKey.String(l.step),
		policyKey.String(l.policy),
		outcomeKey.String(l.outcome),
		faultKey.String(l.fault),
		semconv.ErrorTypeKey.String(l.errorType),
		stateKey.String(l.state),
	} {
		if value := attr.Value.AsString(); value != "" {
			attrs = append(attrs, attr.Key.String(valid(value)))
		}
	}
	return attrs
}

func (l labels) option() metric.MeasurementOption { return metric.WithAttributes(l.attributes()...) }
