package kafka_test

import (
	"context"
	"io"
	"net"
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
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// requestCount counts a client's requests of all kinds.
type requestCount struct{ atomic.Int64 }

func (c *requestCount) OnBrokerE2E(kgo.BrokerMetadata, int16, kgo.BrokerE2E) { c.Add(1) }

func (w *world) countingSender(options ...kgo.Opt) (*kafka.Sender, *requestCount) {
	requests := new(requestCount)
	return w.with(options...).with(kgo.WithHooks(requests)).sender(), requests
}

func (c *requestCount) assertAtMost(t testing.TB, most int64) {
	t.Helper()
	t.Logf("%d requests", c.Load())
	assert.LessOrEqual(t, c.Load(), most)
}

func TestCulpritsAreFoundInFewRequests(t *testing.T) {
	t.Parallel()
	const n = 20_000
	for name, test := range map[string]struct {
		partitions   int32
		keys         int
		culprits     int
		byKey        bool
		mostRequests int64
	}{
		"none":            {1, 20, 0, false, 100},
		"one":             {1, 20, 1, false, 200},
		"ten":             {1, 20, 10, false, 1200},
		"many partitions": {32, 1000, 1, false, 200},
		"many keys":       {1, n, 1, true, 600},
	} {
		t.Run(name, func(t *testing.T) {
			w := anyBroker(t)
			topic := w.strictTopic(test.partitions)
			sender, requests := w.countingSender()
			records := stream.FromSeq(slices.Values(spoil(numbered(topic, n, test.keys), test.culprits)))
			if test.byKey {
				records = stream.ConcurrentByKey(records, 4, keyOf)
			}
			require.NoError(t, finish(w, kafka.Send(records, sender, forwardTo(topic)).OnError(delegate.Skip())))
			assert.Zero(t, w.assertInOrder(topic, n-test.culprits))
			requests.assertAtMost(t, test.mostRequests)
		})
	}
}

func TestABadLetterIsFoundInFewRequestsAndLetsNoneOvertake(t *testing.T) {
	const n, bad = 20_000, 10_000
	w := anyBroker(t)
	topic := w.topic(1, "max.message.bytes", "100000")
	// The sender does not learn the limit, so only the broker can refuse the letter.
	sender, requests := w.countingSender(withoutDescribeConfigs(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	var answers sync.WaitGroup
	endpoint := sender.Endpoint(topic)
	for i, r := range numbered(topic, n, 20) {
		if i == bad {
			r.Value = noise(150_000)
		}
		answers.Add(1)
		endpoint.Send(t.Context(), alo.Message{Key: r.Key, Value: r.Value}, func(err error) {
			defer answers.Done()
			if i == bad {
				assert.ErrorIs(t, err, delegate.ErrBadData)
			} else {
				assert.NoError(t, err)
			}
		})
	}
	answers.Wait()
	assert.Zero(t, w.assertInOrder(topic, n-1))
	requests.assertAtMost(t, 300)
}

// withoutDescribeConfigs makes a client that cannot read a topic's configuration.
func withoutDescribeConfigs() kgo.Opt {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.DescribeConfigs.Int16(), -1)
	return kgo.MaxVersions(versions)
}

// bulky returns numbered records of about the given size, which do not compress.
func bulky(topic string, n, size int) []*kafka.Record {
	records, random := numbered(topic, n, 20), noise(n*size)
	for i, r := range records {
		r.Value = append(r.Value, random[i*size:][:size]...)
	}
	return records
}

func TestATopicsLimitIsLearntFromItsRefusals(t *testing.T) {
	w := anyBroker(t)
	var failures failureCount
	topic := w.topic(1, "max.message.bytes", "20000")
	sender, requests := w.countingSender(withoutDescribeConfigs(), kgo.WithHooks(&failures))
	require.NoError(t, finish(w, sendAll(sender, bulky(topic, 5000, 200)...)))
	w.assertInOrder(topic, 5000)
	require.NotZero(t, failures.Swap(0))

	// This one is over the first estimate, and shows that the topic takes more.
	require.NoError(t, sender.SendRecord(t.Context(), &kafka.Record{Topic: topic, Value: noise(19_000)}))
	failures.Store(0)
	requests.Store(0)
	require.NoError(t, finish(w, sendAll(sender, bulky(topic, 5000, 200)...)))
	assert.Zero(t, failures.Load())
	requests.assertAtMost(t, 150)
}

// shaped returns a world whose clients call before ahead of each write. If it fails, so does the connection.
func (w *world) shaped(before func(bytes int) error) *world {
	dial := w.client().OptValue(kgo.Dialer).(dialer)
	return w.with(kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		return shapedConn{conn, before}, err
	}))
}

type shapedConn struct {
	net.Conn
	before func(bytes int) error
}

func (c shapedConn) Write(b []byte) (int, error) {
	if err := c.before(len(b)); err != nil {
		return 0, err
	}
	return c.Conn.Write(b)
}

// assertRequestsShrink sends more than fits in one request of a broker with a limit of some 100 KB.
func (w *world) assertRequestsShrink() {
	topic := w.topic(8)
	require.NoError(w, finish(w, sendAll(w.sender(), bulky(topic, 4000, 1000)...)))
	w.assertInOrder(topic, 4000)
}

func TestRequestsShrinkToABrokersLimit(t *testing.T) {
	virtual(t, func(w *world) {
		w.shaped(func(bytes int) error {
			if bytes > 100_000 {
				return io.EOF
			}
			return nil
		}).assertRequestsShrink()
	})
}

func TestBrokenConnectionsDoNotShrinkRequests(t *testing.T) {
	virtual(t, func(w *world) {
		var (
			topic   = w.topic(1)
			broken  atomic.Bool
			largest atomic.Int64
		)
		sender := w.shaped(func(bytes int) error {
			if bytes > 1000 && broken.Load() {
				return io.EOF
			}
			largest.Store(max(largest.Load(), int64(bytes)))
			return nil
		}).sender()
		require.NoError(w, finish(w, sendAll(sender, bulky(topic, 4000, 1000)...)))
		broken.Store(true)
		time.AfterFunc(10*time.Second, func() { largest.Store(0); broken.Store(false) })
		require.NoError(w, finish(w, sendAll(sender, bulky(topic, 100, 1000)...)))
		assert.Greater(w, largest.Load(), int64(100_000))
	})
}

// assertWindowShrinks sends 2.5 MB at 100 KB a second, with time for only 1 MB to be on its way.
func (w *world) assertWindowShrinks(topic string) {
	var failures failureCount
	sender := w.with(kgo.RecordDeliveryTimeout(10*time.Second), kgo.WithHooks(&failures)).sender()
	require.NoError(w, finish(w, sendAll(sender, bulky(topic, 2500, 1000)...)))
	assert.Zero(w, failures.Load())
	assert.Zero(w, w.assertInOrder(topic, 2500))
}

func TestTheWindowShrinksToWhatDrainsInTime(t *testing.T) {
	virtual(t, func(w *world) {
		w.shaped(func(bytes int) error {
			time.Sleep(time.Duration(bytes) * time.Second / 100_000)
			return nil
		}).assertWindowShrinks(w.topic(1))
	})
}

// imposeQuota answers for the broker as Kafka does under a quota of that many bytes a second. It
// confirms every request at once, and tells a client that is over ten seconds' worth how long to pause.
func (w *world) imposeQuota(rate int) {
	var paidUntil time.Time
	w.cluster.Fake().ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		w.cluster.Fake().KeepControl()
		if burst := time.Now().Add(-10 * time.Second); paidUntil.Before(burst) {
			paidUntil = burst
		}
		topic := r.(*kmsg.ProduceRequest).Topics[0]
		confirmed := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, p := range topic.Partitions {
			confirmed.Partitions = append(confirmed.Partitions, kmsg.ProduceResponseTopicPartition{Partition: p.Partition})
			paidUntil = paidUntil.Add(time.Duration(len(p.Records)) * time.Second / time.Duration(rate))
		}
		pause := int32(max(time.Until(paidUntil).Milliseconds(), 0))
		return &kmsg.ProduceResponse{Version: r.GetVersion(), ThrottleMillis: pause, Topics: []kmsg.ProduceResponseTopic{confirmed}}, nil, true
	})
}

func TestAQuotaFailsNoSendUnderTheDefaultTimeout(t *testing.T) {
	for _, rate := range []int{5_000, 20_000, 35_000, 50_000, 100_000} {
		t.Run(strconv.Itoa(rate), func(t *testing.T) {
			virtual(t, func(w *world) {
				var failures failureCount
				topic, began := w.topic(64), time.Now()
				w.imposeQuota(rate)
				ctx, cancel := context.WithTimeout(w.Context(), time.Hour)
				defer cancel()
				assert.NoError(w, sendAll(w.with(kgo.WithHooks(&failures)).sender(), bulky(topic, rate/2, 1000)...).Run(ctx, quiet))
				assert.Zero(w, failures.Load())
				assert.Greater(w, time.Since(began), 5*time.Minute, "the quota was at work")
			})
		})
	}
}

func TestAFullWindowDoesNotWaitOutTheLinger(t *testing.T) {
	virtual(t, func(w *world) {
		const linger, records = 10 * time.Second, 20_000
		topic, began := w.topic(8), time.Now()
		require.NoError(w, finish(w, sendAll(w.with(kgo.ProducerLinger(linger)).sender(), bulky(topic, records, 500)...)))
		assert.Less(w, time.Since(began), 2*linger, "only the last records linger")
		assert.Len(w, w.records(topic), records)
	})
}

func TestACancelledSendFailsNoOtherThatIsBeingSentAlone(t *testing.T) {
	virtual(t, func(w *world) {
		// Writes take time, so all the records are in the client when the first is refused. One that came
		// later would not be sent alone, and the client would keep it after its send was cancelled.
		topic, sender := w.topic(1), w.shaped(func(int) error {
			time.Sleep(time.Millisecond)
			return nil
		}).sender()
		w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord})
		time.AfterFunc(time.Minute, w.refuse(kmsg.Produce, kerr.NotEnoughReplicas).Remove)
		var sends sync.WaitGroup
		for i, r := range numbered(topic, 20, 20) {
			sends.Go(func() {
				if i%2 == 0 {
					assert.NoError(w, sender.SendRecord(w.Context(), r))
					return
				}
				ctx, cancel := context.WithTimeout(w.Context(), time.Duration(i)*time.Second)
				defer cancel()
				assert.ErrorIs(w, sender.SendRecord(ctx, r), context.DeadlineExceeded)
			})
		}
		sends.Wait()
		assert.Len(w, w.records(topic), 10)
	})
}
