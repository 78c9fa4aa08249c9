package kafka_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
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
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

func (w *world) receiveWithin(bytes int, topic string) stream.Stream[*kafka.Record] {
	subscription := w.subscription(topic)
	subscription.MaxBufferedBytes, subscription.CommitInterval = bytes, time.Second
	return kafka.Receive(w.config, subscription)
}

// The streams of these tests have no policy, so a message that fails ends them with an error.

func TestChunksLargerThanTheBufferWaitOutASlowStep(t *testing.T) {
	virtual(t, func(w *world) {
		topic, value := w.topic(3), noise(300<<10)
		var records []*kafka.Record
		for n := range int32(6) {
			records = append(records, kafka.ToPartition(&kafka.Record{Value: value}, n%3))
		}
		w.chunkSend(topic, 20<<10, records...)
		var seen log
		joined := kafka.JoinChunks(w.receiveWithin(128<<10, topic), kafka.ChunkLimits{Timeout: 5 * time.Second})
		run := start(w, joined.Concurrent(2).Consume(func(ctx context.Context, r *kafka.Record) error {
			time.Sleep(20 * time.Second)
			return seen.add(ctx, r)
		}))
		time.Sleep(130 * time.Second)
		require.NoError(w, run.stop())
		assert.Equal(w, 6, seen.count())
	})
}

func TestChunksWaitOutABacklogBetweenThem(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		w.chunkProduce(topic, "a:0=x")
		for range 20 {
			w.produce(topic, 0, string(noise(40<<10)))
		}
		w.chunkProduce(topic, "a:1!=y")
		w.cluster.Fake().ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			w.cluster.Fake().SleepControl(func() { time.Sleep(time.Second) })
			return nil, nil, false
		})
		var seen log
		began := time.Now()
		run := start(w, kafka.JoinChunks(w.receiveWithin(64<<10, topic), kafka.ChunkLimits{Timeout: 2 * time.Second}).Consume(seen.add))
		w.awaitCommit(topic, 0, 22)
		assert.Greater(w, time.Since(began), 10*time.Second)
		require.NoError(w, run.stop())
		assert.Equal(w, "xy", seen.values()[20])
	})
}

func TestChunksWaitOutAnOutage(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		w.chunkProduce(topic, "a:0=x b=plain")
		var seen log
		run := start(w, kafka.JoinChunks(w.receive(topic), kafka.ChunkLimits{Timeout: 10 * time.Second}).Consume(seen.add))
		w.awaitCount(&seen, 1)
		outage := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch, kmsg.ListOffsets}, Err: kerr.KafkaStorageError, Count: -1})
		time.Sleep(time.Second)
		w.chunkProduce(topic, "a:1!=y")
		time.Sleep(30 * time.Second)
		outage.Remove()
		w.awaitCommit(topic, 0, 3)
		require.NoError(w, run.stop())
		assert.Equal(w, []string{"plain", "xy"}, seen.values())
	})
}

func TestMissingChunkTimesOutInAPartitionThatIsNeverIdle(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		w.chunkProduce(topic, "a:0=x b=1 b=2")
		err := finish(w, kafka.JoinChunks(w.receive(topic), kafka.ChunkLimits{Timeout: 5 * time.Second}).
			Consume(func(context.Context, *kafka.Record) error {
				w.produce(topic, 0, "more")
				time.Sleep(time.Second)
				return nil
			}))
		assert.ErrorIs(w, err, kafka.ErrChunkMissing)
	})
}

func TestRetryOfHalfSentChunksFailsNoReader(t *testing.T) {
	virtual(t, func(w *world) {
		topic, value := w.topic(1, "max.message.bytes", "1500"), noise(4000)
		var requests atomic.Int32
		w.cluster.Fake().ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			if requests.Add(1) == 2 {
				w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord, Count: 4})
			}
			return nil, nil, false
		})
		records := stream.FromSeq(slices.Values([]*kafka.Record{{Value: value}}))
		require.NoError(w, finish(w, kafka.SendChunks(records, w.sender(), 1000, forwardTo(topic)).OnError(delegate.Retry(5))))

		require.Greater(w, len(w.records(topic)), 4, "a part of the message is there twice")
		assert.Equal(w, []string{string(value)}, valuesOf(w.chunkRest(topic)))
	})
}

func TestInterleavedChunksSurviveRestartsAndRewinds(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			virtual(t, func(w *world) {
				random, topic := rand.New(rand.NewPCG(seed, 0)), w.topic(1)
				var script []string
				want, next := map[string]bool{}, map[int]int{}
				for len(want) < 12 {
					if n := random.IntN(12); next[n] < 3 {
						script = append(script, fmt.Sprintf("%d#%d:%d/3=%x", n%5, n, next[n], n), fmt.Sprintf("p%d=p", len(script)))
						if next[n]++; next[n] == 3 {
							want[fmt.Sprintf("%x%[1]x%[1]x", n)] = true
						}
					}
				}
				w.chunkProduce(topic, strings.Join(script, " "))

				var seen log
				var calls atomic.Uint64
				joined := kafka.JoinChunks(w.receive(topic), kafka.ChunkLimits{Timeout: time.Second})
				s := stream.ConcurrentByKey(joined, 4, keyOf).Consume(func(ctx context.Context, r *kafka.Record) error {
					n := calls.Add(1)
					if time.Sleep(time.Duration((n+seed)*37%11) * 100 * time.Millisecond); n%13 == 0 {
						rewind(ctx)
					}
					return seen.add(ctx, r)
				})
				for runs := 0; w.committed(topic, 0) < int64(len(script)); runs++ {
					require.Less(w, runs, 100)
					run := start(w, s)
					time.Sleep(time.Duration(random.IntN(4000)) * time.Millisecond)
					require.NoError(w, run.stop())
				}
				assert.Subset(w, seen.values(), slices.Collect(maps.Keys(want)))
			})
		})
	}
}
