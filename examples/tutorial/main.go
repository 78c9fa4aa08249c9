// This program prices the orders on the Kafka broker at $ALOE_BROKERS until it is stopped.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/aloestream/aloe/kafka"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, kafka.Config{Brokers: []string{os.Getenv("ALOE_BROKERS")}}); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, cluster kafka.Config) error {
	sender, err := kafka.NewSender(cluster)
	if err != nil {
		return err
	}
	defer sender.Close()

	records := kafka.Receive(cluster, kafka.Subscription{Group: "pricing", Topics: []string{"orders"}})
	return pricing(records, sender).ResubscribeOnError("pricing").Run(ctx)
}
