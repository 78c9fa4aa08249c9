package acceptance_test

import (
	"context"
	"iter"
	"time"

	"github.com/reactivex/rxgo/v2"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/rx"
	"github.com/aloestream/aloe/stream/state"
)

// Programs outside this repository are compiled against the calls in this file, so it must
// compile as it is. The calls are spelled out because a function may gain variadic options.

type (
	ctx     = context.Context
	in      struct{}
	out     struct{}
	matcher = func(error) bool
)

// is compiles only if its argument can be used as a T.
func is[T any](T) {}

func _(ack func(), nack func(error), err error) {
	a := alo.New(in{}, ack, nack)
	is[alo.Alo[in]](a)
	is[in](a.Value())
	is[ctx](a.Context())
	a.Ack()
	a.Nack(err)
}

func _(c ctx, s stream.Stream[in], seq iter.Seq[in], elements []alo.Alo[in], size int, wait time.Duration,
	one func(ctx, in) (out, error), many func(ctx, in) ([]out, error), each func(ctx, in) error, all func(ctx, []in) error,
	key func(in) string, keep func(in) bool, match matcher, policies []delegate.Policy, d delegate.ErrorDelegator[in],
) {
	is[stream.Stream[out]](stream.Map[in, out](s, one))
	is[stream.Stream[out]](stream.FlatMap[in, out](s, many))
	is[stream.Stream[[]in]](stream.Batch[in](s, size, wait))
	is[stream.Stream[out]](stream.MapBatches[in, out](s, size, wait, func(ctx, []in) ([]out, error) { return nil, nil }))
	is[error](s.Run(c))
	is[[]stream.Stream[in]]([]stream.Stream[in]{
		stream.FromSeq[in](seq),
		stream.FromAlos[in](elements...),
		stream.ConsumeBatches[in](s, size, wait, all),
		stream.ConcurrentByKey[in, string](s, size, key),
		s.Filter(keep),
		s.Consume(each),
		s.OnError(policies...),
		s.OnErrorEmit(),
		s.OnErrorDelegate(),
		s.OnErrorEmitUnless(match),
		s.OnErrorDelegateUnless(match),
		s.AddErrorDelegation(d),
		s.ResubscribeOnError("name"),
	})
}

func _(f func(ctx, in, error) error, send func(ctx, out) error, compose func(in, error) out, target error) {
	is[interface{ Delegate(ctx, in, error) error }](delegate.ErrorDelegator[in](nil))
	is[delegate.ErrorDelegator[in]](delegate.Func[in](f))
	is[delegate.ErrorDelegator[in]](delegate.Sending[in, out](send, compose).ErrorMustMatch(delegate.Is(target)))
	is[matcher](delegate.As[*time.ParseError]())
}

// ruled and delayed are the methods that policies share, each of which returns the policy's own type.
type (
	ruled[P any] interface {
		delegate.Policy
		ApplyTo(matcher) P
		Exclude(matcher) P
		ApplyWhen(func(delegate.Failure) bool) P
		Publish(func(ctx, delegate.Failure)) P
	}
	delayed[P any] interface {
		ruled[P]
		WithInterval(time.Duration) P
		WithIncrementalDelay(initial, step, longest time.Duration) P
		WithExponentialDelay(initial time.Duration, factor float64, longest time.Duration) P
		WithJitter(float64) P
	}
)

func hasRules[P ruled[P]](P)    {}
func hasDelays[P delayed[P]](P) {}

func _(endpoint delegate.Endpoint, n int, d time.Duration, transform func(alo.Message, error) alo.Message) {
	hasRules(delegate.Stop())
	hasRules(delegate.Skip().WithBudget(n, d))
	hasRules(delegate.MoveTo(endpoint).WithMaxRetries(n).Transform(transform).WithDelay(d).WithBudget(n, d))
	hasDelays(delegate.Retry(n))
	hasDelays(delegate.RetryForever())
	hasDelays(delegate.Hold())
}

func _(c ctx, s stream.Stream[in], r *kgo.Record, toRecord func(in) (*kafka.Record, error)) {
	config := kafka.Config{Brokers: []string{}, Options: []kgo.Opt{}}
	is[stream.Stream[*kgo.Record]](kafka.Receive(config, kafka.Subscription{Group: "", Topics: []string{}}))
	sender, err := kafka.NewSender(config)
	is[error](err)
	is[*kafka.Sender](sender)
	is[error](sender.SendRecord(c, r))
	is[delegate.Endpoint](sender.Endpoint("topic"))
	is[stream.Stream[kafka.Result]](kafka.Send[in](s, sender, toRecord))
	sender.Close()
}

func _(s stream.Stream[in], key func(in) string, at func(in) time.Time, fold func(ctx, out, in) (out, error), d time.Duration) {
	is[error](state.ErrLate)
	is[stream.Stream[state.Keyed[out]]](state.Aggregate[in, out](s, "store", key, fold))
	is[stream.Stream[state.Windowed[out]]](state.Window[in, out](s, "store", state.Windows{Size: d, Advance: d, Grace: d}, key, at, fold))
	is[out](state.Keyed[out]{Key: ""}.Value)
	is[out](state.Windowed[out]{Key: "", Start: time.Time{}, End: time.Time{}}.Value)
}

func _(m *mqtt.Message) {
	config := mqtt.Config{URL: "mqtt://host:1883", ClientID: ""}
	is[stream.Stream[*mqtt.Message]](mqtt.Receive(config, mqtt.Subscription{Filters: []string{}}))
	is[string](m.Topic)
	is[[]byte](m.Payload)
	sender, err := mqtt.NewSender(config)
	is[error](err)
	is[*mqtt.Sender](sender)
	is[delegate.Endpoint](sender.Endpoint("topic"))
	sender.Close()
}

func _(s stream.Stream[in], expand func(ctx, in) rxgo.Observable, handle func(ctx, in, error) rxgo.Observable) {
	is[stream.Stream[out]](rx.FlatMap[out](s, expand))
	is[delegate.ErrorDelegator[in]](rx.Delegator[in](handle))
}

// The three ways to write the main job.
//
//nolint:ineffassign,staticcheck // the errors are there to have their types checked
func _(ctx ctx, ErrInvalid error, handle func(ctx, *kafka.Record) error, price func(ctx, *kafka.Record) (out, error),
	toRecord func(out) (*kafka.Record, error), toDeadLetter func(*kafka.Record, error) *kafka.Record,
) error {
	cluster := kafka.Config{Brokers: []string{"localhost:9092"}}
	sender, err := kafka.NewSender(cluster)
	orders := kafka.Receive(cluster, kafka.Subscription{Group: "pricing", Topics: []string{"orders"}})

	// 1. A handler with policies.
	err = orders.Consume(handle).
		OnError(
			delegate.Retry(3).WithExponentialDelay(100*time.Millisecond, 2, 30*time.Second).Exclude(delegate.Is(ErrInvalid)),
			delegate.MoveTo(sender.Endpoint("orders.dlq")),
		).
		Run(ctx)

	// 2. Emission: skip invalid records, resubscribe on any other error.
	err = kafka.Send(stream.Map(orders, price), sender, toRecord).
		OnErrorEmitUnless(delegate.Is(ErrInvalid)).
		ResubscribeOnError("pricing").
		Run(ctx)

	// 3. Delegation: dead-letter invalid records, resubscribe on any other error.
	deadLetter := delegate.Sending(sender.SendRecord, toDeadLetter).ErrorMustMatch(delegate.Is(ErrInvalid))
	err = kafka.Send(stream.Map(orders.AddErrorDelegation(deadLetter), price), sender, toRecord).
		OnErrorDelegate().
		ResubscribeOnError("pricing").
		Run(ctx)
	return err
}
