package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

type order struct {
	ID       int `json:"id"`
	Quantity int `json:"quantity"`
	Cents    int `json:"cents,omitempty"`
}

func (o order) key() []byte { return []byte(strconv.Itoa(o.ID)) }

var (
	errNoQuantity  = errors.New("the order has no quantity")
	errCourierBusy = errors.New("the courier is busy")
)

func receive(cluster kafka.Config, group, topic string) stream.Stream[*kafka.Record] {
	return kafka.Receive(cluster, kafka.Subscription{Group: group, Topics: []string{topic}})
}

type pricingConfig struct {
	Cluster   kafka.Config `env:"-"`
	Copies    int          `env:"COPIES" envDefault:"2"`
	UnitCents int          `env:"UNIT_CENTS" envDefault:"250"`
}

func (c pricingConfig) Validate() error {
	if c.UnitCents < 0 {
		return errors.New("UNIT_CENTS is negative")
	}
	return nil
}

func pricing(_ context.Context, config pricingConfig, setup *stream.Setup) (stream.Pipeline, error) {
	sender, err := kafka.NewSender(config.Cluster)
	if err != nil {
		return nil, err
	}
	setup.Defer(sender.Close)

	orders := receive(config.Cluster, "pricing", "orders")
	return pricer{Orders: orders, Sender: sender, UnitCents: config.UnitCents}.pipeline(), nil
}

// pricer is the pricing pipeline apart from its cluster, so that a test can run it without one.
type pricer struct {
	Orders    stream.Stream[*kafka.Record]
	Sender    kafka.Producer
	UnitCents int
}

func (p pricer) pipeline() stream.Stream[kafka.Result] {
	priced := stream.Map(kafka.Decode(p.Orders, codec.JSON[order]()), p.price)
	return kafka.Send(priced, p.Sender, kafka.Encode("orders.priced", codec.ToJSON[order], order.key)).
		OnError(delegate.Production(p.Sender.Endpoint("orders.dlq"))).
		ResubscribeOnError("pricing")
}

func (p pricer) price(_ context.Context, in kafka.Decoded[order]) (order, error) {
	o := in.Value
	if o.Quantity < 1 {
		return o, delegate.BadData(errNoQuantity)
	}
	o.Cents = o.Quantity * p.UnitCents
	return o, nil
}

type shippingConfig struct {
	Orders stream.Stream[kafka.Decoded[order]]
	Ship   func(context.Context, kafka.Decoded[order]) error
}

func shipping(_ context.Context, config shippingConfig, _ *stream.Setup) (stream.Pipeline, error) {
	return config.Orders.Consume(config.Ship, stream.Named("ship")).
		OnError(delegate.Retry(3).WithInterval(50*time.Millisecond), delegate.Hold()).
		ResubscribeOnError("shipping"), nil
}

// shippingOn reads from Kafka, and has a courier that is busy now and then.
func shippingOn(cluster kafka.Config) shippingConfig {
	return shippingConfig{
		Orders: kafka.Decode(receive(cluster, "shipping", "orders.priced"), codec.JSON[order]()),
		Ship: func(context.Context, kafka.Decoded[order]) error {
			if rand.N(200) == 0 {
				return errCourierBusy
			}
			return nil
		},
	}
}
