package streamotel_test

import (
	"context"
	"fmt"
	"log"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamotel"
	"github.com/aloestream/aloe/stream/streamtest"
)

func ExampleNew() {
	ctx, spans := context.Background(), tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	orders := streamtest.NewSource("an order").Stream()

	observer, err := streamotel.New(streamotel.Config{TracerProvider: provider})
	if err != nil {
		log.Fatal(err)
	}
	err = orders.Run(ctx, stream.WithName("pricing"), stream.WithObserver(observer))

	fmt.Println(spans.Ended()[0].Name(), err)
	// Output: process source <nil>
}

func ExampleNew_metrics() {
	exporter := sdkmetric.NewManualReader()
	var supervisor *stream.Supervisor // optional

	observer, err := streamotel.New(streamotel.Config{
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)),
		Supervisor:    supervisor,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(streamtest.NewSource("an order").Stream().Run(context.Background(), stream.WithObserver(observer)))
	// Output: <nil>
}
