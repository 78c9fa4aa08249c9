package docs_test

import (
	"context"
	"log"
	"net"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/service"
	"github.com/aloestream/aloe/stream/streamenv"
)

func Example_service() { main() }

type settings struct {
	Cluster kafka.Config
	Orders  kafka.Subscription
	Service service.Config
}

func main() {
	cfg, err := streamenv.Load[settings]("APP_") // APP_BROKERS, APP_GROUP, APP_TOPICS and so on
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:8080")
	if err != nil {
		log.Fatal(err)
	}
	if err := service.Run(context.Background(), listener, cfg.Service, stream.Define("orders", cfg, build)); err != nil {
		log.Fatal(err)
	}
}

func build(_ context.Context, cfg settings, _ *stream.Setup) (stream.Pipeline, error) {
	return kafka.Receive(cfg.Cluster, cfg.Orders).Consume(handle).ResubscribeOnError("orders"), nil
}
