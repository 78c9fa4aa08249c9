package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

type Order struct {
	ID       string `json:"id"`
	Quantity int    `json:"quantity"`
	Cents    int    `json:"cents"`
}

func price(_ context.Context, in kafka.Decoded[Order]) (Order, error) {
	order := in.Value
	order.Cents = 250 * order.Quantity
	return order, nil
}

func orderKey(o Order) []byte { return []byte(o.ID) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// exampleCluster starts an embedded cluster with the values in the topic "orders".
func exampleCluster(values ...string) *kafkatest.Cluster {
	broker := must(kafkatest.Start(kafkatest.WithTopics(1, "orders", "orders.priced", "orders.dlq", "orders.10s", "orders.1m", "orders.10m")))
	for _, value := range values {
		must(0, broker.Produce(&kafka.Record{Topic: "orders", Value: []byte(value)}))
	}
	return broker
}

func Example() {
	broker := exampleCluster(`{"id":"a","quantity":2}`, `not JSON`)
	defer broker.Close()
	cluster := kafka.Config{Brokers: broker.Brokers()}
	sender := must(kafka.NewSender(cluster))
	defer sender.Close()
	ctx, subscription := context.Background(), kafka.Subscription{Group: "pricing", Topics: []string{"orders"}, Bounded: true}

	orders := kafka.Decode(kafka.Receive(cluster, subscription), codec.JSON[Order]())
	priced := kafka.Send(stream.Map(orders, price), sender, kafka.Encode("orders.priced", codec.ToJSON[Order], orderKey)).
		OnError(delegate.Production(sender.Endpoint("orders.dlq")))
	must(0, priced.Run(ctx, stream.WithLogger(slog.New(slog.DiscardHandler))))

	for _, topic := range []string{"orders.priced", "orders.dlq"} {
		fmt.Printf("%s: %s\n", topic, must(broker.Records(topic))[0].Value)
	}
	// Output:
	// orders.priced: {"id":"a","quantity":2,"cents":500}
	// orders.dlq: not JSON
}

func ExampleConfig() {
	cluster := kafka.Config{
		Brokers: []string{"kafka-1:9093", "kafka-2:9093"},
		TLS:     kafka.TLS{CAFile: "ca.pem"},
		SASL:    kafka.SASL{Mechanism: "SCRAM-SHA-512", Username: "pricing", Password: os.Getenv("KAFKA_PASSWORD")},
		Options: []kgo.Opt{kgo.ProducerBatchCompression(kgo.ZstdCompression())},
	}
	fmt.Println(cluster)
	// Output: {brokers [kafka-1:9093 kafka-2:9093], TLS true, SASL SCRAM-SHA-512, 1 options}
}

func ExampleSender_RetryTiers() {
	broker := exampleCluster(`{"id":"a"}`)
	defer broker.Close()
	cluster := kafka.Config{Brokers: broker.Brokers()}
	sender := must(kafka.NewSender(cluster))
	defer sender.Close()
	handle := func(context.Context, *kafka.Record) error { return errors.New("not yet") }

	subscription := kafka.Subscription{Group: "pricing", Topics: []string{"orders"}, RetryTopics: map[string]time.Duration{
		"orders.10s": 10 * time.Second, "orders.1m": time.Minute, "orders.10m": 10 * time.Minute,
	}}
	subscription.Bounded = true // so that the example ends

	dlq := sender.Endpoint("orders.dlq")
	orders := kafka.Receive(cluster, subscription).Consume(handle).OnError(
		delegate.MoveTo(dlq).ApplyTo(codec.IsBadData),
		sender.RetryTiers(subscription.RetryTopics),
		delegate.MoveTo(dlq),
	)

	must(0, orders.Run(context.Background(), stream.WithLogger(slog.New(slog.DiscardHandler))))
	fmt.Printf("waiting: %s\n", must(broker.Records("orders.10s"))[0].Value)
	// Output: waiting: {"id":"a"}
}
