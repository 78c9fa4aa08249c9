package streamsql

import (
	"context"
	"database/sql"
	"reflect"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/internal/jsontype"
)

// Consume calls f with each value that the inbox has not recorded, and commits f's changes together
// with the record. It passes every element on, also one that has been handled before.
func Consume[T any](s stream.Stream[T], inbox Inbox, f func(context.Context, *sql.Tx, T) error, opts ...stream.StepOption) stream.Stream[T] {
	s, h := open(s, inbox, f != nil, func(ctx context.Context, tx *sql.Tx, values []T) ([]noResult, error) {
		return make([]noResult, 1), f(ctx, tx, values[0])
	})
	return s.Consume(func(ctx context.Context, v T) error {
		_, err := h.handleOne(ctx, v)
		return err
	}, named(inbox, opts)...)
}

// Map is [Consume] for a handler whose result goes on. The result is stored with the record, as
// JSON, and what is passed on is always read from that JSON. So a redelivery yields the very same
// value. A type that JSON would lose a part of, such as an unexported field, is refused.
func Map[T, U any](s stream.Stream[T], inbox Inbox, f func(context.Context, *sql.Tx, T) (U, error), opts ...stream.StepOption) stream.Stream[U] {
	s, h := open(s, inbox, f != nil, func(ctx context.Context, tx *sql.Tx, values []T) ([]U, error) {
		result, err := f(ctx, tx, values[0])
		return []U{result}, err
	})
	return stream.Map(s, h.handleOne, named(inbox, opts)...)
}

// ConsumeBatches is [Consume] with one transaction for each batch of [stream.ConsumeBatches], and the
// same search for the members at fault. f gets only the members that the inbox has not recorded.
//
// If f returns [stream.MemberErrors], the transaction is rolled back, and f is called again without
// the members that it has blamed.
func ConsumeBatches[T any](s stream.Stream[T], inbox Inbox, size int, wait time.Duration,
	f func(context.Context, *sql.Tx, []T) error, opts ...stream.StepOption,
) stream.Stream[T] {
	s, h := open(s, inbox, f != nil, func(ctx context.Context, tx *sql.Tx, values []T) ([]noResult, error) {
		return make([]noResult, len(values)), f(ctx, tx, values)
	})
	return stream.ConsumeBatches(s, size, wait, func(ctx context.Context, values []T) error {
		_, err := h.handleBatch(ctx, values)
		return err
	}, named(inbox, opts)...)
}

// MapBatches is [ConsumeBatches] for a handler that returns one result for each value, in order.
// The results are stored and passed on as by [Map].
func MapBatches[T, U any](s stream.Stream[T], inbox Inbox, size int, wait time.Duration,
	f func(context.Context, *sql.Tx, []T) ([]U, error), opts ...stream.StepOption,
) stream.Stream[U] {
	s, h := open(s, inbox, f != nil, f)
	return stream.MapBatches(s, size, wait, h.handleBatch, named(inbox, opts)...)
}

// open returns the handler of a step, and s with the checks that the step needs. After a mistake,
// it returns a stream whose Run reports that before anything is consumed.
func open[T, U any](s stream.Stream[T], inbox Inbox, given bool, f func(context.Context, *sql.Tx, []T) ([]U, error)) (stream.Stream[T], *handler[T, U]) {
	_, discards := any(*new(U)).(noResult)
	h := &handler[T, U]{table: newTable(inbox), f: f, stores: !discards}
	err := inbox.check()
	if _, lost := jsontype.Check(reflect.TypeFor[U](), jsontype.AllowOmitted); lost != nil {
		err = configError("the results of inbox %q are stored as JSON, which cannot restore them: %v; "+
			`return another type, or tag the field json:"-"`, inbox.Name, lost)
	}
	if !given {
		err = configError("the handler of inbox %q is nil", inbox.Name)
	}
	if err != nil {
		return stream.FromSource(broker.Invalid[T](err)), h
	}
	return s.OnLaneEvent(h.table.handleLaneEvent), h
}

func named(inbox Inbox, opts []stream.StepOption) []stream.StepOption {
	return append([]stream.StepOption{stream.Named("Inbox(" + inbox.Name + ")")}, opts...)
}

func (h *handler[T, U]) handleOne(ctx context.Context, value T) (result U, err error) {
	results, err := h.handle(ctx, []context.Context{ctx}, []T{value})
	if err != nil {
		return result, err
	}
	return results[0], nil
}

func (h *handler[T, U]) handleBatch(ctx context.Context, values []T) ([]U, error) {
	return h.handle(ctx, alo.MembersOf(ctx), values)
}
