// Outage shows how delegate.Production keeps a database's outage from pouring a topic into its
// dead-letter topic. It holds the stream while the database is down, and goes on afterwards.
package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/examples/internal/demo"
	"github.com/aloestream/aloe/kafka"
)

func main() { demo.Run(run, "known", "known.dlq", "unknown", "unknown.dlq") }

func run(ctx context.Context, k *demo.Kafka) error {
	fmt.Println("When the outage's error is marked, only the poison is dead-lettered:")
	if err := saveAll(ctx, k, "known", delegate.Unavailable(errDown)); err != nil {
		return err
	}
	fmt.Println("When it is not, a budget of 3 a minute limits the damage:")
	return saveAll(ctx, k, "unknown", errDown)
}

// saveAll saves 1,000 records, of which one is poison, through an outage with the given error.
func saveAll(ctx context.Context, k *demo.Kafka, topic string, outage error) error {
	values := slices.Repeat([]string{"good"}, 1000)
	values[100] = "poison"
	if err := k.Seed(topic, values...); err != nil {
		return err
	}
	// The default waits suit a real outage, and would make this one slow to watch.
	const soon = 50 * time.Millisecond
	policy := delegate.Production(k.Sender.Endpoint(topic+".dlq")).
		WithBudget(3, time.Minute).WithRetryDelay(soon, soon).WithProbeDelay(soon, soon)
	db := &database{outage: outage}
	if err := k.Receive(topic).Consume(db.save).OnError(policy).Run(ctx); err != nil {
		return err
	}
	letters, err := k.Records(topic + ".dlq")
	if err != nil {
		return err
	}
	fmt.Printf("  %d saved, %d dead-lettered\n", db.rows, len(letters))
	return nil
}

var errDown = errors.New("the database is starting up")

// database goes down after 500 rows, and is back once it has refused 15 calls.
type database struct {
	outage        error
	rows, refused int
}

func (db *database) save(_ context.Context, r *kafka.Record) error {
	if db.rows == 500 {
		switch db.refused++; {
		case db.refused == 1:
			fmt.Println("  the database is down")
			return db.outage
		case db.refused <= 15:
			return db.outage
		}
		fmt.Println("  the database is back")
	}
	if string(r.Value) == "poison" {
		return errors.New("the row violates a constraint")
	}
	db.rows++
	return nil
}
