package docs_test

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/streamsql"
)

type Payment struct {
	ID, Account string
	Cents       int64
}

type Receipt struct {
	Payment string
	Balance int64
}

var (
	db       *sql.DB
	payments = kafka.Decode(orders, codec.JSON[Payment]())
	bookAll  func(context.Context, *sql.Tx, []kafka.Decoded[Payment]) ([]Receipt, error)
)

func book(ctx context.Context, tx *sql.Tx, p kafka.Decoded[Payment]) (Receipt, error) {
	receipt := Receipt{Payment: p.Value.ID}
	err := tx.QueryRowContext(ctx, `UPDATE accounts SET balance = balance + $1 WHERE id = $2 RETURNING balance`,
		p.Value.Cents, p.Value.Account).Scan(&receipt.Balance)
	return receipt, err
}

func Example_inbox() {
	ledger := streamsql.Inbox{DB: db, Name: "ledger"}
	receipts := streamsql.Map(payments, ledger, book, stream.Timeout(10*time.Second))
	err := kafka.Send(receipts, sender, kafka.Encode("receipts", codec.ToJSON[Receipt], nil)).
		OnError(delegate.Production(dlq)).
		Run(ctx)
	fmt.Println(err)
}

func Example_identify() {
	ledger := streamsql.Inbox{DB: db, Name: "ledger"}
	identified := streamsql.Identify(payments, func(p kafka.Decoded[Payment]) string { return p.Value.ID })
	receipts := streamsql.MapBatches(identified, ledger, 500, 50*time.Millisecond, bookAll)
	_ = receipts
}
