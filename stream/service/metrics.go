package service

import (
	"fmt"
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamotel"
)

// newMetrics returns an observer, and the handler that serves its metrics to Prometheus. The handler
// adds the default registry, which has the Go runtime's metrics and usually the program's own.
func newMetrics(supervisor *stream.Supervisor, errorLog *log.Logger) (observe.Observer, http.Handler, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, nil, fmt.Errorf("creating the Prometheus exporter: %w", err)
	}
	observer, err := streamotel.New(streamotel.Config{
		// Beyond its default limit, the SDK would merge the series of a service with many partitions.
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter), sdkmetric.WithCardinalityLimit(0)),
		Supervisor:    supervisor,
	})
	options := promhttp.HandlerOpts{ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError}
	return observer, promhttp.HandlerFor(prometheus.Gatherers{registry, prometheus.DefaultGatherer}, options), err
}
