package protobuf_test

import (
	"context"
	"fmt"
	"log"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/protobuf"
)

// Here Int64Value stands for a message type of your own, such as *pb.Payment.
func Example() {
	registry, err := schema.NewRegistry(schema.Config{URL: "http://localhost:8081"}, protobuf.Type[*wrapperspb.Int64Value]())
	if err != nil {
		log.Fatal(err)
	}

	records := kafka.Receive(kafka.Config{Brokers: []string{"localhost:9092"}}, kafka.Subscription{Group: "billing", Topics: []string{"payments"}})
	for p, err := range schema.Decode[*wrapperspb.Int64Value](records, registry).All(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(p.Value.GetValue())
	}
}
