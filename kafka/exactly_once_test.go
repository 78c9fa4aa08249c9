package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/examples/counter"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

func (w *world) exactSubscription(topics ...string) kafka.Subscription {
	return kafka.Subscription{Group: w.group, Topics: topics, ExactlyOnce: true}
}

func (w *world) exactly(topics ...string) stream.Stream[*kafka.Record] {
	return kafka.Receive(w.config, w.exactSubscription(topics...))
}

func (w *world) exactlyBounded(topics ...string) stream.Stream[*kafka.Record] {
	subscription := w.exactSubscription(topics...)
	subscription.Bounded = true
	return kafka.Receive(w.config, subscription)
}

// numbered creates a topic with the values from 0 to n, whose keys are those modulo keys.
func (w *world) numbered(partitions int32, n, keys int) string {
	topic := w.topic(partitions)
	records := make([]*kafka.Record, n)
	for i := range records {
		records[i] = &kafka.Record{Topic: topic, Key: []byte(strconv.Itoa(i % keys)), Value: []byte(strconv.Itoa(i))}
	}
	require.NoError(w, w.cluster.Produce(records...))
	return topic
}

func numberOf(r *kafka.Record) int {
	n, _ := strconv.Atoi(string(r.Value))
	return n
}

// awaitValues waits until a reader of committed records sees at least so many, and returns them.
func (w *world) awaitValues(topic string, n int) (values []string) {
	w.Helper()
	w.await(fmt.Sprint(n, " records are committed"), func() bool {
		values = w.values(topic)
		return len(values) >= n
	})
	return values
}

// requireExact requires the topic to have each of the values once, and each key's in ascending order.
func (w *world) requireExact(topic string, want []string) {
	w.Helper()
	got := w.awaitValues(topic, len(want))
	require.True(w, slices.Equal(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))), "%d records in place of %d", len(got), len(want))
	last := map[string]int{}
	for _, r := range w.records(topic) {
		require.GreaterOrEqual(w, numberOf(r), last[keyOf(r)], "key %s is out of order", r.Key)
		last[keyOf(r)] = numberOf(r)
	}
}

func without(values []string, left ...string) []string {
	return slices.DeleteFunc(values, func(v string) bool { return slices.Contains(left, v) })
}

// gate is a step that is unavailable for some values until it is opened.
type gate struct {
	values []string
	open   atomic.Bool
	met    atomic.Int64
}

func (g *gate) pass(_ context.Context, r *kafka.Record) error {
	if g.open.Load() || !slices.Contains(g.values, string(r.Value)) {
		return nil
	}
	g.met.Add(1)
	return errDown
}

var keepTrying = delegate.RetryForever().WithInterval(200 * time.Millisecond).ApplyTo(delegate.Is(errDown))

func TestExactlyOnceCommitsEveryKindOfWrite(t *testing.T) {
	w := anyBroker(t)
	in, out, chunks, letters, reports := w.numbered(3, 300, 20), w.topic(2), w.topic(1), w.topic(1), w.topic(1)
	sender := w.sender()
	delegated := w.exactlyBounded(in).
		AddErrorDelegation(delegate.Sending(sender.SendRecord, func(r *kafka.Record, _ error) *kafka.Record {
			return &kafka.Record{Topic: reports, Key: r.Key, Value: r.Value}
		})).
		Consume(failing("7")).OnErrorDelegate()
	checked := delegated.Consume(failing("8", "9")).OnError(delegate.MoveTo(sender.Endpoint(letters)))
	results := stream.Tee(checked, func(s stream.Stream[*kafka.Record]) stream.Stream[kafka.Result] {
		return kafka.Send(s, sender, func(r *kafka.Record) (*kafka.Record, error) {
			return &kafka.Record{Topic: out, Key: r.Key, Value: r.Value}, nil
		})
	}, func(s stream.Stream[*kafka.Record]) stream.Stream[kafka.Result] {
		return kafka.SendChunks(s, sender, 2, func(r *kafka.Record) (*kafka.Record, error) {
			return &kafka.Record{Topic: chunks, Key: r.Key, Value: r.Value}, nil
		})
	})
	require.NoError(w, finish(w, results.Consume(func(_ context.Context, r kafka.Result) error {
		assert.Equal(w, kafka.Result{Topic: r.Topic, Partition: -1, Offset: -1}, r)
		return nil
	})))

	w.requireExact(out, without(numbers(0, 300), "7", "8", "9"))
	w.requireExact(reports, []string{"7"})
	w.requireExact(letters, []string{"8", "9"})
	assert.Len(w, w.awaitValues(chunks, 497), 497)
	for _, topic := range []string{out, chunks, letters, reports} {
		for _, r := range w.records(topic) {
			require.True(w, r.Attrs.IsTransactional())
		}
	}
	joined := w.topic(1)
	w.group += "-joiner"
	require.NoError(w, finish(w, kafka.Send(kafka.JoinChunks(w.exactlyBounded(chunks), kafka.ChunkLimits{}), sender, forwardTo(joined))))
	w.requireExact(joined, without(numbers(0, 300), "7", "8", "9"))
}

func TestNoPartOfAnUnfinishedElementIsCommitted(t *testing.T) {
	w := anyBroker(t)
	in, out := w.topic(2), w.topic(1)
	w.produce(in, 0, "a", "b", "c")
	stuck := &gate{values: []string{"b2"}}
	children := stream.FlatMap(w.exactly(in), func(_ context.Context, r *kafka.Record) ([]*kafka.Record, error) {
		return []*kafka.Record{{Value: fmt.Appendf(nil, "%s1", r.Value)}, {Value: fmt.Appendf(nil, "%s2", r.Value)}}, nil
	})
	relay := kafka.Send(children.Consume(stuck.pass).OnError(keepTrying), w.sender(), forwardTo(out))
	run := start(w, relay)
	w.await("the second child is retried", func() bool { return stuck.met.Load() > 2 })

	// Neither the other partition nor another writer waits for it.
	w.produce(in, 1, "x")
	require.Equal(w, []string{"a1", "a2", "x1", "x2"}, w.awaitValues(out, 4))
	w.produce(out, 0, "plain")
	require.Equal(w, []string{"a1", "a2", "x1", "x2", "plain"}, w.awaitValues(out, 5))
	require.NoError(w, run.stop())

	stuck.open.Store(true)
	start(w, relay)
	assert.Equal(w, []string{"a1", "a2", "x1", "x2", "plain", "b1", "b2", "c1", "c2"}, w.awaitValues(out, 9))
}

func TestAFailedSequenceCommitsNoneOfItsChildren(t *testing.T) {
	w := anyBroker(t)
	in, out, letters, sender := w.filled("retried", "moved"), w.topic(1), w.topic(1), w.sender()
	attempts := 0
	children := stream.FlatMapSeq(w.exactlyBounded(in), func(_ context.Context, r *kafka.Record) iter.Seq2[*kafka.Record, error] {
		return func(yield func(*kafka.Record, error) bool) {
			attempts++
			child := func(n int) bool {
				return yield(&kafka.Record{Value: fmt.Appendf(nil, "%s %d.%d", r.Value, attempts, n)}, nil)
			}
			if child(1) && attempts == 2 {
				child(2)
			} else {
				yield(nil, errors.New("the page does not load"))
			}
		}
	})
	require.NoError(w, finish(w, kafka.Send(children, sender, forwardTo(out)).OnError(delegate.Retry(1), delegate.MoveTo(sender.Endpoint(letters)))))
	assert.Equal(w, []string{"moved"}, w.awaitValues(letters, 1))
	assert.Equal(w, []string{"retried 2.1", "retried 2.2"}, w.awaitValues(out, 2))
}

func TestSendRecordJoinsTheTransactionUnderADerivedContext(t *testing.T) {
	virtual(t, func(w *world) {
		in, out, sender := w.filled("0"), w.topic(1), w.sender()
		require.NoError(w, finish(w, w.exactlyBounded(in).Consume(func(ctx context.Context, r *kafka.Record) error {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
			defer cancel()
			return sender.SendRecord(ctx, &kafka.Record{Topic: out, Value: r.Value})
		})))
		require.Len(w, w.awaitValues(out, 1), 1)
		assert.True(w, w.records(out)[0].Attrs.IsTransactional())
	})
}

func TestAnOutputWaitsForTheStepsAfterItsSend(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.keyed("a1", "b1", "a2", "b2"), w.topic(1)
		var results atomic.Int64
		release := make(chan struct{})
		numbered := stream.Map(kafka.Send(w.exactly(in), w.sender(), forwardTo(out)), func(context.Context, kafka.Result) (int64, error) {
			return results.Add(1), nil
		})
		start(w, stream.ConcurrentByKey(numbered, 4, func(n int64) int64 { return n }).Consume(func(_ context.Context, n int64) error {
			if n == 1 {
				<-release
			}
			return nil
		}))
		time.Sleep(time.Minute)
		assert.Equal(w, []string{"b1", "b2"}, w.values(out), "a2 has finished, and must not overtake a1")
		close(release)
		assert.Equal(w, []string{"b1", "b2", "a1", "a2"}, w.awaitValues(out, 4))
	})
}

func TestAnOutputOfABatchCommitsWithAllOfItsMembers(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.topic(2), w.topic(1)
		w.produce(in, 0, "a")
		w.produce(in, 1, "b")
		stuck, sender := &gate{values: []string{"b"}}, w.sender()
		sum := stream.Tee(w.exactly(in), func(s stream.Stream[*kafka.Record]) stream.Stream[kafka.Result] {
			return kafka.Send(stream.Batch(s.Sequential(), 2, time.Hour), sender, func(batch []*kafka.Record) (*kafka.Record, error) {
				return &kafka.Record{Topic: out, Value: []byte(strings.Join(slices.Sorted(slices.Values(valuesOf(batch))), "+"))}, nil
			})
		}, func(s stream.Stream[*kafka.Record]) stream.Stream[kafka.Result] {
			return stream.Map(s, func(ctx context.Context, r *kafka.Record) (kafka.Result, error) {
				return kafka.Result{}, stuck.pass(ctx, r)
			}).OnError(keepTrying)
		})
		run := start(w, sum)
		time.Sleep(time.Minute)
		require.NoError(w, run.stop())
		assert.Empty(w, w.values(out))
		assert.Zero(w, w.committed(in, 0), "a has finished, but its output is b's too")

		stuck.open.Store(true)
		start(w, sum)
		assert.Equal(w, []string{"a+b"}, w.awaitValues(out, 1))
	})
}

func TestRecordsFinishedAheadAreNeverRepeated(t *testing.T) {
	w := anyBroker(t)
	in, out := w.numbered(1, 50, 1), w.topic(1)
	stuck := &gate{values: []string{"3", "20"}}
	var handled log
	relay := kafka.Send(w.exactly(in).Concurrent(8).Consume(stuck.pass).OnError(keepTrying).Consume(handled.add), w.sender(),
		func(r *kafka.Record) (*kafka.Record, error) {
			return &kafka.Record{Topic: out, Key: r.Value, Value: r.Value}, nil
		})
	for _, round := range []struct {
		stuck []string
		done  int
	}{{[]string{"3", "20"}, 48}, {[]string{"20"}, 49}, {nil, 50}} {
		stuck.values = round.stuck
		run := start(w, relay)
		w.awaitValues(out, round.done)
		require.NoError(w, run.stop())
	}
	w.requireExact(out, numbers(0, 50))
	assert.Equal(w, 50, handled.count(), "they all have one key, which at least once would repeat them for")
}

func TestFinishedRecordsWaitForRoomInTheMetadata(t *testing.T) {
	virtual(t, func(w *world) {
		const n = 40_000
		in, out := w.numbered(1, n, n), w.topic(1)
		random := noise(n)
		var open atomic.Bool
		var passed atomic.Int64
		// An operator that keeps half of the records, at random, leaves more ranges than a commit can hold.
		keeper := &laneLog{hold: func(r *kafka.Record) bool { return !open.Load() && random[r.Offset]%2 == 0 }}
		relay := kafka.Send(stream.Operate(w.exactly(in), func(stage *stream.Stage[*kafka.Record]) stream.Operator[*kafka.Record] {
			keeper.stage = stage
			return statelessLog{keeper}
		}).Consume(func(context.Context, *kafka.Record) error { passed.Add(1); return nil }), w.sender(), forwardTo(out))
		run := start(w, relay)
		time.Sleep(3 * time.Second)
		committed := len(w.values(out))
		assert.Greater(w, committed, 5_000)
		assert.Less(w, committed, int(passed.Load()))
		require.NoError(w, run.stop())

		open.Store(true)
		start(w, relay)
		w.requireExact(out, numbers(0, n))
	})
}

type statelessLog struct{ *laneLog }

func (statelessLog) Stateless() {}

// misdating returns a function that gives some values a timestamp which a strict topic refuses.
func misdating(topic string, values ...string) func(*kafka.Record) (*kafka.Record, error) {
	return func(r *kafka.Record) (*kafka.Record, error) {
		out := &kafka.Record{Topic: topic, Key: r.Key, Value: r.Value}
		if slices.Contains(values, string(r.Value)) {
			out.Timestamp = testenv.RefusedTimestamp()
		}
		return out, nil
	}
}

func TestARefusedRecordGoesToThePoliciesThoughItAbortsTheTransaction(t *testing.T) {
	w := anyBroker(t)
	in, out, letters := w.numbered(2, 3000, 50), w.strictTopic(2), w.topic(1)
	sender, bad := w.sender(), []string{"17", "1500", "2999"}
	var joins joinCounter
	source := w.with(kgo.WithHooks(&joins)).exactlyBounded(in)
	require.NoError(w, finish(w, kafka.Send(source, sender, misdating(out, bad...)).OnError(delegate.MoveTo(sender.Endpoint(letters)))))

	w.requireExact(out, without(numbers(0, 3000), bad...))
	w.requireExact(letters, bad)
	for _, letter := range w.records(letters) {
		assert.Equal(w, "1", header(letter, delegate.HeaderFailedAttempts), "an abort charges nothing")
	}
	assert.EqualValues(w, 1, joins.synced.Load(), "an abort causes no rebalance")
}

func TestOnlyTheFirstWrongDateAbortsATransaction(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.numbered(1, 3, 1), w.strictTopic(1)
		var handled log
		start(w, kafka.Send(w.exactly(in).Consume(handled.add), w.sender(), misdating(out, "1", "4")).OnError(delegate.Skip()))
		w.awaitCommit(in, 0, 3)
		before := handled.count()
		w.produce(in, 0, "3", "4", "5")
		assert.Equal(w, []string{"0", "2", "3", "5"}, w.awaitValues(out, 4))
		assert.Equal(w, before+3, handled.count())
	})
}

func TestARefusedRecordStopsAStreamWithoutPolicies(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.numbered(1, 10, 1), w.strictTopic(1)
		err := finish(w, kafka.Send(w.exactly(in), w.sender(), misdating(out, "6")))
		require.ErrorIs(w, err, delegate.ErrBadData)
		assert.Equal(w, numbers(0, 6), w.values(out))
		assert.EqualValues(w, 6, w.committed(in, 0))
	})
}

func TestTheBrokerJudgesALargeRecordWithoutAnAbort(t *testing.T) {
	w := anyBroker(t)
	in, out, letters := w.numbered(1, 400, 1), w.topic(1, "max.message.bytes", "10000"), w.topic(1)
	sender := w.sender()
	var handled log
	require.NoError(w, finish(w, kafka.Send(w.exactlyBounded(in).Consume(handled.add), sender, func(r *kafka.Record) (*kafka.Record, error) {
		padding := noise(100 + numberOf(r))
		switch numberOf(r) {
		case 100:
			padding = bytes.Repeat([]byte("compresses well "), 2000)
		case 200:
			padding = noise(20_000)
		}
		return &kafka.Record{Topic: out, Key: r.Key, Value: r.Value, Headers: []kgo.RecordHeader{{Key: "padding", Value: padding}}}, nil
	}).OnError(delegate.MoveTo(sender.Endpoint(letters)))))

	w.requireExact(out, without(numbers(0, 400), "200"))
	w.requireExact(letters, []string{"200"})
	assert.Equal(w, 400, handled.count())
}

func TestNoChunkOfARefusedMessageIsCommitted(t *testing.T) {
	virtual(t, func(w *world) {
		in, out, letters := w.filled("small", "refused", "other"), w.topic(1, "max.message.bytes", "10000"), w.topic(1)
		sender := w.sender()
		require.NoError(w, finish(w, kafka.SendChunks(w.exactlyBounded(in), sender, 20_000, func(r *kafka.Record) (*kafka.Record, error) {
			if string(r.Value) == "refused" { // only its second chunk does not compress
				return &kafka.Record{Topic: out, Value: append(make([]byte, 20_000), noise(20_000)...)}, nil
			}
			return &kafka.Record{Topic: out, Value: r.Value}, nil
		}).OnError(delegate.MoveTo(sender.Endpoint(letters)))))
		assert.Equal(w, []string{"small", "other"}, w.values(out))
		assert.Equal(w, []string{"refused"}, w.values(letters))
	})
}

func TestAFailedAttemptTakesItsRecordsBack(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.filled("retried", "skipped", "panics"), w.topic(1)
		sender := w.sender()
		var late context.Context
		writing := func(step string, fail func(context.Context, *kafka.Record) error) func(context.Context, *kafka.Record) error {
			return func(ctx context.Context, r *kafka.Record) error {
				late = context.WithoutCancel(ctx)
				value := fmt.Appendf(nil, "%s %s", r.Value, step)
				assert.NoError(w, sender.SendRecord(ctx, &kafka.Record{Topic: out, Value: value}))
				clear(value)
				return fail(ctx, r)
			}
		}
		require.NoError(w, finish(w, w.exactlyBounded(in).Consume(writing("first", failWith(nil))).
			Consume(writing("second", func(ctx context.Context, r *kafka.Record) error {
				if string(r.Value) == "panics" {
					panic("no")
				}
				if string(r.Value) == "skipped" || stream.FailedAttempts(ctx) < 2 {
					return errBad
				}
				return nil
			})).OnError(delegate.Retry(2), delegate.Skip())))
		assert.Equal(w, []string{"retried first", "retried second", "skipped first", "panics first"}, w.values(out))
		assert.ErrorContains(w, sender.SendRecord(late, &kafka.Record{Topic: out}), "already ended")
	})
}

func TestRetryTopicsAreExact(t *testing.T) {
	w := anyBroker(t)
	in, retry, out, letters := w.numbered(2, 40, 40), w.topic(1), w.topic(1), w.topic(1)
	sender, subscription := w.sender(), w.exactSubscription(in)
	subscription.RetryTopics = map[string]time.Duration{retry: 200 * time.Millisecond}
	checked := kafka.Receive(w.config, subscription).Consume(func(ctx context.Context, r *kafka.Record) error {
		if n := numberOf(r); n == 5 || n%2 == 0 && stream.FailedAttempts(ctx) == 0 {
			return errBad
		}
		return nil
	}).OnError(append(sender.RetryTiers(subscription.RetryTopics), delegate.MoveTo(sender.Endpoint(letters)))...)
	start(w, kafka.Send(checked, sender, forwardTo(out)))
	w.requireExact(out, without(numbers(0, 40), "5"))
	w.requireExact(letters, []string{"5"})
	assert.Len(w, w.values(retry), 21)
}

func TestStateStaysExactThroughAborts(t *testing.T) {
	w := anyBroker(t)
	in, out, letters := w.numbered(2, 600, 6), w.strictTopic(1), w.topic(1)
	sender, store := w.sender(), new(counter.Store)
	keys := stream.Map(w.exactlyBounded(in), func(_ context.Context, r *kafka.Record) (string, error) { return keyOf(r), nil })
	require.NoError(w, finish(w, kafka.Send(counter.Count(keys, store), sender, func(total counter.Total) (*kafka.Record, error) {
		return misdating(out, "50")(&kafka.Record{Key: []byte(total.Key), Value: []byte(strconv.Itoa(total.N))})
	}).OnError(delegate.MoveTo(sender.Endpoint(letters)))))

	w.requireExact(out, slices.Repeat(without(numbers(1, 101), "50"), 6))
	assert.Len(w, w.awaitValues(letters, 6), 6)
	counts := 0
	for partition := range int32(2) {
		for _, n := range store.Counts(partition) {
			assert.Equal(w, 100, n)
			counts++
		}
	}
	assert.Equal(w, 6, counts)
}

func TestAStuckLaneWithStateHoldsBackNoOther(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.topic(2), w.topic(1)
		w.produce(in, 0, "before", "stuck")
		stuck := &gate{values: []string{"stuck"}}
		start(w, kafka.Send(new(laneLog).on(w.exactly(in)).Consume(stuck.pass).OnError(keepTrying), w.sender(), forwardTo(out)))
		time.Sleep(time.Minute)
		w.produce(in, 1, "other")
		time.Sleep(time.Second)
		assert.Equal(w, []string{"other"}, w.values(out))
		stuck.open.Store(true)
		assert.Equal(w, []string{"other", "before", "stuck"}, w.awaitValues(out, 3))
	})
}

func TestTurningExactlyOnceOnAndOffLosesNothing(t *testing.T) {
	w := anyBroker(t)
	in, out := w.numbered(1, 60, 60), w.topic(1)
	stuck := &gate{values: []string{"5", "25", "45"}}
	for i, source := range []stream.Stream[*kafka.Record]{w.receive(in), w.exactly(in), w.receive(in), w.exactly(in)} {
		run := start(w, kafka.Send(stream.ConcurrentByKey(source, 8, keyOf).Consume(stuck.pass).OnError(keepTrying), w.sender(), forwardTo(out)))
		w.awaitValues(out, 57+i)
		met := stuck.met.Load()
		w.await("it has read all", func() bool { return i == 3 || stuck.met.Load() > met+10 })
		require.NoError(w, run.stop())
		stuck.values = stuck.values[min(1, len(stuck.values)):]
	}
	w.requireExact(out, numbers(0, 60))
}

func TestLargeOutputsDoNotEscapeTheMemoryBudget(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.numbered(1, 5000, 1), w.topic(1)
		subscription := w.exactSubscription(in)
		subscription.MaxBufferedBytes = 1 << 20
		var sent atomic.Int64
		value := make([]byte, 20_000)
		results := kafka.Send(kafka.Receive(w.config, subscription), w.sender(), func(r *kafka.Record) (*kafka.Record, error) {
			return &kafka.Record{Topic: out, Key: r.Key, Value: value}, nil
		})
		// All wait behind the first, which has their key.
		numbered := stream.Map(results, func(context.Context, kafka.Result) (int64, error) { return sent.Add(1), nil })
		start(w, numbered.Concurrent(2).Consume(func(_ context.Context, n int64) error {
			if n == 1 {
				<-w.Context().Done()
			}
			return nil
		}))
		time.Sleep(time.Minute)
		assert.Less(w, sent.Load(), int64(600), "the inputs alone would let 1,000 in")
	})
}

func TestTheGoodMembersOfAFailedBatchKeepTheirRecords(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.filled("a", "bad", "flaky", "d"), w.topic(1)
		sender, flaked := w.sender(), false
		require.NoError(w, finish(w, stream.ConsumeBatches(w.exactlyBounded(in), 4, time.Hour, func(ctx context.Context, batch []*kafka.Record) error {
			errs := make(stream.MemberErrors, len(batch))
			for i, r := range batch {
				errs[i] = sender.SendRecord(ctx, &kafka.Record{Topic: out, Value: r.Value})
				if value := string(r.Value); value == "bad" || value == "flaky" && !flaked {
					errs[i], flaked = errBad, flaked || value == "flaky"
				}
			}
			return errs
		}).OnError(delegate.Retry(1), delegate.Skip())))
		assert.Equal(w, []string{"a", "flaky", "d"}, w.values(out))
	})
}

func TestTheLettersOfABatchAreWrittenOnceThoughSomeAreHeld(t *testing.T) {
	virtual(t, func(w *world) {
		in, letters := w.numbered(1, 20, 20), w.topic(2)
		sender := w.sender()
		down := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: letters, Partitions: []int32{1}, Err: kerr.NotEnoughReplicas, Count: -1})
		start(w, stream.Batch(w.exactly(in), 20, time.Hour).Consume(func(context.Context, []*kafka.Record) error { return errBad }).
			OnError(delegate.MoveTo(sender.Endpoint(letters))))
		time.Sleep(3 * time.Minute)
		down.Remove()
		time.Sleep(time.Minute)
		w.requireExact(letters, numbers(0, 20))
	})
}

func TestABoundedReadThatIsStoppedAfterAnAbortSaysSo(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.numbered(1, 10, 1), w.strictTopic(1)
		ctx, cancel := context.WithCancel(w.Context())
		defer cancel()
		subscription := w.exactSubscription(in)
		subscription.Bounded, subscription.CommitInterval = true, time.Minute
		var handled log
		err := kafka.Send(kafka.Receive(w.config, subscription).Consume(handled.add).Consume(func(context.Context, *kafka.Record) error {
			if handled.count() == 12 {
				cancel()
			}
			return nil
		}), w.sender(), misdating(out, "9")).OnError(delegate.Skip()).Run(ctx, quiet)
		assert.ErrorIs(w, err, stream.ErrInterrupted)
	})
}

func TestChunksAreRefusedAfterState(t *testing.T) {
	virtual(t, func(w *world) {
		in := w.topic(1)
		require.NoError(w, w.cluster.Produce(w.chunksOf(in, "abcd")[0]))
		err := finish(w, kafka.JoinChunks(new(laneLog).on(w.exactly(in)), kafka.ChunkLimits{}))
		require.ErrorIs(w, err, stream.ErrConfig)
		assert.ErrorContains(w, err, "JoinChunks")
	})
}
func TestAnEvictionOutlastsAnAbort(t *testing.T) {
	virtual(t, func(w *world) {
		in, out, letters := w.filled("a", "stuck", "c"), w.topic(1), w.topic(1)
		sender, stuck := w.sender(), &gate{values: []string{"stuck"}}
		supervisor, err := stream.NewSupervisor(stream.Define("relay", struct{}{}, func(context.Context, struct{}, *stream.Setup) (stream.Pipeline, error) {
			return kafka.Send(w.exactly(in).Consume(stuck.pass), sender, forwardTo(out)).OnError(keepTrying, delegate.MoveTo(sender.Endpoint(letters))), nil
		}))
		require.NoError(w, err)
		ended := make(chan error, 1)
		ctx, cancel := context.WithCancel(w.Context())
		go func() { ended <- supervisor.Run(ctx, quiet) }()
		time.Sleep(time.Minute)

		w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.IllegalGeneration, Count: 10})
		require.NoError(w, supervisor.Evict(ctx, "relay", alo.Position{Topic: in, Offset: 1}))
		w.requireExact(out, []string{"a", "c"})
		w.requireExact(letters, []string{"stuck"})
		cancel()
		require.NoError(w, <-ended)
	})
}

func TestAStopWhoseLastTransactionAbortsLeavesNoCrashNote(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.numbered(1, 3, 1), w.strictTopic(1)
		subscription := w.exactSubscription(in)
		subscription.CommitInterval = time.Minute
		var handled log
		run := start(w, kafka.Send(kafka.Receive(w.config, subscription).Consume(handled.add), w.sender(), misdating(out, "1")))
		w.awaitCount(&handled, 3)
		inHand := w.commit(in, 0).Metadata
		require.NoError(w, run.stop())
		assert.Empty(w, w.values(out))
		assert.Less(w, len(w.commit(in, 0).Metadata), len(inHand))
	})
}

func TestASendInAnotherStreamJoinsItsElementsTransaction(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.filled("a", "b"), w.topic(1)
		elements := make(chan alo.Alo[*kafka.Record])
		start(w, kafka.Send(stream.FromAloChannel(elements), w.sender(), forwardTo(out)))
		require.NoError(w, w.exactlyBounded(in).Subscribe(w.Context(), func(a alo.Alo[*kafka.Record]) { elements <- a }, quiet))
		require.Equal(w, []string{"a", "b"}, w.values(out))
		assert.True(w, w.records(out)[0].Attrs.IsTransactional())
	})
}

func TestEvictingAHungStepTakesItsRecordsBack(t *testing.T) {
	for name, stateful := range map[string]bool{"alone": false, "beside state": true} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				in, out, letters := w.filled("a", "hangs", "c"), w.topic(1), w.topic(1)
				sender := w.sender()
				supervisor, err := stream.NewSupervisor(stream.Define("relay", struct{}{}, func(context.Context, struct{}, *stream.Setup) (stream.Pipeline, error) {
					records := w.exactly(in)
					if stateful { // then "a" is not committed before "hangs" has finished
						records = new(laneLog).on(records)
					}
					return records.Consume(func(ctx context.Context, r *kafka.Record) error {
						return errors.Join(sender.SendRecord(ctx, &kafka.Record{Topic: out, Value: r.Value}), hanging("hangs")(ctx, r))
					}).OnError(delegate.MoveTo(sender.Endpoint(letters))), nil
				}))
				require.NoError(w, err)
				ended := make(chan error, 1)
				ctx, cancel := context.WithCancel(w.Context())
				go func() { ended <- supervisor.Run(ctx, quiet) }()
				time.Sleep(20 * time.Second)

				hung := supervisor.Status()[0].Copies[0].Lanes[0]
				require.NotEmpty(w, hung.Step)
				require.NoError(w, supervisor.Evict(ctx, "relay", alo.Position{Topic: in, Offset: hung.Head}))
				assert.Equal(w, []string{"hangs"}, w.awaitValues(letters, 1))
				assert.Equal(w, []string{"a", "c"}, w.awaitValues(out, 2))
				cancel()
				require.NoError(w, <-ended)
			})
		})
	}
}
