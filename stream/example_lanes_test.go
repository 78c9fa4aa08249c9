package stream_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/aloestream/aloe/stream"
)

func ExampleStream_Concurrent() {
	var together sync.WaitGroup
	together.Add(3)
	exampleRun(exampleOf(1, 2, 3).Concurrent(3).Consume(func(ctx context.Context, n int) error {
		together.Done()
		together.Wait() // all three are here at once
		return examplePrint(ctx, n)
	}))
	// Unordered output:
	// 1
	// 2
	// 3
}

func ExampleConcurrentByKey() {
	events := exampleOf("ada ordered", "bob ordered", "ada paid", "bob cancelled", "ada left")
	customer := func(event string) string { return strings.Fields(event)[0] }

	done, err := stream.ConcurrentByKey(events, 8, customer).Collect(context.Background())

	history := map[string][]string{}
	for _, event := range done {
		history[customer(event)] = append(history[customer(event)], strings.Fields(event)[1])
	}
	fmt.Println(history, err)
	// Output: map[ada:[ordered paid left] bob:[ordered cancelled]] <nil>
}

func ExampleStream_Sequential() {
	total := 0
	exampleRun(stream.Merge(exampleOf(1, 2), exampleOf(10, 20)).Sequential().Consume(func(_ context.Context, n int) error {
		total += n // needs no lock
		return nil
	}))
	fmt.Println(total)
	// Output: 33
}

func ExampleMerge() {
	exampleRun(stream.Merge(exampleOf("tea"), exampleOf("coffee")).Consume(examplePrint))
	// Unordered output:
	// tea
	// coffee
}

// exampleBranch returns a branch that prints each value after a label.
func exampleBranch(label string) stream.Branch[int, int] {
	return func(s stream.Stream[int]) stream.Stream[int] {
		return s.Consume(func(ctx context.Context, n int) error { return examplePrint(ctx, fmt.Sprint(label, " ", n)) })
	}
}

func ExampleTee() {
	exampleRun(stream.Tee(exampleAlos(7), exampleBranch("index"), exampleBranch("archive")))
	// Output:
	// index 7
	// archive 7
	// ack 7
}

func ExampleRoute() {
	parity := func(n int) int { return n % 2 }
	exampleRun(stream.Route(exampleOf(1, 2), parity, exampleBranch("even"), exampleBranch("odd")))
	// Output:
	// odd 1
	// even 2
}

func ExampleStream_WithoutValues() {
	parity := func(n int) int { return n % 2 }
	pairs := func(s stream.Stream[int]) stream.Stream[struct{}] {
		return stream.Batch(s, 2, time.Minute).Consume(func(_ context.Context, pair []int) error {
			fmt.Println("even", pair)
			return nil
		}).WithoutValues()
	}
	exampleRun(stream.Route(exampleOf(1, 2, 3, 4), parity, pairs, stream.Stream[int].WithoutValues))
	// Output:
	// even [2 4]
}
