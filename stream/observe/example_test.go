package observe_test

import (
	"context"
	"fmt"
	"log"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamtest"
)

// printer is an observer that prints how each message ends.
type printer struct{}

func (printer) Watch(func() observe.Status) (stop func()) { return func() {} }

func (printer) Begin(ctx context.Context, op observe.Operation) (context.Context, func(alo.Outcome, error)) {
	m, ok := op.Message()
	if !ok || op.Kind != observe.OperationProcess {
		return ctx, nil
	}
	return ctx, func(outcome alo.Outcome, _ error) { fmt.Printf("%s: %s\n", m.Value, outcome) }
}

func ExampleObserver() {
	err := streamtest.NewSource("tea", "mud").Stream().
		Filter(func(drink string) bool { return drink != "mud" }).
		Run(context.Background(), stream.WithObserver(printer{}))
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// tea: processed
	// mud: dropped
}
