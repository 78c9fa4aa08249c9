package streamotel

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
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
	starts     spanStarts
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
		var written newHeaders
		t.propagator.Inject(ctx, &written)
		return written.headers
	}
	return t
}

func (*tracing) Watch(func() observe.Status) (stop func()) { return func() {} }

func (t *tracing) Begin(ctx context.Context, op observe.Operation) (context.Context, reporter) {
	key := spanKey{
		kind: op.Kind, tombstone: op.Tombstone, partition: -1,
		stream: op.Stream, step: op.Step, system: op.System, server: op.Server, topic: op.Topic, group: op.Group,
	}
	var span trace.Span
	if op.Kind == observe.OperationProcess {
		ctx, span = t.startProcess(ctx, &key, &op)
	} else {
		ctx, span = t.start(ctx, &key)
	}
	if !span.IsRecording() {
		span.End()
		return ctx, nil
	}
	return ctx, func(outcome alo.Outcome, err error) { record(span, outcome, err) }
}

func (t *tracing) start(ctx context.Context, key *spanKey, more ...trace.SpanStartOption) (context.Context, trace.Span) {
	start := t.starts.of(key)
	return t.tracer.Start(ctx, start.name, append(slices.Clip(start.options), more...)...) //nolint:spancheck // Begin or its report ends it
}

// startProcess starts a span under the one in the message's headers, if there is one.
func (t *tracing) startProcess(ctx context.Context, key *spanKey, op *observe.Operation) (context.Context, trace.Span) {
	if trace.SpanContextFromContext(ctx).HasTraceID() {
		// A span around the whole Run must not gather every message into one endless trace.
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	}
	ctx = alo.WithPropagator(ctx, t.inject)
	m, ok := op.Message()
	if !ok {
		return t.start(ctx, key)
	}
	key.topic, key.partition, key.tombstone = m.Topic, m.Partition, m.Value == nil
	ctx = t.propagator.Extract(ctx, headers(m.Headers))
	var links []trace.SpanStartOption
	if sender := trace.SpanContextFromContext(ctx); sender.IsValid() {
		links = []trace.SpanStartOption{trace.WithLinks(trace.Link{SpanContext: sender})}
	}
	ctx, span := t.start(ctx, key, links...)
	if span.IsRecording() && m.System == "kafka" {
		span.SetAttributes(semconv.MessagingKafkaOffsetKey.Int64(m.Offset))
	}
	return ctx, span
}

// outcomeAttributes has the arguments for each outcome, which would otherwise be allocated for every span.
var outcomeAttributes = func() (all [alo.Retried][]attribute.KeyValue) {
	for outcome := range alo.Retried {
		all[outcome] = []attribute.KeyValue{outcomeKey.String(outcomeName(outcome))}
	}
	return all
}()

func record(span trace.Span, outcome alo.Outcome, err error) {
	if outcome == alo.Retried {
		span.AddEvent("retry", trace.WithAttributes(semconv.ExceptionType(errorType(err)), semconv.ExceptionMessage(text(err))))
		return
	}
	span.SetAttributes(outcomeAttributes[outcome]...)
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
