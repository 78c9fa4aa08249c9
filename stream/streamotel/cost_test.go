package streamotel_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/streamotel"
)

// instant is a sender that confirms at once.
type instant struct{}

func (instant) Check(context.Context) error                     { return nil }
func (instant) SendAlone(_ context.Context, m int) (int, error) { return m, nil }

func (instant) Send(ctx context.Context, m int, promise broker.Promise[int]) {
	promise.Resolve(m+len(alo.Propagated(ctx)), nil)
}

func (instant) Address(int) broker.Address {
	return broker.Address{System: "kafka", Server: "broker", Topic: "out"}
}

// record is a message of a source that stands in for one partition.
type record struct {
	broker.Delivery
	offset int64
}

var recordValue = []byte("value")

func (*record) Settled(alo.Outcome, error) {}

func (r *record) Message() (alo.Message, bool) {
	return alo.Message{Position: alo.Position{System: "kafka", Topic: "in", Partition: 3, Offset: r.offset}, Value: recordValue}, true
}

// relay sends n records on, with no broker.
func relay(tb testing.TB, n int, opts ...stream.RunOption) {
	source := func(ctx context.Context, out *broker.Outlet[int]) error {
		if err := out.Start(ctx, delegate.Subscription{}); err != nil {
			return err
		}
		partition := out.Open(lane.Info{System: "kafka", Server: "broker", Topic: "in", Group: "group", Partition: 3})
		out.Go(func() {
			var slab []record
			for i := range n {
				if len(slab) == 0 {
					slab = make([]record, 512)
				}
				slab[0].offset = int64(i)
				partition.Push(i, &slab[0].Delivery, &slab[0])
				slab = slab[1:]
			}
		})
		out.Drain()
		return nil
	}
	records := stream.FromSource(func() broker.Source[int] { return source })
	require.NoError(tb, stream.Send(records, instant{}, func(i int) (int, error) { return i, nil }).Run(tb.Context(), opts...))
}

func observed(tb testing.TB, config streamotel.Config) func(n int) {
	observer, err := streamotel.New(config)
	require.NoError(tb, err)
	return func(n int) { relay(tb, n, stream.WithName("relay"), stream.WithObserver(observer)) }
}

func metered() *sdkmetric.MeterProvider {
	return sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
}

// sampling returns a provider that samples a share of the traces, and discards their spans.
func sampling(tb testing.TB, share float64) *sdktrace.TracerProvider {
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(share))), sdktrace.WithBatcher(tracetest.NewNoopExporter()))
	tb.Cleanup(func() { assert.NoError(tb, provider.Shutdown(context.Background())) })
	return provider
}

// tracedByHand makes the spans and the headers of relay with no stream, and with all that is constant built once.
func tracedByHand(provider trace.TracerProvider) func(n int) {
	tracer := provider.Tracer("by hand")
	propagator := propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	options := func(kind trace.SpanKind, operation, topic string, more ...attribute.KeyValue) []trace.SpanStartOption {
		return []trace.SpanStartOption{trace.WithSpanKind(kind), trace.WithAttributes(append(more,
			attribute.String("aloe.stream", "relay"), semconv.MessagingSystemKafka, semconv.ServerAddress("broker"),
			semconv.MessagingDestinationName(topic), semconv.MessagingOperationName(operation), semconv.MessagingOperationTypeKey.String(operation))...)}
	}
	processing := options(trace.SpanKindConsumer, "process", "in", semconv.MessagingConsumerGroupName("group"), semconv.MessagingDestinationPartitionID("3"))
	sending := options(trace.SpanKindProducer, "send", "out", attribute.String("aloe.step", "Send"))
	processed := []attribute.KeyValue{attribute.String("aloe.outcome", "processed")}
	return func(n int) {
		in, out := propagation.MapCarrier{}, propagation.MapCarrier{}
		for i := range n {
			ctx, process := tracer.Start(propagator.Extract(context.Background(), in), "process in", processing...)
			if process.IsRecording() {
				process.SetAttributes(semconv.MessagingKafkaOffset(i))
			}
			ctx, send := tracer.Start(ctx, "send out", sending...)
			propagator.Inject(ctx, out)
			for _, span := range [...]trace.Span{send, process} {
				span.SetAttributes(processed...)
				span.End()
			}
		}
	}
}

// BenchmarkElement shows what telemetry adds to an element that is sent on, with no broker.
func BenchmarkElement(b *testing.B) {
	for _, c := range []struct {
		name string
		run  func(n int)
	}{
		{"plain", func(n int) { relay(b, n) }},
		{"metrics", observed(b, streamotel.Config{MeterProvider: metered()})},
		{"1% traced", observed(b, streamotel.Config{TracerProvider: sampling(b, 0.01)})},
		{"1% traced with metrics", observed(b, streamotel.Config{TracerProvider: sampling(b, 0.01), MeterProvider: metered()})},
		{"1% traced by hand", tracedByHand(sampling(b, 0.01))},
		{"all traced", observed(b, streamotel.Config{TracerProvider: sampling(b, 1)})},
		{"all traced by hand", tracedByHand(sampling(b, 1))},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			c.run(b.N)
		})
	}
}

func TestAllocationsOfAnElement(t *testing.T) {
	allocations := func(run func(n int)) float64 {
		const few, many = 500, 1500
		total := func(n int) float64 { return testing.AllocsPerRun(1, func() { run(n) }) }
		return (total(many) - total(few)) / (many - few)
	}
	beyondTheSDK := func(share float64) float64 {
		provider := sampling(t, share)
		return allocations(observed(t, streamotel.Config{TracerProvider: provider})) - allocations(tracedByHand(provider))
	}
	assert.Less(t, beyondTheSDK(0), 3.5, "unsampled")
	assert.Less(t, beyondTheSDK(1), 7.5, "sampled")

	measured := observed(t, streamotel.Config{MeterProvider: metered()})
	measured(20_000) // until few operations are timed
	assert.Less(t, allocations(measured), 0.5, "metrics")
}
