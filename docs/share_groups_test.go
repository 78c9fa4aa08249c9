package docs_test

import (
	"fmt"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
)

func Example_shareGroup() {
	jobs := kafka.ReceiveShared(cluster, kafka.ShareSubscription{Group: "thumbnails", Topics: []string{"uploads"}, Prefetch: 32})
	err := jobs.Concurrent(16).Consume(handle).
		OnError(delegate.Requeue().WithMaxRetries(3), delegate.MoveTo(dlq)).
		Run(ctx)
	fmt.Println(err)
}
