package jsonschema_test

import (
	"context"
	"fmt"
	"log"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/jsonschema"
)

// Each payment is checked against the JSON Schema that it names before it is decoded.
func Example() {
	type payment struct {
		ID    string `json:"id"`
		Cents int64  `json:"cents"`
	}
	registry, err := schema.NewRegistry(schema.Config{URL: "http://localhost:8081"}, jsonschema.Format())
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
