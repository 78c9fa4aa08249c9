package streamotel

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/observe"
)

const maxErrorText = 1024 // bytes

type tracing struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	inject     func(context.Context) []alo.Header
}

func newTracing(config Config) *tracing {
	t := &tracing{
		tracer:     config.TracerProvider.Tracer(scopeName, trace.WithSchemaURL(semconv.SchemaURL)),
		propagator: config.Propagator,
	}
	if t.propagator == nil {
		t.propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	t.inject = func(ctx context.Context) []alo.Header {
		var c carrier
		t.propagator.Inject(ctx, &c)
		return c.Headers
	}
	return t
}

func (*tracing) Watch(func() observe.Status) (stop func()) { return func() {} }

func (t *tracing) Begin(ctx context.Context, op observe.Operation) (context.Context, reporter) {
	l := labels{stream: op.Stream, system: op.System, server: op.Server, topic: op.Topic, group: op.Group, operation: operationName(op.Kind), step: op.Step}
	options := []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindProducer)}
	if op.Kind == observe.OperationProcess {
		options[0] = trace.WithSpanKind(trace.SpanKindConsumer)
		// A span around the whole Run must not gather every message into one endless trace.
		ctx = alo.WithPropagator(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), t.inject)
		if m, ok := op.Message(); ok {
			ctx, l.topic = t.propagator.Extract(ctx, &carrier{m}), m.Topic
			if sender := trace.SpanContextFromContext(ctx); sender.IsValid() {
				options = append(options, trace.WithLinks(trace.Link{SpanContext: sender}))
			}
			if m.Partition >= 0 {
				l.partition = strconv.Itoa(int(m.Partition))
			}
			if m.System == "kafka" {
				options = append(options, trace.WithAttributes(semconv.MessagingKafkaOffsetKey.Int64(m.Offset)))
			}
			op.Tombstone = m.Value == nil
		}
	}
	if op.Tombstone && op.System == "kafka" {
		options = append(options, trace.WithAttributes(semconv.MessagingKafkaMessageTombstone(true)))
	}
	name := l.operation
	if topic := boundedTopic(l.system, l.topic); topic != "" {
		name += " " + valid(topic)
	}
	ctx, span := t.tracer.Start(ctx, name, append(options, trace.WithAttributes(l.attributes()...))...)
	if !span.IsRecording() {
		span.End()
		return ctx, nil
	}
	return ctx, func(outcome alo.Outcome, err error) { record(span, outcome, err) }
}

func record(span trace.Span, outcome alo.Outcome, err error) {
	if outcome == alo.Retried {
		span.AddEvent("retry", trace.WithAttributes(semconv.ExceptionType(errorType(err)), semconv.ExceptionMessage(text(err))))
		return
	}
	span.SetAttributes(outcomeKey.String(outcomeName(outcome)))
	if err != nil {
		span.SetAttributes(semconv.ErrorTypeKey.String(errorType(err)))
		span.SetStatus(codes.Error, text(err))
	}
	span.End()
}

func text(err error) string {
	s := fmt.Sprint(err)
	return valid(s[:min(len(s), maxErrorText)])
}

// valid returns s as UTF-8. An exporter refuses a whole batch for one string that is not.
func valid(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// carrier lets a propagator read and write a message's headers.
type carrier struct{ alo.Message }

func (c *carrier) Get(key string) string {
	for _, h := range slices.Backward(c.Headers) {
		if strings.EqualFold(h.Key, key) { // gateways from HTTP write Traceparent
			return string(h.Value)
		}
	}
	return ""
}

func (c *carrier) Set(key, value string) {
	c.Message = c.WithHeaders(alo.Header{Key: key, Value: []byte(value)})
}

func (c *carrier) Keys() []string {
	keys := make([]string, len(c.Headers))
	for i, h := range c.Headers {
		keys[i] = h.Key
	}
	return keys
}
