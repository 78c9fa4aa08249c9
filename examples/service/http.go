package main

import (
	"crypto/subtle"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamhttp"
	"github.com/aloestream/aloe/stream/streamotel"
)

// newMetrics returns an observer, and the handler that serves its metrics to Prometheus.
func newMetrics(supervisor *stream.Supervisor) (observe.Observer, http.Handler, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, nil, err
	}
	observer, err := streamotel.New(streamotel.Config{
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)),
		Supervisor:    supervisor,
	})
	return observer, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), err
}

func newMux(supervisor *stream.Supervisor, metrics http.Handler, token string) (*http.ServeMux, error) {
	control, err := streamhttp.Control(supervisor, func(r *http.Request, _, _ string) bool {
		return token != "" && subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) == 1
	})
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/healthz", streamhttp.Health(supervisor, streamhttp.Limits{}))
	mux.Handle("/streams", streamhttp.Streams(supervisor))
	mux.Handle("/streams/", control)
	mux.Handle("/metrics", metrics)
	return mux, nil
}
