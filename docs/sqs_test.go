package docs_test

import (
	"context"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/sqs"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

// This file compiles the code of sqs.md. None of it is run.

func Example_sqs() {
	_ = func(price func(context.Context, sqs.Decoded[Order]) (Order, error)) error {
		config := sqs.Config{Region: "eu-west-1"}
		sender, err := sqs.NewSender(config)
		if err != nil {
			return err
		}
		defer sender.Close()

		messages := sqs.Receive(config, sqs.Subscription{Queue: "orders"})
		priced := stream.Map(sqs.Decode(messages, codec.JSON[Order]()), price)
		return sqs.Send(priced, sender, sqs.Encode("orders-priced", codec.ToJSON[Order], nil)).
			OnError(delegate.Production(sender.Endpoint("orders-dlq"))).
			ResubscribeOnError("pricing").
			Run(ctx)
	}

	_ = func(config sqs.Config, sender *sqs.Sender, handle func(context.Context, *sqs.Message) error) error {
		return sqs.Receive(config, sqs.Subscription{Queue: "orders"}).
			Consume(handle).
			OnError(delegate.Requeue().WithMaxRetries(4).Exclude(codec.IsBadData), delegate.MoveTo(sender.Endpoint("orders-dlq"))).
			Run(ctx)
	}

	byID := sqs.Encode("orders.fifo", codec.ToJSON[Order], func(o Order) string { return o.ID })
	_ = byID
}
