// Package docs_test compiles the code of the manual's pages on errors, decoding and batches.
package docs_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"net/http"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

type Order struct {
	ID       string
	Quantity int
}

func (o Order) Validate() error {
	if o.Quantity <= 0 {
		return ErrInvalid
	}
	return nil
}

var (
	ErrInvalid   = errors.New("invalid order")
	ErrDuplicate = errors.New("duplicate order")
	ErrCancelled = errors.New("cancelled order")

	ctx     = context.Background()
	cluster = kafka.Config{Brokers: []string{"localhost:9092"}}
	orders  = kafka.Receive(cluster, kafka.Subscription{Group: "pricing", Topics: []string{"orders"}})
	sender  *kafka.Sender
	dlq     delegate.Endpoint

	handle       func(context.Context, *kafka.Record) error
	toDeadLetter func(*kafka.Record, error) *kafka.Record
	alert        func(context.Context, delegate.Failure)
	audit        func(context.Context, *alo.Message, error) error
	insertAll    func(context.Context, []*kafka.Record) error
	priceAll     func(context.Context, []*kafka.Record) ([]Order, error)
	insert       func(context.Context, *kafka.Record) error
	price        func(context.Context, kafka.Decoded[Order]) (Order, error)
)

func Example_skip() {
	err := orders.Consume(handle).
		OnErrorEmitUnless(delegate.Is(ErrInvalid)).
		ResubscribeOnError("pricing").
		Run(ctx)
	fmt.Println(err)
}

func Example_production() {
	dlq := sender.Endpoint("orders.dlq")
	err := orders.Consume(handle, stream.Timeout(5*time.Second)).
		OnError(delegate.Production(dlq)).
		ResubscribeOnError("pricing").
		Run(ctx)
	fmt.Println(err)
}

func Example_productionChanged() {
	err := orders.Consume(handle).
		OnError(
			delegate.Skip().ApplyTo(delegate.Is(ErrDuplicate, ErrCancelled)),
			delegate.Production(dlq).WithRetries(5).WithBudget(100, time.Minute).Publish(alert),
		).
		Run(ctx)
	fmt.Println(err)
}

func Example_marks() {
	_ = func(status int, wait time.Duration, err error) error {
		switch status {
		case http.StatusUnprocessableEntity:
			return delegate.BadData(err)
		case http.StatusServiceUnavailable:
			return delegate.Unavailable(err)
		case http.StatusTooManyRequests:
			return delegate.RetryAfter(err, wait)
		}
		return err
	}
}

func Example_ownChain() {
	err := orders.Consume(handle).
		OnError(
			delegate.Retry(3).WithExponentialDelay(100*time.Millisecond, 2, 30*time.Second).Exclude(codec.IsBadData),
			delegate.MoveTo(dlq).Publish(alert),
		).
		Run(ctx)
	fmt.Println(err)
}

func Example_moveToTheEnd() {
	_ = orders.Consume(handle).OnError(
		delegate.MoveTo(sender.Endpoint("orders")).WithMaxRetries(10),
		delegate.MoveTo(dlq),
	)
}

func Example_requeue() {
	err := orders.Consume(handle).
		OnError(
			delegate.Requeue().WithMaxRetries(4).Exclude(codec.IsBadData),
			delegate.MoveTo(dlq),
		).
		Run(ctx)
	fmt.Println(err)
}

func Example_transform() {
	tagged := delegate.MoveTo(dlq).Transform(func(m alo.Message, err error) alo.Message {
		return m.WithHeaders(alo.Header{Key: "x-invalid", Value: fmt.Append(nil, errors.Is(err, ErrInvalid))})
	})
	_ = tagged
}

func Example_delegate() {
	deadLetter := delegate.Sending(sender.SendRecord, toDeadLetter).ErrorMustMatch(delegate.Is(ErrInvalid))
	err := orders.AddErrorDelegation(deadLetter).
		Consume(handle).
		OnErrorDelegate().
		ResubscribeOnError("pricing").
		Run(ctx)
	fmt.Println(err)
}

func Example_customPolicy() {
	auditAndSkip := delegate.PolicyFunc(func(ctx context.Context, f delegate.Failure) (delegate.Decision, error) {
		return delegate.Decision{Action: delegate.ActionSkip}, audit(ctx, f.Source, f.Err)
	})
	policy := delegate.Custom(auditAndSkip).ApplyTo(delegate.Is(ErrInvalid))
	_ = policy
}

func Example_decode() {
	decoded := kafka.Decode(orders, codec.JSON[Order]().Validate(Order.Validate))
	toRecord := kafka.Encode("orders.priced", codec.ToJSON[Order], func(o Order) []byte { return []byte(o.ID) })
	err := kafka.Send(stream.Map(decoded, price), sender, toRecord).
		OnError(delegate.MoveTo(dlq).ApplyTo(codec.IsBadData)).
		Run(ctx)
	slog.Error("stopped", "error", err)
}

func Example_consumeBatches() {
	err := stream.ConsumeBatches(orders, 1000, time.Second, insertAll).
		OnError(delegate.Production(dlq)).
		Run(ctx)
	fmt.Println(err)
}

func Example_mapBatches() {
	priced := stream.MapBatches(orders, 100, 50*time.Millisecond, priceAll)
	sent := kafka.Send(priced, sender, kafka.Encode("orders.priced", codec.ToJSON[Order], nil))
	_ = sent
}

func Example_batchesByGroup() {
	group := func(r *kafka.Record) uint32 { return crc32.ChecksumIEEE(r.Key) % 8 }
	saved := stream.ConsumeBatches(stream.ConcurrentByKey(orders, 8, group), 1000, time.Second, insertAll)
	fmt.Println(saved.Run(ctx))
}

func Example_maxBytes() {
	limit := stream.MaxBytes(5<<20, func(r *kafka.Record) int { return len(r.Value) })
	saved := stream.ConsumeBatches(orders, 1000, time.Second, insertAll, limit)
	_ = saved
}

func Example_memberErrors() {
	insertEach := func(ctx context.Context, batch []*kafka.Record) error {
		errs := make(stream.MemberErrors, len(batch))
		for i, r := range batch {
			errs[i] = insert(ctx, r)
		}
		return errs
	}
	_ = insertEach
}
