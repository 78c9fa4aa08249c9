package docs_test

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream/codec"
)

func Example_idempotent() {
	var db *sql.DB
	record := func(ctx context.Context, o kafka.Decoded[Order]) error {
		_, err := db.ExecContext(ctx, "INSERT INTO orders VALUES ($1, $2) ON CONFLICT (id) DO NOTHING", o.Value.ID, o.Value.Quantity)
		return err
	}
	err := kafka.Decode(orders, codec.JSON[Order]()).Consume(record).
		OnError(delegate.Production(dlq)).
		Run(ctx)
	fmt.Println(err)
}
