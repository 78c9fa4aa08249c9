package streamhttp_test

import (
	"context"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

// network is a way to an embedded cluster that can be cut.
type network struct {
	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func (n *network) set(down bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.down = down
	for _, c := range n.conns {
		_ = c.Close()
	}
}

type onKafka struct {
	network
	*kafkatest.Cluster
	client *kgo.Client
	orders stream.Stream[*kafka.Record]
}

func newKafka(t *testing.T) *onKafka {
	k := &onKafka{Cluster: kafkatest.New(t, kafkatest.WithVirtualNetwork(), kafkatest.WithTopics(2, "orders"))}
	var err error
	k.client, err = k.Client()
	require.NoError(t, err)
	t.Cleanup(k.client.Close)
	dial := k.client.OptValue(kgo.Dialer).(func(context.Context, string, string) (net.Conn, error))
	k.orders = kafka.Receive(kafka.Config{Brokers: k.Brokers(), Options: []kgo.Opt{
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			k.mu.Lock()
			down := k.down
			k.mu.Unlock()
			if down {
				return nil, &net.OpError{Op: "dial", Net: network, Err: net.UnknownNetworkError("unreachable")}
			}
			c, err := dial(ctx, network, address)
			if err == nil {
				k.mu.Lock()
				defer k.mu.Unlock()
				k.conns = append(k.conns, c)
			}
			return c, err
		}),
	}}, kafka.Subscription{Group: "pricing", Topics: []string{"orders"}})
	return k
}

func (k *onKafka) produce(t *testing.T, values ...string) {
	for _, v := range values {
		require.NoError(t, k.ProduceTo(1, &kafka.Record{Topic: "orders", Value: []byte(v)}))
	}
}

func TestKafkaIdleTopicThenStuckRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newKafka(t)
		s := supervise(t, define(k.orders.Consume(func(_ context.Context, r *kafka.Record) error {
			if string(r.Value) == "bad" {
				return errDown
			}
			return nil
		}, stream.Named("save")).OnError(delegate.RetryForever().WithInterval(20*time.Second))))
		time.Sleep(5 * time.Minute)
		assert.Empty(t, expect(t, s, ok, "idle"))

		k.produce(t, "good", "good", "bad", "good")
		time.Sleep(90 * time.Second)
		found := expect(t, s, unavailable, "stalled")
		require.Len(t, found, 1)
		assert.InDelta(t, 90, found[0].Age, 5)
		assert.Equal(t, finding{
			Kind: "retrying", Step: "save", Topic: "orders", Partition: new(1), Offset: new(2), Age: found[0].Age, Attempts: 5, Error: errDown.Error(),
		}, found[0])
	})
}

func TestKafkaLostBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newKafka(t)
		s := supervise(t, define(k.orders))
		time.Sleep(time.Minute)
		k.set(true)
		for range 5 {
			time.Sleep(time.Minute)
			found := expect(t, s, ok, "degraded")[0]
			assert.Equal(t, "source", found.Kind)
			assert.Contains(t, found.Error, "unreachable")
		}
		k.set(false)
		time.Sleep(2 * time.Minute)
		assert.Empty(t, expect(t, s, ok, "idle"))
	})
}

func TestKafkaMemberThatNeverGetsGoing(t *testing.T) {
	for name, fault := range map[string]kfake.Fault{
		"no coordinator":  {Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: kerr.CoordinatorNotAvailable, Count: -1},
		"fetches refused": {Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.KafkaStorageError, Count: -1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				k := newKafka(t)
				k.produce(t, "waiting")
				refusal := k.Fake().Fault(fault)
				s := supervise(t, define(k.orders))
				time.Sleep(7 * time.Second)
				for range 100 {
					time.Sleep(time.Second)
					assert.Contains(t, expect(t, s, ok, "degraded")[0].Error, fault.Err.Message)
					expectProbes(t, s, unavailable, ok)
				}
				refusal.Remove()
				time.Sleep(time.Minute)
				assert.Empty(t, expect(t, s, ok, "idle"))
				expectProbes(t, s, ok, ok)
			})
		})
	}
}

func TestKafkaPauseKeepsTheMembership(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newKafka(t)
		s := supervise(t, define(k.orders))
		member := func() string {
			groups, err := kadm.NewClient(k.client).DescribeGroups(t.Context(), "pricing")
			require.NoError(t, err)
			require.Len(t, groups["pricing"].Members, 1)
			return groups["pricing"].Members[0].MemberID
		}
		time.Sleep(time.Minute)
		before := member()
		require.NoError(t, s.Pause("orders"))
		k.produce(t, "a", "b")
		time.Sleep(15 * time.Minute)
		assert.Empty(t, expect(t, s, ok, "paused"))
		assert.Zero(t, s.Status()[0].Copies[0].Inputs[0].Received)
		assert.EqualValues(t, 2, s.Status()[0].Copies[0].Lanes[1].Lag)

		require.NoError(t, s.Resume("orders"))
		time.Sleep(5 * time.Second)
		expect(t, s, ok, "ok")
		assert.EqualValues(t, 2, s.Status()[0].Copies[0].Inputs[0].Processed)
		assert.Equal(t, before, member())
	})
}

func TestKafkaLaneThatWaitsForADueTimeIsNamedButWell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newKafka(t)
		require.NoError(t, k.CreateTopic("orders.retry", 1, nil))
		due := time.Now().Add(5 * time.Minute).UTC().Format(delegate.TimeLayout)
		require.NoError(t, k.Produce(&kafka.Record{Topic: "orders.retry", Headers: []kgo.RecordHeader{{Key: delegate.HeaderDueAt, Value: []byte(due)}}}))
		s := supervise(t, define(kafka.Receive(kafka.Config{Brokers: k.Brokers(), Options: k.ClientOptions()}, kafka.Subscription{
			Group: "pricing", Topics: []string{"orders"}, RetryTopics: map[string]time.Duration{"orders.retry": 10 * time.Minute},
		})))
		time.Sleep(3 * time.Minute)
		found := expect(t, s, ok, "ok")
		require.Len(t, found, 1)
		assert.InDelta(t, 180, found[0].Age, 10)
		assert.Equal(t, finding{Kind: "waiting", Topic: "orders.retry", Partition: new(0), Offset: new(0), Age: found[0].Age, Count: 1}, found[0])
		time.Sleep(3 * time.Minute)
		assert.Empty(t, expect(t, s, ok, "idle"))
	})
}
