package service_test

import (
	"context"
	"log"
	"net"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/service"
)

// This service logs orders until SIGINT or SIGTERM, and serves /healthz and /metrics on port 8080.
func ExampleRun() {
	build := func(_ context.Context, cluster kafka.Config, _ *stream.Setup) (stream.Pipeline, error) {
		return kafka.Receive(cluster, kafka.Subscription{Group: "audit", Topics: []string{"orders"}}).
			Consume(func(_ context.Context, r *kafka.Record) error {
				log.Printf("order %q", r.Key)
				return nil
			}).
			ResubscribeOnError("audit"), nil
	}
	audit := stream.Define("audit", kafka.Config{Brokers: []string{"localhost:9092"}}, build)

	listener, err := net.Listen("tcp", "127.0.0.1:8080")
	if err != nil {
		log.Fatal(err)
	}
	if err := service.Run(context.Background(), listener, service.Config{}, audit); err != nil {
		log.Fatal(err)
	}
}
