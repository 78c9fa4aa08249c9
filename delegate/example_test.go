package delegate_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

// Bad data is dead-lettered at once, and an error of unknown cause is retried first.
func ExampleProduction() {
	orders := streamtest.NewSource("triffid", "fern")
	deadLetters := streamtest.NewEndpoint("orders.dlq")
	ship := func(ctx context.Context, item string) error {
		switch {
		case item == "triffid":
			return delegate.BadData(errors.New("we do not sell that"))
		case stream.FailedAttempts(ctx) == 0:
			return errors.New("the printer is jammed")
		}
		fmt.Println("shipped", item, "after", stream.FailedAttempts(ctx), "failure")
		return nil
	}

	err := orders.Stream().Consume(ship).
		OnError(delegate.Production(deadLetters)).
		Run(context.Background(), stream.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Fatal(err)
	}

	for _, m := range deadLetters.Sent() {
		why, _ := m.Header(delegate.HeaderErrorMessage)
		fmt.Printf("dead letter %s: %s\n", m.Value, why)
	}
	// Output:
	// shipped fern after 1 failure
	// dead letter triffid: we do not sell that
}
