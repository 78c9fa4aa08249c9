package streamsql_test

import (
	"context"
	"database/sql"
	"log"
	"os"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/streamsql"
)

// Each payment changes its account's balance once, however often Kafka delivers it.
func ExampleConsume() {
	type payment struct {
		Account string
		Cents   int64
	}
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL")) // import the driver for its side effect
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	book := func(ctx context.Context, tx *sql.Tx, p kafka.Decoded[payment]) error {
		_, err := tx.ExecContext(ctx, `UPDATE accounts SET balance = balance + $1 WHERE id = $2`, p.Value.Cents, p.Value.Account)
		return err
	}
	records := kafka.Receive(kafka.Config{Brokers: []string{"localhost:9092"}}, kafka.Subscription{Group: "billing", Topics: []string{"payments"}})
	payments := kafka.Decode(records, codec.JSON[payment]())
	log.Print(streamsql.Consume(payments, streamsql.Inbox{DB: db, Name: "ledger"}, book).Run(context.Background()))
}
