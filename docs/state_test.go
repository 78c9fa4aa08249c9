package docs_test

import (
	"context"
	"fmt"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/state"
	"github.com/aloestream/aloe/stream/streamtest"
)

type Sale struct {
	ID, Product string
	Quantity    int
}

var sales stream.Stream[Sale]

func Example_window() {
	records := kafka.Receive(cluster, kafka.Subscription{Group: "rates", Topics: []string{"orders"}, ExactlyOnce: true})
	counts := state.Window(records, "per-minute", state.Windows{Size: time.Minute, Grace: 10 * time.Second},
		func(r *kafka.Record) string { return string(r.Key) },
		func(r *kafka.Record) time.Time { return r.Timestamp },
		func(_ context.Context, n int, _ *kafka.Record) (int, error) { return n + 1, nil })
	err := kafka.Send(counts, sender, kafka.Encode("orders.per-minute", codec.ToJSON[state.Windowed[int]], nil)).
		OnError(delegate.Production(sender.Endpoint("orders.dlq"))).
		ResubscribeOnError("rates").
		Run(ctx)
	fmt.Println(err)
}

func Example_regroup() {
	byProduct := kafka.Send(sales, sender, kafka.Encode("sales.by-product", codec.ToJSON[Sale], func(s Sale) []byte { return []byte(s.Product) }))

	regrouped := kafka.Receive(cluster, kafka.Subscription{Group: "stock", Topics: []string{"sales.by-product"}, ExactlyOnce: true})
	sold := state.Aggregate(kafka.Decode(regrouped, codec.JSON[Sale]()), "sold", kafka.Key,
		func(_ context.Context, n int, sale kafka.Decoded[Sale]) (int, error) { return n + sale.Value.Quantity, nil })

	unique := state.Deduplicate(sales, "seen", func(s Sale) string { return s.ID }, 6*time.Hour)
	fmt.Println(byProduct, sold, unique)
}

func Example_testingState() {
	source := streamtest.NewSource(Sale{Product: "tea", Quantity: 2}, Sale{Product: "tea", Quantity: 3})
	totals, err := state.Aggregate(source.Stream(), "sold", func(s Sale) string { return s.Product },
		func(_ context.Context, n int, s Sale) (int, error) { return n + s.Quantity, nil }).Collect(ctx)
	fmt.Println(totals, err)
	// Output: [{tea 2 false} {tea 5 false}] <nil>
}
