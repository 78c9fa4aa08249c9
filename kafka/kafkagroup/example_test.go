package kafkagroup_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkagroup"
)

func Example() {
	ctx, cluster := context.Background(), kafka.Config{Brokers: []string{"localhost:9092"}}
	group, err := kafkagroup.Open(ctx, cluster, "pricing")
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()
	plan, err := group.PlanSeek(ctx, kafkagroup.Seek{To: kafkagroup.At(time.Now().Add(-2 * time.Hour))})
	if err == nil {
		err = group.Apply(ctx, plan)
	}
	fmt.Println(plan.Changes, err)
}
