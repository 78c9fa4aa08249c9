package main

import (
	"context"
	"database/sql"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/streamsql"
)

// workers is how many accounts are worked on at once, each over a connection of its own.
const workers = 8

// bookPayments joins two transactions. PostgreSQL's books a payment, and keeps its receipt in the
// inbox. Kafka's then writes that receipt, and commits the payment's offset. After a crash between
// the two, the payment comes again, and the inbox passes its receipt on without calling book.
func bookPayments(_ context.Context, cfg config, setup *stream.Setup) (stream.Pipeline, error) {
	db, err := sql.Open("pgx", cfg.DatabaseURL)
	if err != nil {
		return nil, err
	}
	setup.DeferClose(db)
	db.SetMaxOpenConns(workers)
	db.SetMaxIdleConns(workers)

	sender, err := kafka.NewSender(cfg.Kafka)
	if err != nil {
		return nil, err
	}
	setup.Defer(sender.Close)

	payments := stream.ConcurrentByKey(receivePayments(cfg), workers, func(p payment) string { return p.Account })
	// A payment that its sender repeats is booked once too, and is answered again with the same receipt.
	payments = streamsql.Identify(payments, func(p payment) string { return p.ID })
	receipts := streamsql.Map(payments, streamsql.Inbox{DB: db, Name: "ledger"}, book, stream.Timeout(10*time.Second))

	return kafka.Send(receipts, sender, kafka.Encode(cfg.Receipts, codec.ToJSON[receipt], receipt.key)).
		OnError(delegate.Production(sender.Endpoint(cfg.DeadLetters))).
		ResubscribeOnError("payments"), nil
}

// receivePayments reads a topic whose key is the account, so that each account's payments are in order.
func receivePayments(cfg config) stream.Stream[payment] {
	cluster := cfg.Kafka
	if cfg.Instance != "" {
		cluster.Options = []kgo.Opt{kgo.InstanceID(cfg.Instance)}
	}
	records := kafka.Receive(cluster, kafka.Subscription{Group: cfg.Group, Topics: []string{cfg.Payments}, ExactlyOnce: true})

	decode := codec.JSON[payment]().Validate(payment.validate)
	return stream.Map(records, func(_ context.Context, r *kafka.Record) (payment, error) { return decode(r.Value) }, stream.Named("decode"))
}
