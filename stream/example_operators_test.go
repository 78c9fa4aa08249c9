package stream_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func exampleParse(_ context.Context, text string) (int, error) { return strconv.Atoi(text) }

func ExampleMap() {
	lengths := stream.Map(exampleOf("tea", "coffee"), func(_ context.Context, drink string) (int, error) {
		return len(drink), nil
	})
	fmt.Println(lengths.Collect(context.Background()))
	// Output: [3 6] <nil>
}

func ExampleFilterMap() {
	users := stream.FilterMap(exampleOf("user:ada", "bot:7"), func(_ context.Context, id string) (string, bool, error) {
		name, ok := strings.CutPrefix(id, "user:")
		return name, ok, nil
	})
	fmt.Println(users.Collect(context.Background()))
	// Output: [ada] <nil>
}

func ExampleStream_Filter() {
	exampleRun(exampleAlos(1, 2).Filter(func(n int) bool { return n%2 == 0 }).Consume(examplePrint))
	// Output:
	// ack 1
	// 2
	// ack 2
}

func ExampleStream_Consume() {
	exampleRun(exampleAlos("tea").Consume(func(_ context.Context, drink string) error {
		fmt.Println("brew", drink)
		return nil
	}))
	// Output:
	// brew tea
	// ack tea
}

func ExampleStream_Check() {
	exampleRun(exampleOf(200, 503).Check(func(status int) error {
		if status >= 500 {
			return fmt.Errorf("status %d", status)
		}
		return nil
	}, stream.Named("status")))
	// Output: error: step status failed: status 503
}

func ExampleFlatMap() {
	words := stream.FlatMap(exampleAlos("green tea"), func(_ context.Context, line string) ([]string, error) {
		return strings.Fields(line), nil
	})
	exampleRun(words.Consume(examplePrint))
	// Output:
	// green
	// tea
	// ack green tea
}

func ExampleFlatMapSeq() {
	pages := stream.FlatMapSeq(exampleAlos("report"), func(_ context.Context, name string) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			for page := range 2 {
				if !yield(fmt.Sprint(name, " page ", page+1), nil) {
					return
				}
			}
		}
	})
	exampleRun(pages.Consume(examplePrint))
	// Output:
	// report page 1
	// report page 2
	// ack report
}

func ExampleBatch() {
	exampleRun(stream.Batch(exampleAlos(1, 2, 3), 2, time.Minute).Consume(examplePrint))
	// Output:
	// [1 2]
	// ack 1
	// ack 2
	// [3]
	// ack 3
}

func ExampleConsumeBatches() {
	insert := func(_ context.Context, amounts []int) error {
		for _, amount := range amounts {
			if amount < 0 {
				return errors.New("a constraint is violated")
			}
		}
		fmt.Println("inserted", amounts)
		return nil
	}
	exampleRun(stream.ConsumeBatches(exampleOf(1, 2, -3, 4), 4, time.Minute, insert).OnError(delegate.Skip()))
	// Output:
	// inserted [1 2]
	// inserted [4]
}

func ExampleMapBatches() {
	stock := map[string]int{"tea": 12, "cake": 3}
	lookUp := func(_ context.Context, items []string) (counts []int, _ error) {
		fmt.Println("one query for", items)
		for _, item := range items {
			counts = append(counts, stock[item])
		}
		return counts, nil
	}
	fmt.Println(stream.MapBatches(exampleOf("tea", "jam", "cake"), 100, time.Minute, lookUp).Collect(context.Background()))
	// Output:
	// one query for [tea jam cake]
	// [12 0 3] <nil>
}

func ExampleDeduplicate() {
	prices := stream.Deduplicate(exampleAlos("tea=2", "coffee=3", "tea=4"), stream.Deduplication[string, string]{
		Key:    func(price string) string { return strings.Split(price, "=")[0] },
		Window: time.Minute,
		Reduce: stream.KeepLast[string],
	})
	exampleRun(prices.Consume(examplePrint))
	// Output:
	// tea=4
	// ack tea=2
	// ack tea=4
	// coffee=3
	// ack coffee=3
}

func ExampleStream_RateLimit() {
	limit := stream.NewRate(0) // paused
	time.AfterFunc(time.Millisecond, func() {
		fmt.Println("resume")
		limit.Set(500)
	})
	exampleRun(exampleOf(1, 2).RateLimit(limit).Consume(examplePrint))
	// Output:
	// resume
	// 1
	// 2
}

func ExampleStream_EnforceActivity() {
	silent := make(chan string)
	exampleRun(stream.FromChannel(silent).EnforceActivity(time.Millisecond))
	// Output: error: the stream is inactive: nothing has arrived for 1ms
}

func ExampleSend() {
	sender := streamtest.NewSender[string]("shouts")
	exampleRun(stream.Send(exampleAlos("tea"), sender, func(drink string) (string, error) {
		return strings.ToUpper(drink), nil
	}))
	fmt.Println(sender.Sent())
	// Output:
	// ack tea
	// [TEA]
}

func ExampleStream_OnAck() {
	exampleRun(exampleOf("tea").OnAck(func(drink string) { fmt.Println("done with", drink) }).Consume(examplePrint))
	// Output:
	// tea
	// done with tea
}

func ExampleStream_OnNack() {
	texts := exampleAlos("x").OnNack(func(text string, _ error) { fmt.Println("giving up on", text) })
	exampleRun(stream.Map(texts, exampleParse).OnErrorDelegate())
	// Output:
	// giving up on x
	// nack x: strconv.Atoi: parsing "x": invalid syntax
}

func ExampleStream_OnDiscard() {
	exampleRun(exampleOf(1, 2).
		OnDiscard(func(n int) { fmt.Println("discarded", n) }).
		Filter(func(n int) bool { return n > 1 }))
	// Output: discarded 1
}

func ExampleStream_Finally() {
	exampleRun(exampleAlos("tea").Finally(func() { fmt.Println("close the pool") }))
	// Output:
	// ack tea
	// close the pool
}

func ExampleStream_WithContext() {
	type tenant struct{}
	exampleRun(exampleOf("acme/tea").
		WithContext(func(ctx context.Context, order string) context.Context {
			return context.WithValue(ctx, tenant{}, strings.Split(order, "/")[0])
		}).
		Consume(func(ctx context.Context, _ string) error {
			fmt.Println("for", ctx.Value(tenant{}))
			return nil
		}))
	// Output: for acme
}

func ExampleNamed() {
	exampleRun(stream.Map(exampleOf("x"), exampleParse, stream.Named("parse")))
	// Output: error: step parse failed: strconv.Atoi: parsing "x": invalid syntax
}

func ExampleTimeout() {
	hang := func(ctx context.Context, _ string) error {
		<-ctx.Done()
		return ctx.Err()
	}
	exampleRun(exampleOf("tea").Consume(hang, stream.Named("brew"), stream.Timeout(time.Millisecond)))
	// Output: error: step brew failed: context deadline exceeded
}
