package broker_test

import (
	"context"
	"fmt"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// receipt is a source's record of one message, through which it learns how the message has ended.
type receipt struct {
	broker.Delivery
	text string
}

func (r *receipt) Message() (alo.Message, bool) { return alo.Message{Value: []byte(r.text)}, true }

// A real source commits the message here, if the outcome is Acked.
func (r *receipt) Settled(outcome alo.Outcome, _ error) { fmt.Println(r.text, "was", outcome) }

// The smallest source: one lane with two messages. examples/memqueue is a whole adapter.
func ExampleSource() {
	source := func(ctx context.Context, out *broker.Outlet[string]) error {
		out.MarkFinite()
		if err := out.Start(ctx, delegate.Subscription{}); err != nil {
			return err
		}
		drinks := out.Open(lane.Info{System: "example", Topic: "drinks", Partition: -1})
		drinks.Feed(func() {
			for _, text := range []string{"tea", "mud"} {
				r := &receipt{text: text}
				if !drinks.Push(text, &r.Delivery, r) {
					return
				}
			}
		})
		out.Drain()
		return ctx.Err()
	}

	err := stream.FromSource(func() broker.Source[string] { return source }).
		Filter(func(drink string) bool { return drink != "mud" }).
		Run(context.Background())
	fmt.Println(err)
	// Output:
	// tea was processed
	// mud was dropped
	// <nil>
}
