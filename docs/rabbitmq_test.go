package docs_test

import (
	"context"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/codec"
)

// This file compiles the code of rabbitmq.md.

func Example_rabbitMQ() {
	_ = func(price func(context.Context, rabbitmq.Decoded[Order]) (Order, error)) error {
		config := rabbitmq.Config{URL: "amqp://localhost:5672"}
		sender, err := rabbitmq.NewSender(config)
		if err != nil {
			return err
		}
		defer sender.Close()

		messages := rabbitmq.Receive(config, rabbitmq.Subscription{Queue: "orders"})
		priced := stream.Map(rabbitmq.Decode(messages, codec.JSON[Order]()), price)
		return rabbitmq.Send(priced, sender, rabbitmq.Encode("shop", "order.priced", codec.ToJSON[Order])).
			OnError(delegate.Production(sender.Endpoint("orders.dlq"))).
			ResubscribeOnError("pricing").
			Run(ctx)
	}

	_ = func(config rabbitmq.Config, sender *rabbitmq.Sender, handle func(context.Context, *rabbitmq.Message) error) error {
		return rabbitmq.Receive(config, rabbitmq.Subscription{Queue: "orders"}).
			Consume(handle).
			OnError(delegate.Requeue().WithMaxRetries(4).Exclude(codec.IsBadData), delegate.MoveTo(sender.Endpoint("orders.dlq"))).
			Run(ctx)
	}

	_ = func(config rabbitmq.Config, handle func(context.Context, *rabbitmq.Message) error) error {
		return rabbitmq.Receive(config, rabbitmq.Subscription{Queue: "orders", OnNack: broker.NackReject}).
			Consume(handle).
			OnError(delegate.Requeue().WithMaxRetries(4)).
			OnErrorDelegate().
			Run(ctx)
	}

	subscription := rabbitmq.Subscription{Queue: "orders", CrashNotes: directory.New("/var/lib/pricing")}
	toMessage := rabbitmq.Encode("shop", "", codec.ToJSON[Order], func(o Order, m *rabbitmq.Message) {
		m.RoutingKey, m.ContentType = "order."+o.ID, "application/json"
	})
	_, _ = subscription, toMessage
}
