package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

func failWith(err error) func(context.Context, *kafka.Record) error {
	return func(context.Context, *kafka.Record) error { return err }
}

func TestDeadLetterIsTheRecordAsReceived(t *testing.T) {
	w := anyBroker(t)
	in, out, dlq, sender := w.topic(1), w.topic(1), w.topic(1), w.sender()
	headers := []kgo.RecordHeader{{Key: "h", Value: []byte{0xff, 0}}, {Key: "nil"}, {Key: "h", Value: []byte{}}, {Key: "\xfe", Value: []byte("x")}}
	originals := []*kafka.Record{
		{Topic: in, Key: []byte{0, 0xff}, Value: []byte("value"), Headers: headers},
		{Topic: in, Key: []byte{}, Value: nil},
		{Topic: in, Key: nil, Value: []byte{}},
	}
	require.NoError(t, w.cluster.Produce(originals...))

	cause := fmt.Errorf("outer: %w", errors.Join(errBad, fmt.Errorf("inner: %w", &fs.PathError{Op: "open", Err: timeoutError{}})))
	relay := kafka.Send(w.bounded(in), sender, func(r *kafka.Record) (*kafka.Record, error) {
		for i := range r.Headers {
			r.Headers[i] = kgo.RecordHeader{Key: "changed"}
		}
		r.Topic, r.Key, r.Value, r.Offset = out, append(r.Key, "more"...), append(r.Value, "more"...), 99
		return r, nil
	}).Check(func(kafka.Result) error { return cause }, stream.Named("audit"))
	require.NoError(t, finish(w, relay.OnError(delegate.MoveTo(sender.Endpoint(dlq)).ApplyTo(delegate.As[*fs.PathError]()))))

	letters := w.records(dlq)
	require.Len(t, letters, 3)
	for i, letter := range letters {
		assert.Equal(t, originals[i].Key, letter.Key)
		assert.Equal(t, originals[i].Value, letter.Value)
		assert.Equal(t, fmt.Sprint(i), header(letter, delegate.HeaderSourceOffset))
	}
	assert.Equal(t, headers, letters[0].Headers[:4])
	assert.Equal(t, in, header(letters[0], delegate.HeaderSourceTopic))
	assert.Equal(t, w.group, header(letters[0], delegate.HeaderSourceGroup))
	assert.Equal(t, "kafka_test.timeoutError in audit", header(letters[0], delegate.HeaderFailureReason))
}

type timeoutError struct{}

func (timeoutError) Error() string { return "timed out" }

func TestUndecodableRecordBetweenGoodOnes(t *testing.T) {
	w := anyBroker(t)
	type order struct{ ID int }
	in, out, dlq, sender := w.filled(`{"ID":1}`, "\xff{", `{"ID":2}`), w.topic(1), w.topic(1), w.sender()
	orders := kafka.Decode(w.bounded(in), codec.JSON[order]())
	ids := stream.Map(orders, func(_ context.Context, o kafka.Decoded[order]) (int, error) {
		return o.Value.ID*10 + int(o.Record.Offset), nil
	})
	require.NoError(t, finish(w, kafka.Send(ids, sender, kafka.Encode(out, codec.ToJSON[int], func(int) []byte { return []byte("k") })).
		OnError(delegate.MoveTo(sender.Endpoint(dlq)).ApplyTo(codec.IsBadData))))

	assert.Equal(t, []string{"10", "22"}, w.values(out))
	assert.Equal(t, "k", keyOf(w.records(out)[0]))
	assert.Equal(t, []string{"\xff{"}, w.values(dlq))
	assert.Contains(t, header(w.records(dlq)[0], delegate.HeaderFailureReason), " in Decode(kafka_test.order)")
	assert.ErrorIs(t, finish(w, kafka.Decode[order](w.bounded(in), nil)), stream.ErrConfig)
}

func (w *world) assertLettersShrinkInOrder() {
	const limit = 10_000
	in, dlq := w.topic(1), w.topic(1, "max.message.bytes", fmt.Sprint(limit))
	values := []string{"small", string(noise(limit - 615 - len(dlq))), "between", string(noise(limit - 135 - len(dlq))), "after"}
	w.produce(in, 0, values...)
	move := func() error {
		return finish(w, w.bounded(in).Consume(failWith(fmt.Errorf("%x", noise(100_000)))).OnError(delegate.MoveTo(w.sender().Endpoint(dlq))))
	}
	require.NoError(w, move())
	letters := w.records(dlq)
	require.True(w, slices.Equal(values, valuesOf(letters)), "the payloads or their order changed")
	var lengths []int
	for _, letter := range letters {
		lengths = append(lengths, len(header(letter, delegate.HeaderErrorMessage)))
		assert.Equal(w, "1", header(letter, delegate.HeaderFailedAttempts))
	}
	assert.Equal(w, []int{1024, 64, 1024, 0, 1024}, lengths)

	w.produce(in, 0, string(noise(limit-50)))
	assert.ErrorIs(w, move(), kerr.MessageTooLarge)
	assert.EqualValues(w, 5, w.committed(in, 0))
}

func TestLettersShrinkInOrder(t *testing.T) { anyBroker(t).assertLettersShrinkInOrder() }

func TestLettersShrinkWhenTheLimitIsUnknown(t *testing.T) {
	virtual(t, func(w *world) {
		w.hideTopicConfigs()
		w.assertLettersShrinkInOrder()
	})
}

func TestHeadersPlateauOverManyMoves(t *testing.T) {
	w := anyBroker(t)
	topic, dlq, sender := w.filled("bad"), w.topic(1), w.with(kgo.ProducerLinger(0)).sender()
	start(w, w.receive(topic).Consume(func(ctx context.Context, _ *kafka.Record) error {
		return fmt.Errorf("failure %d", stream.FailedAttempts(ctx)+1)
	}).OnError(delegate.MoveTo(sender.Endpoint(topic)).WithMaxRetries(200), delegate.MoveTo(sender.Endpoint(dlq))))
	w.awaitCommit(topic, 0, 201)

	letter := w.records(dlq)[0]
	assert.Len(t, letter.Headers, len(w.records(topic)[2].Headers))
	assert.Equal(t, "0", header(letter, delegate.HeaderOriginOffset))
	assert.Equal(t, "failure 201", header(letter, delegate.HeaderErrorMessage))
}

func TestMovesAreCheckedAtTheStart(t *testing.T) {
	w := anyBroker(t)
	topic, other, sender := w.filled("0"), w.topic(1), w.sender()
	byPattern := kafka.Subscription{Group: w.group, Patterns: []string{regexp.QuoteMeta(topic[:len(topic)-2]) + ".*"}}
	for _, test := range []struct {
		subscription kafka.Subscription
		policy       delegate.Policy
		want         string
	}{
		{w.subscription(topic), delegate.MoveTo(sender.Endpoint("missing")), `"missing" does not exist`},
		{w.subscription(topic), delegate.MoveTo(sender.Endpoint(topic)), "own subscription"},
		{byPattern, delegate.MoveTo(sender.Endpoint(topic)), "own subscription"},
		{w.subscription(topic, other), delegate.MoveTo(sender.Endpoint(other)).WithDelay(time.Second).WithMaxRetries(1), "retry topics"},
	} {
		var seen log
		err := finish(w, kafka.Receive(w.config, test.subscription).Consume(seen.add).OnError(test.policy).ResubscribeOnError("test"))
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, test.want)
		assert.Zero(t, seen.count())
	}
}

func TestMoveToTheSameNameOnAnotherCluster(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("bad")
	other := newWorld(t, kafkatest.New(t, kafkatest.WithTopics(1, topic)))
	require.NoError(t, finish(w, w.bounded(topic).Consume(failing("bad")).OnError(delegate.MoveTo(other.sender().Endpoint(topic)))))
	assert.Equal(t, []string{"bad"}, other.values(topic))
}

func TestDelegationSendsADeadLetter(t *testing.T) {
	w := anyBroker(t)
	topic, dlq := w.filled("0", "bad", "2"), w.topic(1)
	deadLetter := delegate.Sending(w.sender().SendRecord, func(r *kafka.Record, _ error) *kafka.Record {
		return &kafka.Record{Topic: dlq, Value: r.Value}
	})
	require.NoError(t, finish(w, w.bounded(topic).AddErrorDelegation(deadLetter).Consume(failing("bad")).OnErrorDelegate()))
	assert.Equal(t, []string{"bad"}, w.values(dlq))
	assert.EqualValues(t, 3, w.committed(topic, 0))
}

func TestOutageIsNotPoison(t *testing.T) {
	t.Parallel()
	const budget = 20
	for name, test := range map[string]struct {
		policies    func(delegate.MovePolicy) []delegate.Policy
		mostLetters int
	}{
		"classified": {func(move delegate.MovePolicy) []delegate.Policy {
			return []delegate.Policy{delegate.Hold().ApplyTo(delegate.Is(errDown)), delegate.Retry(3), move}
		}, 3},
		"with a budget": {func(move delegate.MovePolicy) []delegate.Policy {
			return []delegate.Policy{delegate.Retry(3), move.WithBudget(budget, 5*time.Minute), delegate.Hold()}
		}, budget + 3},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				topic, dlq := w.topic(4), w.topic(1)
				for partition := range 4 {
					values := numbers(partition*2500, (partition+1)*2500)
					if partition < 3 {
						values = slices.Insert(values, 1200*partition, "poison")
					}
					w.produce(topic, int32(partition), values...)
				}
				var (
					seen   log
					outage atomic.Pointer[time.Time]
				)
				subscription := kafka.Subscription{Group: w.group, Topics: []string{topic}}
				run := start(w, kafka.Receive(w.config, subscription).Consume(func(ctx context.Context, r *kafka.Record) error {
					if seen.count() >= 3000 {
						outage.CompareAndSwap(nil, new(time.Now()))
					}
					if began := outage.Load(); began != nil && time.Since(*began) < time.Minute {
						return errDown
					}
					if string(r.Value) == "poison" {
						return errBad
					}
					return seen.add(ctx, r)
				}).OnError(test.policies(delegate.MoveTo(w.sender().Endpoint(dlq)))...))
				w.awaitCount(&seen, 3000)
				joins := w.countJoins()
				time.Sleep(7 * time.Minute)

				assert.Zero(w, w.lag(topic))
				assert.Zero(w, joins.Hits())
				assert.NoError(w, run.stop())
				letters := w.values(dlq)
				assert.LessOrEqual(w, len(letters), test.mostLetters)
				assert.Equal(w, 3, strings.Count(strings.Join(letters, " "), "poison"))
				assert.Equal(w, 10_003, seen.count()+len(letters))
			})
		})
	}
}
