// Command service runs two stream definitions as a service, on an embedded Kafka cluster with
// steady traffic. It serves /healthz, /readyz, /livez, /streams and /metrics, and drains on
// SIGTERM or Ctrl-C.
//
//	go run ./examples/service -listen 127.0.0.1:8080
//
// With SERVICE_CONTROL_TOKEN set, it also takes commands:
//
//	curl -X POST -H "Authorization: Bearer $SERVICE_CONTROL_TOKEN" 127.0.0.1:8080/streams/shipping/pause
package main

import (
	"context"
	"flag"
	"log"
	"net"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/service"
	"github.com/aloestream/aloe/stream/streamenv"
)

type config struct {
	Service service.Config
	Pricing pricingConfig `envPrefix:"PRICING_"`
}

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the `address` to serve on")
	flag.Parse()
	if err := onDemoCluster(func(cluster kafka.Config) error { return run(*listen, cluster) }); err != nil {
		log.Fatal(err)
	}
}

func run(listen string, cluster kafka.Config) error {
	cfg, err := streamenv.Load[config]("SERVICE_")
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	cfg.Pricing.Cluster = cluster
	backlog := kafka.LagSignal(cluster, kafka.LagLimits{Group: "shipping", Topics: []string{"orders.priced"}, High: 1000, Low: 200})
	return service.Run(context.Background(), listener, cfg.Service,
		stream.Define("pricing", cfg.Pricing, pricing).WithCopies(cfg.Pricing.Copies).WithSignal(backlog),
		stream.Define("shipping", shippingOn(cluster), shipping),
	)
}
