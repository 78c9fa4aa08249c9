package lane_test

import (
	"context"
	"fmt"
	"log"

	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/streamtest"
)

// A step can ask which lane its element is on. Here the two lanes stand for two partitions.
func ExampleOf() {
	source := streamtest.NewOpenSource[string]()
	source.AddMessages(streamtest.Message[string]{Value: "tea", Lane: 0}, streamtest.Message[string]{Value: "coffee", Lane: 1})
	source.Close()

	err := source.Stream().Consume(func(ctx context.Context, drink string) error {
		if l, ok := lane.Of(ctx); ok {
			fmt.Println(drink, "is on partition", l.Info().Partition)
		}
		return nil
	}).Run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// tea is on partition 0
	// coffee is on partition 1
}
