package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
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

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// numbered returns n records whose values count up, and which take turns among the keys.
func numbered(topic string, n, keys int) []*kafka.Record {
	records := make([]*kafka.Record, n)
	for i := range records {
		records[i] = &kafka.Record{Topic: topic, Key: fmt.Append(nil, "key-", i%keys), Value: fmt.Appendf(nil, "%09d", i)}
	}
	return records
}

// assertInOrder checks that n of the numbered records have arrived, and that none of them first did
// so after a later one of its key. It returns how many were repeated.
func (w *world) assertInOrder(topic string, n int) (repeats int) {
	w.Helper()
	seen, newest, overtaken := map[string]bool{}, map[string]int{}, 0
	for _, r := range w.records(topic) {
		number, err := strconv.Atoi(string(r.Value[:9]))
		require.NoError(w, err)
		if id := fmt.Sprint(keyOf(r), number); seen[id] {
			repeats++
		} else if seen[id] = true; number < newest[keyOf(r)] {
			overtaken++
		}
		newest[keyOf(r)] = max(newest[keyOf(r)], number)
	}
	assert.Zero(w, n-len(seen), "records that are missing")
	assert.Zero(w, overtaken, "records that first arrived after a later one of their key")
	return repeats
}

// strictTopic creates a topic that refuses a whole batch for one record that spoil has been given.
func (w *world) strictTopic(partitions int32) string {
	topic := testenv.Name(w, "topic")
	require.NoError(w, testenv.CreateStrictTopic(w.cluster, topic, partitions))
	return topic
}

// spoil dates n of the records, evenly spread, in the future.
func spoil(records []*kafka.Record, n int) []*kafka.Record {
	for i := range n {
		records[(2*i+1)*len(records)/(2*n)].Timestamp = testenv.RefusedTimestamp()
	}
	return records
}

func TestABadRecordLetsNoneOvertake(t *testing.T) {
	t.Parallel()
	for name, policies := range map[string][]delegate.Policy{"skipped": {delegate.Skip()}, "retried": {delegate.Retry(2), delegate.Skip()}} {
		t.Run(name, func(t *testing.T) {
			w := anyBroker(t).with(kgo.ProducerLinger(0))
			topic := w.strictTopic(3)
			require.NoError(t, finish(w, sendAll(w.sender(), spoil(numbered(topic, 20_000, 20), 8)...).OnError(policies...)))
			assert.Zero(t, w.assertInOrder(topic, 20_000-8))
		})
	}
}

func TestNothingFollowsARecordThatEndsTheStream(t *testing.T) {
	w := anyBroker(t).with(kgo.ProducerLinger(0))
	topic := w.strictTopic(1)
	assert.ErrorIs(t, finish(w, sendAll(w.sender(), spoil(numbered(topic, 20_000, 1), 1)...)), kerr.InvalidTimestamp)
	w.assertInOrder(topic, 10_000)
}

func TestStreamsThatShareAPartitionEachKeepTheirOrder(t *testing.T) {
	w := anyBroker(t).with(kgo.ProducerLinger(0))
	topic, sender := w.strictTopic(1), w.sender()
	var streams sync.WaitGroup
	for i := range 4 {
		records := spoil(numbered(topic, 4000, 1), i)
		for _, r := range records {
			r.Key = []byte{'a' + byte(i)}
		}
		streams.Go(func() { assert.NoError(t, finish(w, sendAll(sender, records...).OnError(delegate.Skip()))) })
	}
	streams.Wait()
	assert.Zero(t, w.assertInOrder(topic, 4*4000-1-2-3))
}

func TestARefusalDisturbsNoOtherTopic(t *testing.T) {
	w := anyBroker(t)
	var failures failuresByTopic
	strict, healthy, sender := w.strictTopic(1), w.topic(1), w.with(kgo.WithHooks(&failures)).sender()
	var streams sync.WaitGroup
	streams.Go(func() {
		assert.NoError(t, finish(w, sendAll(sender, spoil(numbered(strict, 5000, 1), 5)...).OnError(delegate.Skip())))
	})
	require.NoError(t, finish(w, sendAll(sender, numbered(healthy, 20_000, 1)...)))
	streams.Wait()
	assert.Zero(t, w.assertInOrder(healthy, 20_000))
	assert.Equal(t, []any{strict}, slices.Collect(maps.Keys(maps.Collect(failures.Range))))
}

// failuresByTopic has a key for each topic of which a client has failed a record.
type failuresByTopic struct{ sync.Map }

func (f *failuresByTopic) OnProduceRecordUnbuffered(r *kafka.Record, err error) {
	// A hook may use the record's context as any other.
	ctx, cancel := context.WithCancel(r.Context)
	defer cancel()
	if errors.Join(err, ctx.Err()) != nil {
		f.Store(r.Topic, nil)
	}
}

func TestARecordThatFitsOnlyCompressedKeepsItsPlace(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1)
	records := numbered(topic, 2000, 1)
	for _, i := range []int{0, 5, 6, 1500} {
		records[i].Value = append(records[i].Value, bytes.Repeat([]byte(" "), 1_200_000)...)
	}
	require.NoError(t, finish(w, sendAll(w.sender(), records...)))
	assert.Zero(t, w.assertInOrder(topic, 2000))
}

// lateFailure is a hook that keeps a client's first failure from its sender for a while, and has
// more records sent meanwhile.
type lateFailure struct {
	once      sync.Once
	meanwhile func()
}

func (l *lateFailure) OnProduceRecordUnbuffered(_ *kafka.Record, err error) {
	if err != nil {
		l.once.Do(l.meanwhile)
	}
}

func TestRecordsSentBeforeAFailureIsKnownDoNotOvertake(t *testing.T) {
	t.Parallel()
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			guarded(t, func(w *world, rights *rights) {
				topic := w.topic(1)
				records, input := numbered(topic, 3, 1), make(chan *kafka.Record, 3)
				linked, link := w.linked()
				var mend atomic.Pointer[func()]
				sender := linked.with(kgo.WithHooks(&lateFailure{meanwhile: func() {
					(*mend.Load())()
					input <- records[2]
					close(input)
					time.Sleep(5 * time.Millisecond) // less than the record lingers
				}})).sender()
				run := start(w, kafka.Send(stream.FromChannel(input), sender, forwardTo(topic)).OnError(delegate.Skip()))
				input <- records[0]
				time.Sleep(time.Second)
				mend.Store(new(begin(w, rights, link, topic)))
				input <- records[1]
				time.Sleep(5 * time.Minute)
				require.NoError(w, run.stop())
				assert.Equal(w, valuesOf(records[1:]), slices.DeleteFunc(w.values(topic), func(v string) bool { return v == string(records[0].Value) }))
			})
		})
	}
}

func TestNoRecordIsWrittenWhileAnEarlierFailureIsUnknown(t *testing.T) {
	w := anyBroker(t)
	topic := w.strictTopic(1)
	records, input := numbered(topic, 2, 1), make(chan *kafka.Record, 2)
	sender := w.with(kgo.ProducerLinger(0), kgo.WithHooks(&lateFailure{meanwhile: func() {
		input <- records[1]
		close(input)
		time.Sleep(300 * time.Millisecond) // time in which it must not be written
	}})).sender()
	input <- spoil(records[:1], 1)[0]
	assert.ErrorIs(t, finish(w, kafka.Send(stream.FromChannel(input), sender, forwardTo(topic))), kerr.InvalidTimestamp)
	assert.Empty(t, w.values(topic))
}

func TestFinalErrorsLetNoneOvertake(t *testing.T) {
	t.Parallel()
	for _, refusal := range []*kerr.Error{kerr.UnknownServerError, kerr.TopicAuthorizationFailed, kerr.InvalidRecord} {
		t.Run(refusal.Message, func(t *testing.T) {
			virtual(t, func(w *world) {
				topic, sender := w.topic(2), w.with(kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(2000)).sender()
				requests := 0
				refusals := w.cluster.Fake().Fault(kfake.Fault{
					Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{1}, Err: refusal, Count: 10,
					When: func(kmsg.Request) bool { requests++; return requests%7 == 0 },
				})
				retry := delegate.Retry(5).ApplyTo(delegate.Is(refusal))
				require.NoError(w, finish(w, sendAll(sender, numbered(topic, 20_000, 20)...).OnError(retry)))
				assert.Equal(w, 10, refusals.Hits())
				w.assertInOrder(topic, 20_000)
			})
		})
	}
}

// slowHandOver is a hook that stops one record on its way into a client.
type slowHandOver struct {
	value string
	once  sync.Once
}

func (s *slowHandOver) OnProduceRecordBuffered(r *kafka.Record) {
	if string(r.Value) == s.value {
		s.once.Do(func() { time.Sleep(2 * time.Second) })
	}
}

func TestARecordOnItsWayIntoTheClientDoesNotOvertake(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		sender := w.with(kgo.WithHooks(&slowHandOver{value: "second"})).sender()
		w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord, Count: 2})
		time.AfterFunc(time.Second, func() { assert.NoError(w, sender.SendRecord(w.Context(), recordsFor(topic, "other")[0])) })
		require.NoError(w, finish(w, sendAll(sender, recordsFor(topic, "first", "second")...).OnError(delegate.Retry(1).WithInterval(5*time.Second))))
		assert.Equal(w, []string{"other", "first", "second"}, w.values(topic))
	})
}
