package docs_test

import (
	"context"
	"fmt"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

var (
	charge    func(context.Context, *kafka.Record) (Order, error)
	toReceipt func(Order) (*kafka.Record, error)
)

func Example_exactlyOnce() {
	payments := kafka.Receive(cluster, kafka.Subscription{Group: "billing", Topics: []string{"payments"}, ExactlyOnce: true})
	charged := stream.Map(payments, charge)
	err := kafka.Send(charged, sender, toReceipt).
		OnError(delegate.Production(sender.Endpoint("payments.dlq"))).
		ResubscribeOnError("billing").
		Run(ctx)
	fmt.Println(err)
}
