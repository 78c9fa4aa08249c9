package docs_test

import (
	"context"
	"fmt"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
)

var (
	midnight  time.Time
	loadCache func(context.Context, string, int32) error
	dropCache func(string, int32)
)

func Example_readBetweenTimes() {
	yesterday := kafka.Read(cluster, kafka.Selection{
		Topics: []string{"orders"},
		From:   kafka.At(midnight.AddDate(0, 0, -1)),
		To:     midnight,
	})
	err := yesterday.Consume(handle).OnError(delegate.Production(dlq)).ResubscribeOnError("backfill").Run(ctx)
	fmt.Println(err)
}

func Example_readBetweenOffsets() {
	p := kafka.TopicPartition{Topic: "orders", Partition: 3}
	hundred := kafka.Read(cluster, kafka.Selection{
		Partitions:  []kafka.TopicPartition{p},
		FromOffsets: map[kafka.TopicPartition]int64{p: 1200},
		ToOffsets:   map[kafka.TopicPartition]int64{p: 1300},
	})
	fmt.Println(hundred.Consume(handle).Run(ctx))
}

func Example_partitionEvents() {
	watched := kafka.OnPartitionEvent(orders, func(ctx context.Context, e kafka.PartitionEvent) error {
		if e.Change == kafka.Assigned {
			return loadCache(ctx, e.Topic, e.Partition)
		}
		dropCache(e.Topic, e.Partition)
		return nil
	})
	fmt.Println(watched.Consume(handle).Run(ctx))
}

func Example_priorities() {
	subscription := kafka.Subscription{
		Group:      "pricing",
		Topics:     []string{"orders.express", "orders", "orders.backfill"},
		Priorities: map[string]int{"orders.express": 1, "orders.backfill": -1},
	}
	fmt.Println(kafka.Receive(cluster, subscription).Consume(handle).Run(ctx))
}
