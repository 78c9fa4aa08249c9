package docs_test

import (
	"context"
	"errors"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/stream"
)

// This file compiles the code of schemas.md.

func Example_schemas() {
	type Payment struct {
		ID       string    `avro:"id"`
		Cents    int64     `avro:"cents"`
		Currency string    `avro:"currency,default=EUR"`
		Note     *string   `avro:"note"`
		At       time.Time `avro:"at"`
	}
	type Receipt struct{ ID string }
	records := orders

	_ = func(charge func(context.Context, kafka.Decoded[Payment]) (Receipt, error)) error {
		registry, err := schema.NewRegistry(schema.Config{URL: "http://localhost:8081"})
		if err != nil {
			return err
		}
		toRecord, err := schema.Encode(ctx, registry, schema.Output{Topic: "receipts"}, func(r Receipt) []byte { return []byte(r.ID) })
		if err != nil {
			return err
		}
		payments := schema.Decode[Payment](records, registry)
		return kafka.Send(stream.Map(payments, charge), sender, toRecord).
			OnError(delegate.Production(dlq)).
			Run(ctx)
	}

	type Event interface{ Apply(context.Context) error }
	type Paid struct{ Event }
	type Refunded struct{ Event }
	_ = func(config schema.Config, paidSchema, refundedSchema string) error {
		registry, err := schema.NewRegistry(config, schema.AvroType[Paid](paidSchema), schema.AvroType[Refunded](refundedSchema))
		if err != nil {
			return err
		}
		return schema.Decode[Event](records, registry).
			Consume(func(ctx context.Context, e kafka.Decoded[Event]) error { return e.Value.Apply(ctx) }).
			OnError(delegate.Skip().ApplyTo(delegate.Is(schema.ErrOtherType)), delegate.Production(dlq)).
			Run(ctx)
	}

	_ = func(registry *schema.Registry, forget func(context.Context, string) error, save func(context.Context, string, Payment) error) {
		records.Consume(func(ctx context.Context, r *kafka.Record) error {
			id, err := schema.DecodeKey[string](ctx, registry, r)
			if err != nil {
				return err
			}
			if r.Value == nil {
				return forget(ctx, id)
			}
			payment, err := schema.DecodeValue[Payment](ctx, registry, r)
			if err != nil {
				return err
			}
			return save(ctx, id, payment)
		})
	}

	_ = func(registry *schema.Registry, output schema.Output, receipts stream.Stream[Receipt]) error {
		setKey, keyErr := schema.KeyEncoder[string](ctx, registry, output)
		setValue, valueErr := schema.ValueEncoder[Receipt](ctx, registry, output)
		if err := errors.Join(keyErr, valueErr); err != nil {
			return err
		}
		toRecord := func(receipt Receipt) (*kafka.Record, error) {
			r := &kafka.Record{Topic: output.Topic}
			return r, errors.Join(setKey(r, receipt.ID), setValue(r, receipt))
		}
		return kafka.Send(receipts, sender, toRecord).Run(ctx)
	}
}
