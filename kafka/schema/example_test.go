package schema_test

import (
	"context"
	"fmt"
	"log"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
)

// Each Avro payment is read with the schema that it was written with.
func Example() {
	type payment struct {
		ID    string `avro:"id"`
		Cents int64  `avro:"cents"`
	}
	registry, err := schema.NewRegistry(schema.Config{URL: "http://localhost:8081"})
	if err != nil {
		log.Fatal(err)
	}

	records := kafka.Receive(kafka.Config{Brokers: []string{"localhost:9092"}}, kafka.Subscription{Group: "billing", Topics: []string{"payments"}})
	for p, err := range schema.Decode[payment](records, registry).All(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(p.Value.ID, p.Value.Cents)
	}
}
