// Quickstart prices the orders on localhost:9092 until it is stopped. An order that is not JSON
// is dead-lettered, and an outage is waited out. For a cluster with the topics and some orders, run
//
//	go run ./examples/orders -keep -port 9092
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	cluster := kafka.Config{Brokers: []string{"localhost:9092"}}
	sender, err := kafka.NewSender(cluster)
	if err != nil {
		log.Fatal(err)
	}
	defer sender.Close()

	orders := kafka.Receive(cluster, kafka.Subscription{Group: "quickstart", Topics: []string{"orders"}})
	err = kafka.Send(stream.Map(orders, price), sender, kafka.Encode("orders.priced", codec.ToJSON[int], nil)).
		OnError(delegate.Production(sender.Endpoint("orders.dlq"))).
		Run(ctx)
	if err != nil {
		log.Fatal(err)
	}
}

func price(_ context.Context, r *kafka.Record) (int, error) {
	var order struct{ Quantity int }
	err := json.Unmarshal(r.Value, &order)
	return 1250 * order.Quantity, delegate.BadData(err)
}
