// This program runs a Kafka broker in memory, writes three orders, and prints each priced order.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
)

func main() {
	cluster, err := kafkatest.Start(kafkatest.WithTopics(1, "orders", "orders.priced", "orders.dlq"))
	if err != nil {
		log.Fatal(err)
	}
	err = cluster.Produce(
		&kafka.Record{Topic: "orders", Value: []byte(`{"id":"1","item":"aloe","quantity":2}`)},
		&kafka.Record{Topic: "orders", Value: []byte(`{"id":"2","item":"cactus","quantity":3}`)},
		&kafka.Record{Topic: "orders", Value: []byte(`{"id":"3","item":"fern","quantity":1}`)},
	)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("export ALOE_BROKERS=" + cluster.Brokers()[0])

	printer := kafka.Subscription{Group: "printer", Topics: []string{"orders.priced"}}
	for record, err := range kafka.Receive(kafka.Config{Brokers: cluster.Brokers()}, printer).All(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("priced:", string(record.Value))
	}
}
