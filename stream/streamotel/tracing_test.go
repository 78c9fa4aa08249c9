package streamotel_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamotel"
	"github.com/aloestream/aloe/stream/streamtest"
)

func withHeaders(value string, pairs ...string) *streamtest.Source[string] {
	m := streamtest.Message[string]{Value: value}
	for i := 0; i < len(pairs); i += 2 {
		m.Headers = append(m.Headers, alo.Header{Key: pairs[i], Value: []byte(pairs[i+1])})
	}
	source := streamtest.NewSource[string]()
	source.AddMessages(m)
	return source
}

func TestATracePassesThroughTheStepsToTheDeadLetter(t *testing.T) {
	tm := newTelemetry(t)
	dlq := streamtest.NewEndpoint("dlq")
	var inStep trace.SpanContext
	require.NoError(t, withHeaders("bad", "Traceparent", traceparent, "baggage", "tenant=7").Stream().Consume(func(ctx context.Context, v string) error {
		inStep = trace.SpanContextFromContext(ctx)
		assert.Equal(t, "7", baggage.FromContext(ctx).Member("tenant").Value())
		return refuseBad(ctx, v)
	}).OnError(delegate.Retry(2), delegate.MoveTo(dlq)).Run(t.Context(), tm.options...))

	process, move := tm.ended("process source")[0], tm.ended("move dlq")[0]
	assert.Equal(t, inStep, process.SpanContext())
	assert.Equal(t, trace.SpanKindConsumer, process.SpanKind())
	assert.Equal(t, "00f067aa0ba902b7", process.Parent().SpanID().String())
	assert.Len(t, process.Links(), 1)
	assert.Len(t, process.Events(), 2)
	assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: "bad \uFFFD value"}, process.Status())
	assert.Subset(t, describe(process.Attributes()), []string{"aloe.outcome=moved", "aloe.stream=orders", "messaging.destination.partition.id=0"})
	assert.Equal(t, process.SpanContext(), move.Parent())
	assert.Equal(t, trace.SpanKindProducer, move.SpanKind())
	header, _ := dlq.Sent()[0].Header("traceparent")
	assert.Equal(t, "move dlq", tm.spanOf(string(header)))
}

func TestAMessageWithoutATraceStartsItsOwn(t *testing.T) {
	tm := newTelemetry(t)
	ctx, around := sdktrace.NewTracerProvider().Tracer("").Start(t.Context(), "main")
	defer around.End()
	require.NoError(t, withHeaders("good", "traceparent", "junk\xff").Stream().Run(ctx, tm.options...))
	assert.False(t, tm.ended("process")[0].Parent().IsValid())
}

func TestAnUnsampledTraceIsStillPassedOn(t *testing.T) {
	tm := newTelemetry(t)
	dlq := streamtest.NewEndpoint("dlq")
	require.NoError(t, withHeaders("bad", "traceparent", "00-"+traceID+"-00f067aa0ba902b7-00").Stream().Consume(refuseBad).
		OnError(delegate.MoveTo(dlq)).Run(t.Context(), tm.options...))
	header, _ := dlq.Sent()[0].Header("traceparent")
	assert.Regexp(t, "^00-"+traceID+"-.*-00$", string(header))
	assert.Empty(t, tm.spans.Started())
}

func TestTraceStateAndBaggageArePassedOn(t *testing.T) {
	tm := newTelemetry(t)
	state := "vendor=" + strings.Repeat("x", 100)
	require.NoError(t, withHeaders("good", "traceparent", traceparent, "tracestate", state).Stream().
		Consume(func(ctx context.Context, _ string) error {
			tenant, _ := baggage.Parse("tenant=7")
			passed := alo.Message{Headers: alo.Propagated(baggage.ContextWithBaggage(ctx, tenant))}
			require.Len(t, passed.Headers, 3)
			for key, want := range map[string]string{"tracestate": state, "traceparent": traceID, "baggage": "tenant=7"} {
				got, _ := passed.Header(key)
				assert.Contains(t, string(got), want)
			}
			return nil
		}).Run(t.Context(), tm.options...))
}

func TestEachOfManyDestinationsHasItsOwnAttributes(t *testing.T) {
	tm := newTelemetry(t, func(c *streamotel.Config) { c.MeterProvider = nil })
	const topics = 1100 // more than the observer remembers
	operation := func(i int) observe.Operation {
		return observe.Operation{Kind: observe.OperationSend, System: "kafka", Topic: strconv.Itoa(i / 2), Tombstone: i%2 == 1}
	}
	for i := range 2 * topics {
		_, report := tm.observer.Begin(t.Context(), operation(i))
		report(alo.Processed, nil)
	}
	for i, span := range tm.spans.Ended() {
		op, attributes := operation(i), describe(span.Attributes())
		require.Equal(t, "send "+op.Topic, span.Name())
		require.Contains(t, attributes, "messaging.destination.name="+op.Topic)
		require.Equal(t, op.Tombstone, slices.Contains(attributes, "messaging.kafka.message.tombstone=true"))
	}
}

func TestOpenSpansEndWhicheverOthersHaveEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := newTelemetry(t)
		stop := tm.start(func(ctx context.Context, opts ...stream.RunOption) error {
			var held []alo.Alo[int]
			return streamtest.NewOpenSource(0, 1, 2, 3, 4, 5).Stream().Subscribe(ctx, func(a alo.Alo[int]) {
				if held = append(held, a); a.Value() == 4 {
					held[2].Ack()
					held[4].Ack()
					held[0].Ack()
				}
			}, opts...)
		})
		synctest.Wait()
		require.Len(t, tm.ended("process"), 3)
		require.ErrorIs(t, stop(), stream.ErrGraceExpired)
		assert.Len(t, tm.ended("process"), 6)
	})
}

func TestWithoutATracerNoHeaderIsAdded(t *testing.T) {
	tm := newTelemetry(t, metricsOnly)
	require.NoError(t, withHeaders("good", "traceparent", traceparent).Stream().Consume(func(ctx context.Context, _ string) error {
		assert.Empty(t, alo.Propagated(ctx))
		return nil
	}).Run(t.Context(), tm.options...))
}

func TestSpansEndThoughTheirStepsDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := newTelemetry(t, func(c *streamotel.Config) { c.MeterProvider = nil })
		release := make(chan struct{})
		defer close(release)
		stop := tm.start(stream.ConsumeBatches(streamtest.NewOpenSource(1, 2, 3).Stream(), 3, time.Second,
			func(context.Context, []int) error { <-release; return nil }).Run)
		synctest.Wait()
		require.ErrorIs(t, stop(), stream.ErrGraceExpired)
		require.Len(t, tm.ended("process"), 3)
		assert.Contains(t, describe(tm.ended("process")[0].Attributes()), "aloe.outcome=abandoned")
	})
}

type panickingEndpoint struct{ *streamtest.Endpoint }

func (panickingEndpoint) Send(context.Context, alo.Message, func(error)) { panic("broken") }

func TestTheSpanOfAMoveEndsThoughItsEndpointPanics(t *testing.T) {
	tm := newTelemetry(t)
	require.Error(t, streamtest.NewSource("bad").Stream().Consume(refuseBad).
		OnError(delegate.MoveTo(panickingEndpoint{streamtest.NewEndpoint("dlq")})).Run(t.Context(), tm.options...))
	assert.Len(t, tm.ended("move"), 1)
}

type silentSender struct{ instant }

func (silentSender) Send(context.Context, int, broker.Promise[int]) {}

func TestTheSpanOfASendEndsThoughItIsNeverAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := newTelemetry(t)
		stop := tm.start(stream.Send(streamtest.NewOpenSource(1).Stream(), silentSender{}, func(i int) (int, error) { return i, nil }).Run)
		synctest.Wait()
		require.ErrorIs(t, stop(), stream.ErrGraceExpired)
		assert.Equal(t, codes.Error, tm.ended("send")[0].Status().Code)
	})
}
