package docs_test

import (
	"log"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

func Example_kafka() {
	cluster := kafka.Config{Brokers: []string{"localhost:9092"}}
	sender, err := kafka.NewSender(cluster)
	if err != nil {
		log.Fatal(err)
	}
	defer sender.Close()

	records := kafka.Receive(cluster, kafka.Subscription{Group: "pricing", Topics: []string{"orders"}})
	priced := stream.Map(kafka.Decode(records, codec.JSON[Order]()), price)
	err = kafka.Send(priced, sender, kafka.Encode("orders.priced", codec.ToJSON[Order], nil)).
		OnError(delegate.Production(sender.Endpoint("orders.dlq"))).
		ResubscribeOnError("pricing").
		Run(ctx)
	log.Print(err)
}
