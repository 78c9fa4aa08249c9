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

func perMinute(orders stream.Stream[*kafka.Record]) stream.Stream[state.Windowed[int]] {
	return state.Window(orders, "per-minute", state.Windows{Size: time.Minute, Grace: 10 * time.Second},
		func(r *kafka.Record) string { return string(r.Key) },
		func(r *kafka.Record) time.Time { return r.Timestamp },
		func(_ context.Context, n int, _ *kafka.Record) (int, error) { return n + 1, nil })
}

func Example_window() {
	records := kafka.Receive(cluster, kafka.Subscription{Group: "rates", Topics: []string{"orders"}, ExactlyOnce: true})
	err := kafka.Send(perMinute(records), sender, kafka.Encode("orders.per-minute", codec.ToJSON[state.Windowed[int]], nil)).
		OnError(delegate.Production(sender.Endpoint("orders.dlq"))).
		ResubscribeOnError("rates").
		Run(ctx)
	fmt.Println(err)
}

func Example_regroup() {
	byProduct := kafka.Send(sales, sender, kafka.Encode("sales.by-product", codec.ToJSON[Sale], func(s Sale) []byte { return []byte(s.Product) }))

	regrouped := kafka.Receive(cluster, kafka.Subscription{Group: "stock", Topics: []string{"sales.by-product"}, ExactlyOnce: true})
	sold := state.Aggregate(kafka.Decode(regrouped, codec.JSON[Sale]()), "sold", kafka.Key,
		func(_ context.Context, n int, sale kafka.Decoded[Sale]) (int, error) {
			return n + sale.Value.Quantity, nil
		})

	unique := state.Deduplicate(sales, "seen", func(s Sale) string { return s.ID }, 6*time.Hour)
	fmt.Println(byProduct, sold, unique)
}

func Example_runningTotal() {
	var records stream.Stream[*kafka.Record]
	sold := state.Aggregate(kafka.Decode(records, codec.Nullable(codec.JSON[Sale]())), "sold", kafka.Key,
		func(_ context.Context, n int, sale kafka.Decoded[*Sale]) (int, error) {
			if sale.Value == nil {
				return n, state.ErrDelete
			}
			return n + sale.Value.Quantity, nil
		})

	byKey := func(total state.Keyed[int]) []byte { return []byte(total.Key) }
	sent := kafka.Send(sold, sender, kafka.Encode("sold", codec.ToJSON[state.Keyed[int]], byKey))
	fmt.Println(sent)
}

func Example_testingState() {
	noon := time.Date(2025, 5, 1, 12, 0, 0, 0, time.UTC)
	order := func(customer string, after time.Duration) *kafka.Record {
		return &kafka.Record{Key: []byte(customer), Timestamp: noon.Add(after)}
	}
	source := streamtest.NewSource(order("ann", 0), order("bob", time.Second), order("ann", 65*time.Second), order("ann", 59*time.Second))
	counts, err := perMinute(source.Stream()).Collect(ctx)
	for _, count := range counts {
		fmt.Println(count.Start.Format("15:04"), count.Key, count.Value)
	}
	fmt.Println(err)
	// Output:
	// 12:00 ann 2
	// 12:00 bob 1
	// 12:01 ann 1
	// <nil>
}
