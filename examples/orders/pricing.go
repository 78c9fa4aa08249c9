package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

// priceOrders is the whole job. An order is committed only once its price or its dead letter
// is confirmed by the broker, so a crash at any point loses nothing.
func priceOrders(ctx context.Context, cluster kafka.Config, from kafka.Subscription, to topics) error {
	sender, err := kafka.NewSender(cluster)
	if err != nil {
		return err
	}
	defer sender.Close()
	return pricing(cluster, sender, from, to).Run(ctx)
}

func pricing(cluster kafka.Config, sender *kafka.Sender, from kafka.Subscription, to topics) stream.Stream[kafka.Result] {
	orders := kafka.Decode(kafka.Receive(cluster, from), codec.JSON[Order]().Validate(Order.Validate))
	prices := stream.Map(orders, price)

	return kafka.Send(prices, sender, kafka.Encode(to.priced, codec.ToJSON[Price], Price.Key)).
		OnError(delegate.Production(sender.Endpoint(to.deadLetters)).WithRetryDelay(10*time.Millisecond, time.Second))
}

// Order is what comes in.
type Order struct {
	ID       string `json:"id"`
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
	// Flaky makes the first attempt to price the order fail, as a busy service would.
	Flaky bool `json:"flaky,omitempty"`
}

// Validate refuses an order that can never be priced.
func (o Order) Validate() error {
	if _, ok := catalogue[o.Item]; !ok {
		return fmt.Errorf("we do not sell %q", o.Item)
	}
	if o.Quantity < 1 || o.Quantity > 1000 {
		return fmt.Errorf("the quantity is %d, and must be from 1 to 1000", o.Quantity)
	}
	return nil
}

// Price is what goes out.
type Price struct {
	ID      string `json:"id"`
	Cents   int    `json:"cents"`
	Retries int    `json:"retries,omitempty"`
}

// Key is the key of the price's record.
func (p Price) Key() []byte { return []byte(p.ID) }

// catalogue has each item's price in cents.
var catalogue = map[string]int{"aloe": 1250, "cactus": 800, "fern": 1575}

var errBusy = errors.New("the price service is busy")

func price(ctx context.Context, in kafka.Decoded[Order]) (Price, error) {
	order, retries := in.Value, stream.FailedAttempts(ctx)
	if order.Flaky && retries == 0 {
		return Price{}, errBusy
	}
	return Price{ID: order.ID, Cents: order.Quantity * catalogue[order.Item], Retries: retries}, nil
}
