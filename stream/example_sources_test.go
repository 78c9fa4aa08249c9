package stream_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// exampleQuiet keeps the stream's logs out of an example.
var exampleQuiet = stream.WithLogger(slog.New(slog.DiscardHandler))

// exampleOf returns a finite stream of the values.
func exampleOf[T any](values ...T) stream.Stream[T] { return stream.FromSeq(slices.Values(values)) }

// exampleAlo returns an element that prints its ack or its nack.
func exampleAlo[T any](v T) alo.Alo[T] {
	return alo.New(v, func() { fmt.Println("ack", v) }, func(err error) { fmt.Printf("nack %v: %v\n", v, err) })
}

// exampleAlos returns a finite stream of elements that print their acks and nacks.
func exampleAlos[T any](values ...T) stream.Stream[T] {
	var elements []alo.Alo[T]
	for _, v := range values {
		elements = append(elements, exampleAlo(v))
	}
	return stream.FromAlos(elements...)
}

func examplePrint[T any](_ context.Context, v T) error {
	_, err := fmt.Println(v)
	return err
}

// exampleRun runs s, and prints its error if there is one.
func exampleRun[T any](s stream.Stream[T]) {
	if err := s.Run(context.Background(), exampleQuiet); err != nil {
		fmt.Println("error:", err)
	}
}

func ExampleFromSeq() {
	drinks := stream.FromSeq(slices.Values([]string{"tea", "coffee"}))
	fmt.Println(drinks.Collect(context.Background()))
	// Output: [tea coffee] <nil>
}

func ExampleFromAlos() {
	tea := alo.New("tea", func() { fmt.Println("acked") }, func(err error) { fmt.Println("nacked:", err) })
	exampleRun(stream.FromAlos(tea).Consume(examplePrint))
	// Output:
	// tea
	// acked
}

func ExampleFromChannel() {
	drinks := make(chan string, 2)
	drinks <- "tea"
	drinks <- "coffee"
	close(drinks)
	exampleRun(stream.FromChannel(drinks).Consume(examplePrint))
	// Output:
	// tea
	// coffee
}

func ExampleFromAloChannel() {
	drinks := make(chan alo.Alo[string], 1)
	drinks <- alo.New("tea", func() { fmt.Println("acked") }, nil)
	close(drinks)
	exampleRun(stream.FromAloChannel(drinks).Consume(examplePrint))
	// Output:
	// tea
	// acked
}

// exampleRow is a source's record of one message.
type exampleRow struct {
	broker.Delivery
	out *broker.Outlet[string]
	id  int
}

func (r *exampleRow) Message() (alo.Message, bool) { return alo.Message{}, false }

func (r *exampleRow) Settled(o alo.Outcome, err error) {
	if o.Acked() {
		fmt.Println("delete row", r.id)
	} else if o == alo.Nacked {
		r.out.Fail(err)
	}
}

func ExampleFromSource() {
	outbox := func(ctx context.Context, out *broker.Outlet[string]) error {
		out.MarkFinite()
		if err := out.Start(ctx, delegate.Subscription{}); err != nil {
			return err
		}
		lane := out.Open(lane.Info{System: "sql", Topic: "outbox", Partition: -1})
		out.Go(func() {
			for id, event := range []string{"ordered", "paid"} {
				row := &exampleRow{out: out, id: id}
				if !lane.Push(event, &row.Delivery, row) {
					return
				}
			}
		})
		out.Drain()
		return ctx.Err()
	}
	exampleRun(stream.FromSource(func() broker.Source[string] { return outbox }).Consume(examplePrint))
	// Output:
	// ordered
	// delete row 0
	// paid
	// delete row 1
}

func ExampleStream_Run() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err := exampleAlos("tea", "coffee").
		Consume(func(context.Context, string) error {
			stop() // the element in hand is still finished
			return nil
		}).
		Run(ctx)
	fmt.Println(errors.Is(err, stream.ErrInterrupted))
	// Output:
	// ack tea
	// true
}

func ExampleStream_Subscribe() {
	err := exampleAlos("tea", "mud").Subscribe(context.Background(), func(a alo.Alo[string]) {
		if a.Value() == "mud" {
			a.Nack(errors.New("not a drink"))
			return
		}
		a.Ack()
	})
	fmt.Println(err)
	// Output:
	// ack tea
	// nack mud: not a drink
	// <nil>
}

func ExampleStream_Collect() {
	drinks, err := exampleAlos("tea", "coffee").Collect(context.Background())
	fmt.Println(drinks, err)
	// Output:
	// ack tea
	// ack coffee
	// [tea coffee] <nil>
}

func ExampleStream_All() {
	ctx, drinks := context.Background(), exampleAlos("tea", "mud", "coffee")
	for drink, err := range drinks.All(ctx) {
		if err != nil || drink == "mud" {
			break // the element in hand is not acked
		}
		fmt.Println("serve", drink)
	}
	// Output:
	// serve tea
	// ack tea
}
