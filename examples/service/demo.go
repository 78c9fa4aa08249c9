package main

import (
	"context"
	"errors"
	"time"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

// onDemoCluster calls run with an embedded cluster on which orders keep arriving. A real service
// would read a kafka.Config from its environment instead.
func onDemoCluster(run func(kafka.Config) error) error {
	embedded, err := kafkatest.Start(kafkatest.WithTopics(4, "orders", "orders.priced", "orders.dlq"))
	if err != nil {
		return err
	}
	defer embedded.Close()
	cluster := kafka.Config{Brokers: embedded.Brokers()}

	ctx, stop := context.WithCancel(context.Background())
	placed := make(chan error, 1)
	go func() { placed <- placeOrders(ctx, cluster) }()
	err = run(cluster)
	stop()
	return errors.Join(err, <-placed)
}

// placeOrders places 50 orders a second until ctx ends. One in 200 has no quantity.
func placeOrders(ctx context.Context, cluster kafka.Config) error {
	sender, err := kafka.NewSender(cluster)
	if err != nil {
		return err
	}
	defer sender.Close()
	orders := stream.FromSeq(func(yield func(order) bool) {
		for id := 0; yield(order{ID: id, Quantity: id % 200}); id++ {
			time.Sleep(20 * time.Millisecond)
		}
	})
	err = kafka.Send(orders, sender, kafka.Encode("orders", codec.ToJSON[order], order.key)).Run(ctx)
	if ctx.Err() != nil {
		return nil
	}
	return err
}
