package directory_test

import (
	"context"
	"log"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/mqtt"
)

func Example() {
	ctx := context.Background()
	broker := mqtt.Config{URL: "mqtt://localhost:1883", ClientID: "recorder"}
	store := func(context.Context, *mqtt.Message) error { return nil }
	readings := mqtt.Receive(broker, mqtt.Subscription{Filters: []string{"sensors/#"}})

	deadLetters := directory.New("/var/lib/recorder/dead-letters")
	err := readings.Consume(store).
		OnError(delegate.Production(deadLetters)).
		Run(ctx)
	log.Print(err)
}
