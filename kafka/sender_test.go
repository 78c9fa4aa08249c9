package kafka_test

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"slices"
	"sync"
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
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

func sendAll(sender *kafka.Sender, records ...*kafka.Record) stream.Stream[kafka.Result] {
	return kafka.Send(stream.FromSeq(slices.Values(records)), sender, func(r *kafka.Record) (*kafka.Record, error) { return r, nil })
}

func recordsFor(topic string, values ...string) []*kafka.Record {
	records := make([]*kafka.Record, len(values))
	for i, value := range values {
		records[i] = &kafka.Record{Topic: topic, Key: []byte(value), Value: []byte(value)}
	}
	return records
}

// hideTopicConfigs is a client without the right to describe configs.
func (w *world) hideTopicConfigs() {
	w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
}

func TestSendPartitionsAndResults(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(7)
	// Kafka's murmur2 of "21" is -973932308, and that of "foobar" is -790332482.
	records := append(recordsFor(topic, "21", "foobar"), kafka.ToPartition(recordsFor(topic, "21")[0], 5))
	records[0].Partition = 6
	before := *records[0]
	results, err := sendAll(w.sender(), records...).Collect(t.Context(), quiet)
	require.NoError(t, err)
	assert.Equal(t, []kafka.Result{
		{Topic: topic, Partition: (-973932308 & 0x7fffffff) % 7},
		{Topic: topic, Partition: (-790332482 & 0x7fffffff) % 7},
		{Topic: topic, Partition: 5},
	}, results)
	assert.Equal(t, before, *records[0], "the sender wrote to the record")
	assert.Error(t, w.sender().SendRecord(t.Context(), kafka.ToPartition(records[0], 7)))
}

func TestUsersPartitionerAndDefaultTopic(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(3)
	for i, partitioner := range []kgo.Partitioner{kgo.ManualPartitioner(), kgo.StickyPartitioner()} {
		sender := w.with(kgo.RecordPartitioner(partitioner), kgo.DefaultProduceTopic(topic)).sender()
		r := &kafka.Record{Partition: 2}
		if i > 0 {
			r = kafka.ToPartition(r, 2)
		}
		results, err := sendAll(sender, r).Collect(t.Context(), quiet)
		require.NoError(t, err)
		assert.Equal(t, []kafka.Result{{Topic: topic, Partition: 2, Offset: int64(i)}}, results)
	}
}

func TestTimestamps(t *testing.T) {
	w := anyBroker(t)
	in, out, sender := w.topic(1), w.topic(1), w.sender()
	old := time.Now().Add(-24 * time.Hour).Truncate(time.Millisecond)
	require.NoError(t, sender.SendRecord(t.Context(), &kafka.Record{Topic: in, Timestamp: old}))
	assert.Equal(t, old, w.records(in)[0].Timestamp, "a new record keeps its own")

	require.NoError(t, finish(w, kafka.Send(w.bounded(in), sender, forwardTo(out))))
	assert.WithinDuration(t, time.Now(), w.records(out)[0].Timestamp, time.Minute, "a received one is sent as of now")
}

func TestPropagatedHeadersReplaceOldOnes(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1)
	ctx := alo.WithPropagator(t.Context(), func(context.Context) []alo.Header { return []alo.Header{{Key: "trace", Value: []byte("new")}} })
	r := &kafka.Record{Topic: topic, Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("old")}, {Key: "mine", Value: []byte("1")}}}
	require.NoError(t, w.sender().SendRecord(ctx, r))
	assert.Equal(t, []kgo.RecordHeader{{Key: "mine", Value: []byte("1")}, {Key: "trace", Value: []byte("new")}}, w.records(topic)[0].Headers)
	assert.Equal(t, "old", header(r, "trace"))
}

// assertOnlyOneRefused sends good records around a bad one, pipelined and then concurrently.
func (w *world) assertOnlyOneRefused(topic string, bad *kafka.Record, refusal error) {
	sender := w.sender()
	records := slices.Insert(recordsFor(topic, numbers(0, 20)...), 10, bad)
	var failures []error
	require.NoError(w, finish(w, sendAll(sender, records...).OnError(delegate.Skip().Publish(func(_ context.Context, f delegate.Failure) {
		failures = append(failures, f.Err)
	}))))
	require.Len(w, failures, 1)
	assert.ErrorIs(w, failures[0], refusal)
	assert.NotErrorIs(w, failures[0], broker.ErrSharedRefusal)
	assert.ElementsMatch(w, numbers(0, 20), w.values(topic))

	var senders sync.WaitGroup
	for _, r := range records {
		senders.Go(func() {
			if err := sender.SendRecord(w.Context(), r); r == bad {
				assert.ErrorIs(w, err, refusal)
			} else {
				assert.NoError(w, err)
			}
		})
	}
	senders.Wait()
	assert.Len(w, w.values(topic), 40)
}

func TestOversizeRecordFailsAlone(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1, "max.message.bytes", "2000")
	w.assertOnlyOneRefused(topic, &kafka.Record{Topic: topic, Value: noise(3000)}, kerr.MessageTooLarge)
}

func TestOversizeRecordFailsAloneWhenTheLimitIsUnknown(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1, "max.message.bytes", "2000")
		w.hideTopicConfigs()
		w.assertOnlyOneRefused(topic, &kafka.Record{Topic: topic, Value: noise(3000)}, kerr.MessageTooLarge)
	})
}

func TestNilKeyForACompactedTopicFailsAlone(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1, "cleanup.policy", "compact")
	if fake := w.cluster.Fake(); fake != nil { // it has no such rule of its own
		fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord, Count: -1, When: func(r kmsg.Request) bool {
			var batch kmsg.RecordBatch
			assert.NoError(t, batch.ReadFrom(r.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records))
			records, _ := kfake.BatchRecords(batch)
			return slices.ContainsFunc(records, func(r kmsg.Record) bool { return r.Key == nil })
		}})
	}
	w.assertOnlyOneRefused(topic, &kafka.Record{Topic: topic, Value: []byte("no key")}, kerr.InvalidRecord)
}

func TestBatchesFitTheTopic(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1, "max.message.bytes", "4000")
		records := make([]*kafka.Record, 300)
		for i := range records {
			records[i] = &kafka.Record{Topic: topic, Value: noise(100 + i)}
		}
		requests := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Observe: true, Count: -1})
		require.NoError(w, finish(w, sendAll(w.sender(), records...)))
		assert.Len(w, w.records(topic), 300)
		assert.Less(w, requests.Hits(), 30)
	})
}

func TestRecordsAsLargeAsTheTopicTakes(t *testing.T) {
	w := anyBroker(t)
	roomy, small := w.topic(1, "max.message.bytes", "3000000"), w.topic(1, "max.message.bytes", "10000")
	assert.NoError(t, finish(w, sendAll(w.sender(),
		&kafka.Record{Topic: roomy, Value: noise(2_000_000)},
		&kafka.Record{Topic: small, Value: make([]byte, 50_000)}, // it fits once compressed
	)))
}

func TestMistakenSends(t *testing.T) {
	w := anyBroker(t)
	sender := w.sender()
	for topic, want := range map[string]string{"missing": `"missing" does not exist`, "": "no topic", "a b": "not a topic name"} {
		err := finish(w, sendAll(sender, &kafka.Record{Topic: topic}))
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorContains(t, finish(w, sendAll(sender, nil)), "is nil")
	assert.ErrorIs(t, finish(w, sendAll(nil)), stream.ErrConfig)
}

func TestClose(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		linked, link := w.linked()
		sender, r := linked.sender(), &kafka.Record{Topic: topic}
		require.NoError(w, sender.SendRecord(w.Context(), r))
		link.cut()
		time.AfterFunc(time.Second, sender.Close)
		assert.ErrorIs(w, sender.SendRecord(w.Context(), r), stream.ErrSenderClosed)
		sender.Close()
		assert.ErrorIs(w, sender.SendRecord(w.Context(), r), stream.ErrSenderClosed)
		assert.ErrorIs(w, sender.SendRecord(w.Context(), &kafka.Record{Topic: "other"}), stream.ErrSenderClosed)
		assert.ErrorIs(w, finish(w, sendAll(sender, r)), stream.ErrSenderClosed)
	})
}

func TestCloseWaitsForPendingSends(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		sender, outcome := w.with(kgo.ProducerLinger(time.Minute)).sender(), make(chan error, 1)
		sender.Endpoint(topic).Send(w.Context(), alo.Message{Value: []byte("0")}, func(err error) { outcome <- err })
		sender.Close()
		require.NoError(w, <-outcome)
		assert.Equal(w, []string{"0"}, w.rest(topic))
	})
}

func TestSendErrorsMatchTheSharedSentinels(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		linked, link := w.linked()
		linked.config.SendTimeout = 3 * time.Second
		sender := linked.sender()
		matches := func(r *kafka.Record) [3]bool {
			err := sender.SendRecord(w.Context(), r)
			return [3]bool{errors.Is(err, kafka.ErrTooLarge), errors.Is(err, kafka.ErrRefused), errors.Is(err, kafka.ErrUnconfirmed)}
		}
		large := make([]byte, 2<<20)
		_, _ = rand.Read(large)
		assert.Equal(w, [3]bool{true, true, false}, matches(&kafka.Record{Topic: topic, Value: large}))
		assert.Equal(w, [3]bool{false, true, false}, matches(&kafka.Record{Topic: "missing"}))
		require.NoError(w, sender.SendRecord(w.Context(), &kafka.Record{Topic: topic}))
		link.cut()
		began := time.Now()
		assert.Equal(w, [3]bool{false, false, true}, matches(&kafka.Record{Topic: topic}))
		assert.Less(w, time.Since(began), 10*time.Second)
	})
}

func TestSendOutlastsAnOutageButNotADeadBroker(t *testing.T) {
	virtual(t, func(w *world) {
		used, unused := w.topic(1), w.topic(1)
		linked, link := w.linked()
		sender := linked.sender()
		send := func(topic string) error { return sender.SendRecord(w.Context(), &kafka.Record{Topic: topic}) }
		require.NoError(w, send(used))
		for _, topic := range []string{used, unused} {
			link.cut()
			time.AfterFunc(30*time.Second, link.heal)
			assert.NoError(w, send(topic))
		}

		// This one is written, and never answered.
		w.cluster.Fake().ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
			link.cut()
			return nil, nil, true
		})
		began := time.Now()
		assert.ErrorIs(w, send(used), kgo.ErrRecordTimeout)
		assert.InDelta(w, 130, time.Since(began).Seconds(), 10)
		link.heal()
		assert.NoError(w, send(used))
	})
}

func TestCancelledSendFailsNoOther(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		linked, link := w.linked()
		sender, r := linked.sender(), &kafka.Record{Topic: topic}
		require.NoError(w, sender.SendRecord(w.Context(), r))
		link.cut()
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(w, sender.SendRecord(ctx, r), context.DeadlineExceeded)
		time.AfterFunc(10*time.Second, link.heal)
		assert.NoError(w, sender.SendRecord(w.Context(), r))
	})
}

func TestTopicThatTakesNoWritesHoldsUpOnlyItself(t *testing.T) {
	virtual(t, func(w *world) {
		full, open, sender := w.topic(1), w.topic(1), w.sender()
		w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: full, Err: kerr.NotEnoughReplicas, Count: -1})
		var built log
		large := stream.FromSeq(slices.Values(slices.Repeat([]*kafka.Record{{Topic: full, Value: make([]byte, 512<<10)}}, 1000)))
		run := start(w, kafka.Send(large.Consume(built.add), sender, forwardTo(full)), stream.WithGrace(time.Second))
		time.Sleep(5 * time.Second)
		assert.Equal(w, 2, built.count(), "one fills the window of a topic that has confirmed nothing")
		assert.NoError(w, sender.SendRecord(w.Context(), &kafka.Record{Topic: open}))
		assert.ErrorIs(w, run.stop(), stream.ErrGraceExpired)
	})
}

func TestATopicIsDescribedOnceForAllItsFirstSends(t *testing.T) {
	virtual(t, func(w *world) {
		topic, sender := w.topic(1), w.sender()
		var described atomic.Int32
		w.cluster.Fake().ControlKey(kmsg.DescribeConfigs.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			described.Add(1)
			return nil, nil, false
		})
		var sends sync.WaitGroup
		for range 100 {
			sends.Go(func() { assert.NoError(w, sender.SendRecord(w.Context(), &kafka.Record{Topic: topic})) })
		}
		sends.Wait()
		assert.EqualValues(w, 1, described.Load())
	})
}

func TestAMistypedOutputTopicIsNotSkipped(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("0", "1")
		sent := kafka.Send(w.bounded(topic), w.sender(), forwardTo("mistyped"))
		err := finish(w, sent.OnError(delegate.Retry(1), delegate.Skip()))
		assert.ErrorIs(w, err, stream.ErrConfig)
		assert.ErrorContains(w, err, "mistyped")
		assert.Equal(w, []string{"0", "1"}, w.rest(topic))

		sent = kafka.Send(w.bounded(w.filled("0")), w.sender(), forwardTo("mistyped"))
		assert.NoError(w, finish(w, sent.OnError(delegate.Skip().ApplyTo(delegate.Is(stream.ErrConfig)))))
	})
}

type keepingHook struct{ log }

func (h *keepingHook) OnProduceRecordUnbuffered(r *kafka.Record, _ error) { _ = h.add(r.Context, r) }

func TestAHookMayKeepTheRecordsThatItSees(t *testing.T) {
	virtual(t, func(w *world) {
		hook, topic := new(keepingHook), w.topic(1)
		require.NoError(w, finish(w, sendAll(w.with(kgo.WithHooks(hook)).sender(), recordsFor(topic, numbers(0, 200)...)...)))
		assert.Equal(w, numbers(0, 200), hook.values())
	})
}

func TestASendTimeoutMayBeEndless(t *testing.T) {
	virtual(t, func(w *world) {
		w.config.SendTimeout = math.MaxInt64
		assert.NoError(w, w.sender().SendRecord(w.Context(), &kafka.Record{Topic: w.topic(1)}))
	})
}
