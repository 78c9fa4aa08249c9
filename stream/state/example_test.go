package state_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/state"
)

func ExampleAggregate() {
	words := stream.FromSeq(slices.Values([]string{"tea", "coffee", "tea"}))
	counts := state.Aggregate(words, "counts", func(word string) string { return word },
		func(_ context.Context, n int, _ string) (int, error) { return n + 1, nil })
	for count, err := range counts.All(context.Background()) {
		fmt.Println(count.Key, count.Value, err)
	}
	// Output:
	// tea 1 <nil>
	// coffee 1 <nil>
	// tea 2 <nil>
}

func ExampleWindow() {
	seconds := stream.FromSeq(slices.Values([]int64{5, 62, 50, 130}))
	visits := state.Window(seconds, "visits", state.Windows{Size: time.Minute, Grace: 10 * time.Second},
		func(int64) string { return "home" },
		func(second int64) time.Time { return time.Unix(second, 0) },
		func(_ context.Context, n int, _ int64) (int, error) { return n + 1, nil })
	for w, err := range visits.All(context.Background()) {
		fmt.Println(w.Key, w.Start.Format("15:04"), w.Value, err)
	}
	// Output:
	// home 00:00 2 <nil>
	// home 00:01 1 <nil>
	// home 00:02 1 <nil>
}
