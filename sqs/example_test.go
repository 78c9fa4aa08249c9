package sqs_test

import (
	"context"
	"log"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/sqs"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

// This prices each order and sends the result on. An order that is not JSON goes to a dead-letter queue.
func Example() {
	type order struct{ Quantity, Cents int }
	price := func(_ context.Context, in sqs.Decoded[order]) (order, error) {
		return order{Quantity: in.Value.Quantity, Cents: 1250 * in.Value.Quantity}, nil
	}

	config := sqs.Config{Region: "eu-west-1"}
	sender, err := sqs.NewSender(config)
	if err != nil {
		log.Fatal(err)
	}
	defer sender.Close()

	orders := sqs.Decode(sqs.Receive(config, sqs.Subscription{Queue: "orders"}), codec.JSON[order]())
	err = sqs.Send(stream.Map(orders, price), sender, sqs.Encode("orders-priced", codec.ToJSON[order], nil)).
		OnError(delegate.Production(sender.Endpoint("orders-dlq"))).
		ResubscribeOnError("pricing").
		Run(context.Background())
	log.Print(err)
}
