package crash_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

const kafkaRecords, kafkaPartitions, culpritOffset = 1200, 3, 297

type kafkaChild struct {
	Brokers                   []string
	Group, Topic, DeadLetters string
	Batches, Chunks           bool
	ExactlyOnce               bool
	// Shared is set if several children run at once. One that runs alone is a static member, which
	// takes its predecessor's place without waiting for its session to end.
	Shared bool
}

func (c kafkaChild) run(ctx context.Context) error {
	config := kafka.Config{Brokers: c.Brokers}
	sender, err := kafka.NewSender(config)
	if err != nil {
		return err
	}
	defer sender.Close()
	if config.Options = []kgo.Opt{kgo.InstanceID("only")}; c.Shared {
		config.Options = []kgo.Opt{kgo.SessionTimeout(2 * time.Second), kgo.HeartbeatInterval(100 * time.Millisecond)}
	}
	s := kafka.Receive(config, kafka.Subscription{Group: c.Group, Topics: []string{c.Topic}, Bounded: !c.Shared, ExactlyOnce: c.ExactlyOnce})
	if c.Chunks {
		s = kafka.JoinChunks(s, kafka.ChunkLimits{})
	}
	if c.Batches {
		s = stream.ConsumeBatches(s.Sequential(), 100, time.Minute, func(_ context.Context, batch []*kafka.Record) error {
			for _, r := range batch {
				handle(r.Value)
			}
			return nil
		})
	} else {
		s = stream.ConcurrentByKey(s, 8, func(r *kafka.Record) string { return string(r.Key) }).
			Consume(func(_ context.Context, r *kafka.Record) error { handle(r.Value); return nil })
	}
	if c.DeadLetters != "" {
		s = s.OnError(delegate.Production(sender.Endpoint(c.DeadLetters)))
	}
	return s.Run(ctx)
}

// onKafka returns a cluster with an empty topic, and a child that reads it. In an integration run it is Apache Kafka.
func onKafka(t *testing.T) (*kafkatest.Cluster, *kafkaChild) {
	t.Parallel()
	cluster := testenv.Kafka(t)
	c := &kafkaChild{Brokers: cluster.Brokers(), Group: testenv.Name(t, "group"), Topic: testenv.Name(t, "in"), DeadLetters: testenv.Name(t, "dead")}
	require.NoError(t, cluster.CreateTopic(c.Topic, kafkaPartitions, nil))
	require.NoError(t, cluster.CreateTopic(c.DeadLetters, 1, nil))
	return cluster, c
}

// fill writes numbers, and one record in partition 1 that asks for the given death.
func fill(t *testing.T, cluster *kafkatest.Cluster, topic, death string) {
	for partition := range kafkaPartitions {
		records := make([]*kgo.Record, kafkaRecords/kafkaPartitions)
		for i := range records {
			n := i*kafkaPartitions + partition
			records[i] = &kgo.Record{Topic: topic, Key: []byte(strconv.Itoa(n % 60)), Value: []byte(strconv.Itoa(n))}
		}
		if partition == 1 {
			records[culpritOffset].Value = []byte(death)
		}
		require.NoError(t, cluster.ProduceTo(int32(partition), records...))
	}
}

// crashedLetters returns the values of the dead letters, which must all have failed with ErrCrashed.
func crashedLetters(t *testing.T, cluster *kafkatest.Cluster, topic string) (values []string) {
	letters, err := cluster.Records(topic)
	require.NoError(t, err)
	for _, l := range letters {
		assert.Contains(t, l.Headers, kgo.RecordHeader{Key: "x-error-message", Value: []byte(stream.ErrCrashed.Error())})
		values = append(values, string(l.Value))
	}
	return values
}

func TestEachKindOfDeathIsIsolatedOnKafka(t *testing.T) {
	t.Parallel()
	lastWords := map[string]string{"overflow": "stack overflow", "hoard": "out of memory|cannot allocate memory|failed to allocate"}
	for death := range deaths {
		t.Run(death, func(t *testing.T) {
			cluster, c := onKafka(t)
			c.Batches, c.ExactlyOnce = death == "exit", death == "overflow"
			fill(t, cluster, c.Topic, death)
			s := newService(t)
			stderr, ok := s.run(t.Context(), child{Kafka: c})
			require.True(t, ok, stderr)
			t.Logf("%d restarts", len(s.deaths))
			assert.Equal(t, []string{death}, crashedLetters(t, cluster, c.DeadLetters))
			assert.Len(t, s.handled, kafkaRecords-1)
			assert.Contains(t, stderr, fmt.Sprint("partition=1 offset=", culpritOffset))
			for _, words := range s.deaths {
				assert.Regexp(t, lastWords[death], words)
			}
		})
	}
}

func TestTheCulpritsPartitionMovesBetweenProcesses(t *testing.T) {
	cluster, c := onKafka(t)
	c.Shared = true
	fill(t, cluster, c.Topic, "exit")
	s := newService(t)
	s.runUntil(2, child{Kafka: c}, func() bool {
		return s.count() == kafkaRecords-1 && crashedLetters(t, cluster, c.DeadLetters) != nil
	})
	t.Logf("%d restarts", len(s.deaths))
	assert.Subset(t, []string{"exit"}, crashedLetters(t, cluster, c.DeadLetters))
}

func TestWithNoPolicyAKafkaStreamStopsAtTheCulprit(t *testing.T) {
	cluster, c := onKafka(t)
	c.DeadLetters = ""
	fill(t, cluster, c.Topic, "exit")
	stderr, ok := newService(t).run(t.Context(), child{Kafka: c})
	assert.False(t, ok)
	assert.Regexp(t, fmt.Sprint("partition 1 offset ", culpritOffset, ".*", stream.ErrCrashed), stderr)
	commits, err := cluster.Committed(c.Group, c.Topic)
	require.NoError(t, err)
	assert.EqualValues(t, culpritOffset, commits[1].Offset)
}

func TestEveryChunkOfAFatalMessageIsGivenUp(t *testing.T) {
	cluster, c := onKafka(t)
	c.Chunks = true
	sender, err := kafka.NewSender(kafka.Config{Brokers: c.Brokers})
	require.NoError(t, err)
	defer sender.Close()
	values := stream.FromSeq(slices.Values([]string{"before it comes", "exit is in pieces", "after it comes"}))
	require.NoError(t, kafka.SendChunks(values, sender, 4, func(v string) (*kafka.Record, error) {
		return &kafka.Record{Topic: c.Topic, Key: []byte("key"), Value: []byte(v)}, nil
	}).Run(t.Context()))

	s := newService(t)
	stderr, ok := s.run(t.Context(), child{Kafka: c})
	require.True(t, ok, stderr)
	assert.Equal(t, "exit is in pieces", strings.Join(crashedLetters(t, cluster, c.DeadLetters), ""))
	assert.Equal(t, map[string]bool{"before": true, "after": true}, s.handled)
}
