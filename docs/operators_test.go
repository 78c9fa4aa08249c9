package docs_test

import (
	"context"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

var (
	storeAll func(context.Context, []Payment) error
	bySize   func(Payment) int
)

func Example_byRecordKey() {
	byAccount := stream.ConcurrentByKey(payments, 64, kafka.Key)
	_ = byAccount
}

func Example_headers() {
	headers := func(Order) []kafka.Header { return []kafka.Header{{Key: "type", Value: []byte("priced")}} }
	toRecord := kafka.Encode("orders.priced", codec.ToJSON[Order], nil, headers)
	_ = toRecord
}

func Example_route() {
	var all stream.Stream[Payment]
	small := func(s stream.Stream[Payment]) stream.Stream[struct{}] {
		return stream.ConsumeBatches(s, 100, time.Second, storeAll).WithoutValues()
	}
	large := func(s stream.Stream[Payment]) stream.Stream[struct{}] {
		return kafka.Send(s, sender, kafka.Encode("reviews", codec.ToJSON[Payment], nil)).WithoutValues()
	}
	routed := stream.Route(all, bySize, small, large)
	_ = routed
}

func Example_pipeline() {
	decoded := kafka.Decode(orders, codec.JSON[Order]()).
		Filter(func(o kafka.Decoded[Order]) bool { return o.Value.Quantity > 0 })
	priced := stream.Map(stream.ConcurrentByKey(decoded, 64, kafka.Key), price)
	err := kafka.Send(priced, sender, kafka.Encode("orders.priced", codec.ToJSON[Order], nil)).
		OnError(delegate.Production(dlq)).
		Run(ctx)
	_ = err
}
