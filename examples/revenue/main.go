// Revenue looks up the price of each sale in a table, and adds up each shop's revenue per minute, exactly once.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/examples/internal/demo"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/state"
)

type sale struct {
	Product string
	At      time.Time
}

func main() { demo.Run(run, "prices", "sales", "revenue", "sales.dlq") }

func run(ctx context.Context, k *demo.Kafka) error {
	if err := seed(k); err != nil {
		return err
	}
	prices := kafka.NewTable(k.Config, "prices", codec.JSON[int]())
	records := kafka.Receive(k.Config, kafka.Subscription{Group: "revenue", Topics: []string{"sales"}, ExactlyOnce: true, Bounded: true})
	sales := kafka.Decode(records.Needs(prices), codec.JSON[sale]())

	revenue := state.Window(sales, "per-minute", state.Windows{Size: time.Minute, Grace: 10 * time.Second},
		kafka.Key, // the shop
		func(s kafka.Decoded[sale]) time.Time { return s.Value.At },
		func(_ context.Context, cents int, s kafka.Decoded[sale]) (int, error) {
			price, err := prices.Get(s.Value.Product)
			return cents + price, err
		})

	err := kafka.Send(revenue, k.Sender, kafka.Encode("revenue", codec.ToJSON[state.Windowed[int]], nil)).
		OnError(delegate.Production(k.Sender.Endpoint("sales.dlq"))).
		Run(ctx)
	if err != nil {
		return err
	}
	return k.Print("revenue", "sales.dlq")
}

func seed(k *demo.Kafka) error {
	price := func(product, cents string) *kafka.Record {
		return &kafka.Record{Topic: "prices", Key: []byte(product), Value: []byte(cents)}
	}
	sold := func(shop, product, at string) *kafka.Record {
		return &kafka.Record{Topic: "sales", Key: []byte(shop), Value: fmt.Appendf(nil, `{"Product":%q,"At":"2025-03-01T%sZ"}`, product, at)}
	}
	return k.Produce(price("fern", "900"), price("aloe", "400"), price("aloe", "450"),
		sold("north", "aloe", "09:00:05"), sold("south", "fern", "09:00:40"),
		sold("north", "aloe", "09:01:02"),
		sold("north", "fern", "09:00:59"), // out of order, but within the grace
		sold("south", "aloe", "09:01:15"), // closes the first minute
		sold("south", "fern", "09:00:58"), // late
	)
}
