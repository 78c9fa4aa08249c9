// Rxalerts turns uploads of freezer temperatures into alerts with an RxGo pipeline, and
// dead-letters the uploads that it cannot read. It runs on an embedded Kafka cluster:
//
//	go run ./examples/rxalerts
package main

import (
	"context"
	"fmt"
	"log"
	"strconv"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/rx"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	cluster, err := kafkatest.Start(kafkatest.WithTopics(1, "uploads", "alerts", "uploads.dlq"))
	if err != nil {
		return err
	}
	defer cluster.Close()
	err = cluster.Produce(
		upload("dairy", "-19 -18 -19 -18 85 -19 -18"), // one glitch
		upload("fish", "-19 -18 -17 -14 -12 -10 -9 -9 -9 -18 -19 -20 -13 -14 -12"),
		upload("meat", "-18 -1B -18"), // corrupt
	)
	if err != nil {
		return err
	}
	if err := watch(ctx, kafka.Config{Brokers: cluster.Brokers()}); err != nil {
		return err
	}
	return report(cluster)
}

func upload(freezer, readings string) *kafka.Record {
	return &kafka.Record{Topic: "uploads", Key: []byte(freezer), Value: []byte(readings)}
}

// watch processes the uploads that are there, and returns.
func watch(ctx context.Context, config kafka.Config) error {
	sender, err := kafka.NewSender(config)
	if err != nil {
		return err
	}
	defer sender.Close()

	uploads := kafka.Receive(config, kafka.Subscription{Group: "watch", Topics: []string{"uploads"}, Bounded: true})
	deadLetters := sender.Endpoint("uploads.dlq")
	found := rx.FlatMap[alert](uploads, alerts, stream.Named("alerts"))
	return kafka.Send(found, sender, toRecord).
		OnError(delegate.MoveTo(deadLetters).ApplyTo(delegate.As[*strconv.NumError]()), delegate.Production(deadLetters)).
		Run(ctx)
}

func report(cluster *kafkatest.Cluster) error {
	for _, topic := range []string{"alerts", "uploads.dlq"} {
		records, err := cluster.Records(topic)
		if err != nil {
			return err
		}
		for _, r := range records {
			fmt.Printf("%s: %s %s\n", topic, r.Key, r.Value)
		}
	}
	commits, err := cluster.Committed("watch", "uploads")
	if err != nil {
		return err
	}
	fmt.Println("uploads committed:", commits[0].Offset)
	return nil
}
