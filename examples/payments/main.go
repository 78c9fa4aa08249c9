// Command payments books the payments of a Kafka topic in a PostgreSQL ledger, and answers each
// with a receipt on another topic. However often it is killed, no payment is booked twice, and no
// receipt is lost or repeated. stream.go shows how.
//
// It needs the topics payments, receipts and payments.dlq, and the tables of schema.sql:
//
//	export PAYMENTS_KAFKA_BROKERS=localhost:9092 PAYMENTS_DATABASE_URL=postgres://localhost/bank
//	psql $PAYMENTS_DATABASE_URL -f examples/payments/schema.sql -c "INSERT INTO accounts VALUES ('ada')"
//	go run ./examples/payments &
//	echo 'ada={"id":"p1","account":"ada","cents":500}' | kcat -P -b localhost:9092 -t payments -K =
//	kcat -C -b localhost:9092 -t receipts
package main

import (
	"context"
	"log"
	"net"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/service"
	"github.com/aloestream/aloe/stream/streamenv"
)

type config struct {
	Service     service.Config
	Listen      string       `env:"LISTEN" envDefault:"127.0.0.1:8080"`
	Kafka       kafka.Config `envPrefix:"KAFKA_"`
	DatabaseURL string       `env:"DATABASE_URL,required"`

	Group       string `env:"GROUP" envDefault:"ledger"`
	Payments    string `env:"TOPIC" envDefault:"payments"`
	Receipts    string `env:"RECEIPTS_TOPIC" envDefault:"receipts"`
	DeadLetters string `env:"DEAD_LETTER_TOPIC" envDefault:"payments.dlq"`

	// Instance is a name that a process shares only with its successors, such as that of its pod in
	// a StatefulSet. With it, a restart after a crash does not wait for the old session to end.
	Instance string `env:"INSTANCE"`
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	cfg, err := streamenv.Load[config]("PAYMENTS_")
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		return err
	}
	return service.Run(context.Background(), listener, cfg.Service, stream.Define("payments", cfg, bookPayments))
}
