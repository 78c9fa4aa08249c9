package streamotel_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamotel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	traceID     = "4bf92f3577b34da6a3ce929d0e0e4736"
	traceparent = "00-" + traceID + "-00f067aa0ba902b7-01"
)

type badError struct{}

func (badError) Error() string { return "bad \xff value" }

var (
	errDown = errors.New("down")
	quiet   = stream.WithLogger(slog.New(slog.DiscardHandler))
)

func refuseBad(_ context.Context, v string) error {
	if v == "bad" {
		return badError{}
	}
	return nil
}

func same(v string) (string, error) { return v, nil }

// telemetry is an observer whose output is read back through the SDK.
type telemetry struct {
	t        *testing.T
	observer observe.Observer
	options  []stream.RunOption
	reader   *sdkmetric.ManualReader
	spans    *tracetest.SpanRecorder
}

func newTelemetry(t *testing.T, adjust ...func(*streamotel.Config)) *telemetry {
	tm := &telemetry{t: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	config := streamotel.Config{
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(tm.reader)),
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(tm.spans)),
	}
	for _, f := range adjust {
		f(&config)
	}
	var err error
	tm.observer, err = streamotel.New(config)
	require.NoError(t, err)
	tm.options = []stream.RunOption{quiet, stream.WithName("orders"), stream.WithObserver(tm.observer)}
	t.Cleanup(func() { assert.Len(t, tm.spans.Ended(), len(tm.spans.Started()), "every span ends") })
	return tm
}

func metricsOnly(c *streamotel.Config) { c.TracerProvider = nil }

// start runs in the background, until the test ends or stop is called.
func (tm *telemetry) start(run func(context.Context, ...stream.RunOption) error) (stop func() error) {
	ctx, cancel := context.WithCancel(tm.t.Context())
	done := make(chan error, 1)
	go func() { done <- run(ctx, tm.options...) }()
	stop = sync.OnceValue(func() error { cancel(); return <-done })
	tm.t.Cleanup(func() { _ = stop() })
	return stop
}

// point is a value of a counter or a gauge, or the count of a histogram.
type point struct {
	labels []string
	value  int64
}

func (tm *telemetry) collect() map[string][]point {
	var collected metricdata.ResourceMetrics
	require.NoError(tm.t, tm.reader.Collect(context.Background(), &collected))
	points := map[string][]point{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			var plain []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				plain = data.DataPoints
			case metricdata.Gauge[int64]:
				plain = data.DataPoints
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					plain = append(plain, metricdata.DataPoint[int64]{Attributes: p.Attributes, Value: int64(p.Count)})
				}
			}
			for _, p := range plain {
				points[m.Name] = append(points[m.Name], point{describe(p.Attributes.ToSlice()), p.Value})
			}
		}
	}
	return points
}

// sum adds up the points of a metric that have all the labels, each given as key=value.
func (tm *telemetry) sum(name string, labels ...string) (sum int64) {
	tm.t.Helper()
	points := slices.DeleteFunc(tm.collect()[name], func(p point) bool {
		return slices.ContainsFunc(labels, func(l string) bool { return !slices.Contains(p.labels, l) })
	})
	assert.NotEmpty(tm.t, points, "%s has no point with %v", name, labels)
	for _, p := range points {
		sum += p.value
	}
	return sum
}

func describe(attrs []attribute.KeyValue) (labels []string) {
	for _, a := range attrs {
		labels = append(labels, string(a.Key)+"="+a.Value.String())
	}
	return labels
}

func (tm *telemetry) ended(prefix string) []sdktrace.ReadOnlySpan {
	return slices.DeleteFunc(tm.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return !strings.HasPrefix(s.Name(), prefix) })
}

// spanOf returns the name of the span that a traceparent header points to, in the test's trace.
func (tm *telemetry) spanOf(header string) string {
	for _, s := range tm.spans.Ended() {
		if header == "00-"+traceID+"-"+s.SpanContext().SpanID().String()+"-01" {
			return s.Name()
		}
	}
	return "no span for " + header
}
