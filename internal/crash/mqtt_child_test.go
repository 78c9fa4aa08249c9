package crash_test

import (
	"context"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

type mqttChild struct {
	URL, Directory string
	Version        mqtt.Version
	// NoPolicy is set if the directory has only the notes.
	NoPolicy bool
}

func (c mqttChild) session() (mqtt.Config, mqtt.Subscription) {
	return mqtt.Config{URL: c.URL, Version: c.Version, ClientID: "child"}, mqtt.Subscription{Filters: []string{"in/#"}}
}

func (c mqttChild) run(ctx context.Context) error {
	config, subscription := c.session()
	if c.NoPolicy {
		subscription.CrashNotes = directory.New(c.Directory)
	}
	s := stream.ConcurrentByKey(mqtt.Receive(config, subscription), 8, func(m *mqtt.Message) string { return m.Topic }).
		Consume(func(_ context.Context, m *mqtt.Message) error { handle(m.Payload); return nil })
	if !c.NoPolicy {
		s = s.OnError(delegate.Production(directory.New(c.Directory)))
	}
	return s.Run(ctx)
}
