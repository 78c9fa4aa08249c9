package rabbitmq_test

import (
	"context"
	"log"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

// This prices each order and sends the result on. An order that is not JSON goes to a dead-letter queue.
func Example() {
	type order struct{ Quantity, Cents int }
	price := func(_ context.Context, in rabbitmq.Decoded[order]) (order, error) {
		return order{Quantity: in.Value.Quantity, Cents: 1250 * in.Value.Quantity}, nil
	}

	config := rabbitmq.Config{URL: "amqp://localhost:5672"}
	sender, err := rabbitmq.NewSender(config)
	if err != nil {
		log.Fatal(err)
	}
	defer sender.Close()

	orders := rabbitmq.Decode(rabbitmq.Receive(config, rabbitmq.Subscription{Queue: "orders"}), codec.JSON[order]())
	err = rabbitmq.Send(stream.Map(orders, price), sender, rabbitmq.Encode("shop", "order.priced", codec.ToJSON[order])).
		OnError(delegate.Production(sender.Endpoint("orders.dlq"))).
		ResubscribeOnError("pricing").
		Run(context.Background())
	log.Print(err)
}
