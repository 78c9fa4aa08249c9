package docs_test

import (
	"context"
	"fmt"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

func Example_table() {
	prices := kafka.NewTable(cluster, "prices", codec.JSON[int]())
	amounts := stream.Map(sales.Needs(prices), func(_ context.Context, s Sale) (int, error) {
		price, err := prices.Get(s.Product)
		return price * s.Quantity, err
	})
	fmt.Println(amounts)
}

func Example_tableWithRegistry() {
	type Product struct{ Name string }
	var registry *schema.Registry
	products := kafka.NewTableWith(cluster, "products", func(records stream.Stream[*kafka.Record]) stream.Stream[kafka.Decoded[Product]] {
		return schema.Decode[Product](records, registry)
	})
	fmt.Println(products)
}
