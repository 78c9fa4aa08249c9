package kafkagroup_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkagroup"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

const waitLimit = 40 * time.Second

var quiet = stream.WithLogger(slog.New(slog.DiscardHandler))

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a group and its topic, on the embedded cluster or on Apache Kafka. Partition 0 has ten
// records, one a minute, and partition 1 is empty.
type world struct {
	*testing.T
	*kafkagroup.Group
	cluster     *kafkatest.Cluster
	config      kafka.Config
	name, topic string
	first       time.Time
}

// newWorld gives the records the letters of keys as their keys.
func newWorld(t *testing.T, keys string, options ...kgo.Opt) *world {
	t.Parallel()
	w := &world{T: t, cluster: testenv.Kafka(t), name: testenv.Name(t, "group"), topic: testenv.Name(t, "topic"), first: time.Now().Add(-time.Hour)}
	w.config = kafka.Config{Brokers: w.cluster.Brokers(), Options: options}
	require.NoError(t, w.cluster.CreateTopic(w.topic, 2, nil))
	for i := range keys { // a batch for each, since the embedded cluster deletes and searches by batches
		record := &kafka.Record{Topic: w.topic, Key: []byte{keys[i]}, Value: fmt.Append(nil, i), Timestamp: w.first.Add(time.Duration(i) * time.Minute)}
		require.NoError(t, w.cluster.ProduceTo(0, record))
	}
	w.Group = w.open(w.name)
	return w
}

func (w *world) open(name string) *kafkagroup.Group {
	group, err := kafkagroup.Open(w.Context(), w.config, name)
	require.NoError(w, err)
	w.Cleanup(group.Close)
	return group
}

// runStuck runs a member in which the records at the offsets hang. It returns once the others have
// been committed as finished, which leaves that many unfinished.
func (w *world) runStuck(unfinished int64, offsets ...int64) (stop func()) {
	subscription := kafka.Subscription{Group: w.name, Topics: []string{w.topic}, CommitInterval: 20 * time.Millisecond}
	s := stream.ConcurrentByKey(kafka.Receive(w.config, subscription), 10, func(r *kafka.Record) string { return string(r.Key) }).
		Consume(func(ctx context.Context, r *kafka.Record) error {
			if slices.Contains(offsets, r.Offset) {
				<-ctx.Done()
			}
			return ctx.Err()
		})
	ctx, cancel := context.WithCancel(w.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = s.Run(ctx, quiet, stream.WithGrace(time.Millisecond)) }) // it fails for the work that hangs
	w.Cleanup(running.Wait)
	require.Eventually(w, func() bool {
		status, _ := w.Status(ctx)
		return len(status.Partitions) == 2 && status.Partitions[0].Owner != "" && status.Partitions[0].Unfinished == unfinished
	}, waitLimit, 20*time.Millisecond)
	return func() {
		cancel()
		running.Wait()
	}
}

// stuck returns a stopped group that has finished all records but 2 and 6.
func stuck(t *testing.T, options ...kgo.Opt) *world {
	w := newWorld(t, "abcdefghij", options...)
	w.runStuck(2, 2, 6)()
	return w
}

// rest finishes what the group has left, and returns those offsets.
func (w *world) rest() (offsets []int64) {
	ctx, cancel := context.WithTimeout(w.Context(), waitLimit)
	defer cancel()
	subscription := kafka.Subscription{Group: w.name, Topics: []string{w.topic}, Bounded: true}
	require.NoError(w, kafka.Receive(w.config, subscription).Consume(func(_ context.Context, r *kafka.Record) error {
		offsets = append(offsets, r.Offset)
		return nil
	}).Run(ctx, quiet))
	return offsets
}

func (w *world) partition0() kafkagroup.Partition {
	status, err := w.Status(w.Context())
	require.NoError(w, err)
	return status.Partitions[0]
}

func (w *world) skip(offset int64) kafkagroup.Plan {
	plan, err := w.PlanSkip(w.Context(), w.topic, 0, offset)
	require.NoError(w, err)
	require.NoError(w, w.Apply(w.Context(), plan))
	return plan
}

func (w *world) admin() *kadm.Client {
	client, err := w.cluster.Client()
	require.NoError(w, err)
	w.Cleanup(client.Close)
	return kadm.NewClient(client)
}

// commit moves partition 0 as Kafka's own tools do.
func (w *world) commit(offset int64, metadata string) {
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: w.topic, At: offset, LeaderEpoch: -1, Metadata: metadata})
	require.NoError(w, w.admin().CommitAllOffsets(w.Context(), w.name, offsets))
}
