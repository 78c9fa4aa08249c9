package main

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamotel"
)

func telemetryCase() benchCase {
	const few = usualCount / 6
	return benchCase{
		name: "telemetry", title: "Relay with metrics or traces", broker: apache, time: 80 * time.Second,
		contenders: []contender{
			usual.by("aloe-metrics", usualCount, aloeWithMetrics),
			usual.by("aloe", usualCount, aloePlain),
			usual.by("aloe-tracing-1%", usualCount, sampling(0.01, aloeWithTracing)),
			usual.by("aloe-tracing", few, sampling(1, aloeWithTracing)),
			usual.by("franz-go-tracing", few, sampling(1, franzGoWithTracing)),
		},
		comparisons: []comparison{
			ratio("Metrics on", againstPlainRelay, rate, "aloe-metrics", "aloe").atLeast(0.95).leading(),
			ratio("Tracing 1% of the records", againstPlainRelay, rate, "aloe-tracing-1%", "aloe").atLeast(0.9),
			ratio("Tracing every record", againstFranzGo+" with the same spans", rate, "aloe-tracing", "franz-go-tracing").atLeast(0.9),
		},
	}
}

func observed(config streamotel.Config) relay {
	return func(ctx context.Context, w work, j job, m *meter) error {
		observer, err := streamotel.New(config)
		if err != nil {
			return err
		}
		return aloe(aloeRelay.plain, stream.WithObserver(observer))(ctx, w, j, m)
	}
}

// aloeWithMetrics has its metrics collected every second.
func aloeWithMetrics(ctx context.Context, w work, j job, m *meter) error {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	go func() {
		for range time.Tick(time.Second) {
			_ = reader.Collect(ctx, new(metricdata.ResourceMetrics))
		}
	}()
	return observed(streamotel.Config{MeterProvider: provider})(ctx, w, j, m)
}

// sampling records that share of the traces, and batches their spans for an exporter that discards them.
func sampling(share float64, traced func(trace.TracerProvider) relay) relay {
	return func(ctx context.Context, w work, j job, m *meter) error {
		return traced(sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter()),
			sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(share)))))(ctx, w, j, m)
	}
}

func aloeWithTracing(provider trace.TracerProvider) relay {
	return observed(streamotel.Config{TracerProvider: provider})
}

// franzGoWithTracing makes the spans and the header that Aloe makes, and works out only once what all records share.
func franzGoWithTracing(provider trace.TracerProvider) relay {
	return func(ctx context.Context, _ work, j job, m *meter) error {
		tracer, propagator := provider.Tracer("relay"), propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
		operation := func(name, topic string, kind trace.SpanKind, more ...attribute.KeyValue) []trace.SpanStartOption {
			return []trace.SpanStartOption{trace.WithSpanKind(kind), trace.WithAttributes(append(more,
				semconv.MessagingSystemKafka, semconv.ServerAddress(j.Broker), semconv.MessagingDestinationName(topic),
				semconv.MessagingOperationName(name), semconv.MessagingOperationTypeKey.String(name))...)}
		}
		processName, sendName := "process "+j.In, "send "+j.Out
		processing := operation("process", j.In, trace.SpanKindConsumer, semconv.MessagingConsumerGroupName(j.ID))
		sending := operation("send", j.Out, trace.SpanKindProducer, attribute.String("aloe.step", "send"))
		outcome := []attribute.KeyValue{attribute.String("aloe.outcome", "processed")}
		return franzLoop(ctx, j, m, func(r *kgo.Record, confirm promise) (promise, error) {
			ctx, process := tracer.Start(propagator.Extract(ctx, recordCarrier{r}), processName, processing[0], processing[1],
				trace.WithAttributes(semconv.MessagingDestinationPartitionID(strconv.Itoa(int(r.Partition))), semconv.MessagingKafkaOffsetKey.Int64(r.Offset)))
			ctx, send := tracer.Start(ctx, sendName, sending...)
			propagator.Inject(ctx, recordCarrier{r})
			return func(r *kgo.Record, err error) {
				for _, span := range [...]trace.Span{send, process} {
					span.SetAttributes(outcome...)
					span.End()
				}
				confirm(r, err)
			}, nil
		})
	}
}

// recordCarrier lets a propagator read and write a record's headers.
type recordCarrier struct{ *kgo.Record }

func (c recordCarrier) Get(key string) string {
	if i := slices.IndexFunc(c.Headers, func(h kgo.RecordHeader) bool { return h.Key == key }); i >= 0 {
		return string(c.Headers[i].Value)
	}
	return ""
}

func (c recordCarrier) Set(key, value string) {
	c.Headers = append(slices.DeleteFunc(c.Headers, func(h kgo.RecordHeader) bool { return h.Key == key }), kgo.RecordHeader{Key: key, Value: []byte(value)})
}

func (c recordCarrier) Keys() (keys []string) {
	for _, h := range c.Headers {
		keys = append(keys, h.Key)
	}
	return keys
}
