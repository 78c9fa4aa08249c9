package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream/codec"
)

const (
	readingsTopic    = "readings"
	deadLettersTopic = "readings.dlq"
)

// bridge is the whole job. A message is acked to MQTT only once Kafka has confirmed its
// record or its dead letter, so a crash at any point loses nothing.
func bridge(ctx context.Context, broker mqtt.Config, from mqtt.Subscription, sender *kafka.Sender) error {
	readings := mqtt.Decode(mqtt.Receive(broker, from), codec.JSON[Reading]().Validate(Reading.Validate))

	return kafka.Send(readings, sender, toRecord).
		OnError(delegate.Production(sender.Endpoint(deadLettersTopic))).
		Run(ctx)
}

// Reading is what a sensor publishes.
type Reading struct {
	Celsius *float64 `json:"celsius"`
}

// Validate refuses a reading that no working sensor gives.
func (r Reading) Validate() error {
	switch {
	case r.Celsius == nil:
		return errors.New(`"celsius" is missing`)
	case *r.Celsius < -90 || *r.Celsius > 150:
		return fmt.Errorf("%v °C is out of range", *r.Celsius)
	}
	return nil
}

// toRecord keys a reading by its MQTT topic, which keeps each sensor's readings in order.
func toRecord(in mqtt.Decoded[Reading]) (*kafka.Record, error) {
	value, err := codec.ToJSON(in.Value)
	return &kafka.Record{Topic: readingsTopic, Key: []byte(in.Message.Topic), Value: value}, err
}
