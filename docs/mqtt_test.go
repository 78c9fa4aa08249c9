package docs_test

import (
	"context"
	"log"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/mqtt"
)

func Example_mqtt() {
	var store func(context.Context, *mqtt.Message) error

	broker := mqtt.Config{URL: "mqtt://localhost:1883", ClientID: "recorder"}
	readings := mqtt.Receive(broker, mqtt.Subscription{Filters: []string{"sensors/#"}})

	err := readings.Consume(store).
		OnError(delegate.Production(directory.New("/var/lib/recorder/dead-letters"))).
		ResubscribeOnError("recorder").
		Run(ctx)
	log.Print(err)
}
