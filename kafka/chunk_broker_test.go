package kafka_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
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
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func (w *world) chunkSend(topic string, size int, records ...*kafka.Record) {
	w.Helper()
	require.NoError(w, finish(w, kafka.SendChunks(stream.FromSeq(slices.Values(records)), w.sender(), size, forwardTo(topic))))
}

func (w *world) chunkProduce(topic, script string) {
	w.Helper()
	records := chunkScript(script)
	for _, r := range records {
		r.Topic = topic
	}
	require.NoError(w, w.cluster.Produce(records...))
}

// chunkRest returns the joined records that the group has yet to finish, and finishes them.
func (w *world) chunkRest(topic string) []*kafka.Record {
	w.Helper()
	var seen log
	require.NoError(w, finish(w, kafka.JoinChunks(w.bounded(topic), kafka.ChunkLimits{}).Consume(seen.add)))
	return seen.records()
}

func TestChunkWireFormat(t *testing.T) {
	w := anyBroker(t)
	topic, own := w.topic(8), []kgo.RecordHeader{{Key: "type", Value: []byte("scan")}}
	w.chunkSend(topic, 3, &kafka.Record{Value: []byte("abcdefg"), Headers: own})

	chunks := w.records(topic)
	require.Equal(t, []string{"abc", "def", "g"}, valuesOf(chunks))
	for i, chunk := range chunks {
		assert.Regexp(t, "^[0-9a-f]{32}$", string(chunk.Key))
		assert.Equal(t, chunks[0].Key, chunk.Key)
		assert.EqualValues(t, i, chunk.Offset)
		assert.Equal(t, own[0], chunk.Headers[0])
		assert.Equal(t, strconv.Itoa(i), header(chunk, "x-chunk-index"))
		assert.Equal(t, "3", header(chunk, "x-chunk-count"))
		assert.Equal(t, []string{"", "", "True"}[i], header(chunk, "x-chunk-last"))
	}
	joined := w.chunkRest(topic)
	require.Equal(t, []string{"abcdefg"}, valuesOf(joined))
	assert.Equal(t, own, joined[0].Headers)
}

func TestChunksLeaveSmallValuesAlone(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1)
	w.chunkSend(topic, 3, &kafka.Record{Value: []byte("abc")}, &kafka.Record{Key: []byte("deleted")})

	records := w.chunkRest(topic)
	require.Equal(t, []string{"abc", ""}, valuesOf(records))
	assert.Nil(t, records[0].Key)
	assert.Nil(t, records[1].Value)
	assert.Empty(t, w.records(topic)[0].Headers)
}

func TestChunkedDeadLetterCanBeJoinedAgain(t *testing.T) {
	w := anyBroker(t)
	topic, dlq, value := w.topic(3), w.topic(3), noise(3<<20)
	w.chunkSend(topic, 512<<10, &kafka.Record{Value: value})

	var calls atomic.Int32
	require.NoError(t, finish(w, kafka.JoinChunks(w.bounded(topic), kafka.ChunkLimits{}).
		Consume(func(context.Context, *kafka.Record) error { calls.Add(1); return errBad }).
		OnError(delegate.Retry(2), delegate.MoveTo(w.sender().Endpoint(dlq)))))

	assert.EqualValues(t, 3, calls.Load())
	assert.Empty(t, w.chunkRest(topic))
	letters := w.chunkRest(dlq)
	require.Len(t, letters, 1)
	assert.True(t, bytes.Equal(value, letters[0].Value))
	assert.Equal(t, "3", header(letters[0], delegate.HeaderFailedAttempts))
}

func TestChunksRestartInsideAnotherMessage(t *testing.T) {
	for name, other := range map[string]string{"another key": "b", "the same key": "a#2"} {
		t.Run(name, func(t *testing.T) {
			w := anyBroker(t)
			topic := w.topic(1)
			w.chunkProduce(topic, "a#1:0=x "+other+":0=p a#1:1!=y")
			var seen log
			run := start(w, kafka.JoinChunks(w.receive(topic), kafka.ChunkLimits{}).Consume(seen.add))
			w.awaitCommit(topic, 0, 1)
			require.NoError(t, run.stop())
			assert.Equal(t, []string{"xy"}, seen.values())
			assert.EqualValues(t, 1, w.committed(topic, 0), "the commit waits at the open message")

			w.chunkProduce(topic, other+":1!=q")
			assert.Equal(t, []string{"pq"}, valuesOf(w.chunkRest(topic)))
			assert.EqualValues(t, 4, w.committed(topic, 0))
		})
	}
}

// Together the partitions' messages are more than the receiver can hold.
func TestChunksOnManyPartitionsAtOnce(t *testing.T) {
	w := anyBroker(t)
	topic, value := w.topic(12), noise(5<<20)
	var records []*kafka.Record
	for partition := range int32(12) {
		records = append(records, kafka.ToPartition(&kafka.Record{Value: value}, partition))
	}
	w.chunkSend(topic, 256<<10, records...)

	var whole atomic.Int32
	require.NoError(t, finish(w, kafka.JoinChunks(w.bounded(topic), kafka.ChunkLimits{}).
		Filter(func(r *kafka.Record) bool { return bytes.Equal(value, r.Value) }).
		OnAck(func(*kafka.Record) { whole.Add(1) })))
	assert.EqualValues(t, 12, whole.Load())
}

func TestChunksOfOneKeyFromManyLanes(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1)
	var want []string
	for n := range 50 {
		want = append(want, fmt.Sprintf("%0100d", n))
	}
	require.NoError(t, finish(w, kafka.SendChunks(stream.FromSeq(slices.Values(want)).Concurrent(8), w.sender(), 3,
		func(v string) (*kafka.Record, error) {
			return &kafka.Record{Topic: topic, Key: []byte("same"), Value: []byte(v)}, nil
		})))
	assert.ElementsMatch(t, want, valuesOf(w.chunkRest(topic)))
}

func TestChunkRefusedLeavesItsElementUnacked(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1, "max.message.bytes", "2000")
	source := streamtest.NewSource(&kafka.Record{Value: noise(5100)})

	err := finish(w, kafka.SendChunks(source.Stream(), w.sender(), 5000, forwardTo(topic)))
	require.ErrorIs(t, err, kerr.MessageTooLarge)
	streamtest.AssertUnacked(t, source)
}

func TestChunksScatteredByThePartitionerAreRefused(t *testing.T) {
	w := anyBroker(t).with(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	source := streamtest.NewSource(&kafka.Record{Value: []byte("abcd")})

	err := finish(w, kafka.SendChunks(source.Stream(), w.sender(), 1, forwardTo(w.topic(4))))
	require.ErrorContains(t, err, "different partitions")
	w.assertFault(stream.ErrConfig, err)
	streamtest.AssertUnacked(t, source)
}

func TestChunkRetrySendsWholeMessages(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		fault := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord, Count: 2})
		records := stream.FromSeq(slices.Values(chunkScript("k=older k=newer")))
		require.NoError(w, finish(w, kafka.SendChunks(records, w.sender(), 2, forwardTo(topic)).
			OnError(delegate.Retry(3).WithInterval(time.Second))))

		assert.Equal(w, 2, fault.Hits())
		assert.Equal(w, []string{"older", "newer"}, valuesOf(w.chunkRest(topic)))
	})
}
