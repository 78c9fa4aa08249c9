package mqtt_test

import (
	"context"
	"log"
	"os"
	"strings"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

func store(context.Context, *mqtt.Message) error { return nil }

func ExampleReceive() {
	ctx := context.Background()

	broker := mqtt.Config{URL: "mqtt://localhost:1883", ClientID: "recorder"}
	readings := mqtt.Receive(broker, mqtt.Subscription{Filters: []string{"sensors/#"}})

	err := readings.Consume(store).
		OnError(delegate.RetryForever().WithExponentialDelay(100*time.Millisecond, 2, 30*time.Second)).
		Run(ctx)
	log.Println(err)
}

func ExampleReceive_concurrent() {
	broker := mqtt.Config{URL: "mqtt://localhost:1883", ClientID: "recorder-1"}

	readings := mqtt.Receive(broker, mqtt.Subscription{Filters: []string{"$share/recorders/sensors/#"}})
	bySensor := stream.ConcurrentByKey(readings, 16, func(m *mqtt.Message) string { return m.Topic })
	log.Println(bySensor.Consume(store).Run(context.Background()))
}

func ExampleCredentials() {
	broker := mqtt.Config{URL: "mqtts://localhost:8883", ClientID: "recorder", Username: "recorder"}
	broker.Credentials = func(context.Context, string) (mqtt.Credentials, error) {
		token, err := os.ReadFile("/run/secrets/mqtt-token")
		return mqtt.Credentials{Password: strings.TrimSpace(string(token))}, err
	}
	log.Println(mqtt.Receive(broker, mqtt.Subscription{Filters: []string{"sensors/#"}}).Consume(store).Run(context.Background()))
}

type Alarm struct {
	Room    string
	Celsius float64
}

func ExampleSend() {
	ctx := context.Background()
	broker := mqtt.Config{URL: "mqtt://localhost:1883", ClientID: "alarms"}
	readings := mqtt.Decode(mqtt.Receive(broker, mqtt.Subscription{Filters: []string{"sensors/#"}}), codec.JSON[Alarm]())
	alarms := stream.FilterMap(readings, func(_ context.Context, r mqtt.Decoded[Alarm]) (Alarm, bool, error) {
		return r.Value, r.Value.Celsius > 60, nil
	})

	sender, err := mqtt.NewSender(broker)
	if err != nil {
		log.Fatal(err)
	}
	defer sender.Close()

	toRoom := mqtt.Encode("alarms", codec.ToJSON[Alarm], func(a Alarm) string { return a.Room })
	err = mqtt.Send(alarms, sender, toRoom).Run(ctx)
	log.Println(err)
}

func ExampleCreateSession() {
	// From here on the broker keeps the readings, even if the recorder starts later than the sensors.
	broker := mqtt.Config{URL: "mqtt://localhost:1883", ClientID: "recorder"}
	err := mqtt.CreateSession(context.Background(), broker, mqtt.Subscription{Filters: []string{"sensors/#"}})
	log.Println(err)
}
