//go:build integration

package streamsql_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamsql"
)

// bookRecord books the length of the record's value.
func (b *bank) bookRecord(ctx context.Context, tx *sql.Tx, r *kafka.Record) error {
	return b.book(ctx, tx, len(r.Value))
}

func newTopic(t *testing.T, cluster *kafkatest.Cluster, prefix string) string {
	name := testenv.Name(t, prefix)
	require.NoError(t, cluster.CreateTopic(name, 1, nil))
	return name
}

func configOf(cluster *kafkatest.Cluster) kafka.Config {
	return kafka.Config{Brokers: cluster.Brokers(), Options: cluster.ClientOptions()}
}

func TestAMessageIsKnownThroughRetryTopicsAndReplays(t *testing.T) {
	b, cluster := newBank(t), testenv.Kafka(t)
	config := configOf(cluster)
	payments, first, second, dead := newTopic(t, cluster, "payments"), newTopic(t, cluster, "r1"), newTopic(t, cluster, "r2"), newTopic(t, cluster, "dead")
	sender, err := kafka.NewSender(config)
	require.NoError(t, err)
	defer sender.Close()
	queue, err := dlq.Open(t.Context(), config, dead)
	require.NoError(t, err)
	defer queue.Close()

	// Two payments that only their offsets tell apart, and one that is sent in chunks.
	values := []string{"pay", "pay", strings.Repeat("x", 25)}
	require.NoError(t, kafka.SendChunks(stream.FromSeq(slices.Values(values)), sender, 10, func(v string) (*kafka.Record, error) {
		return &kafka.Record{Topic: payments, Key: []byte("k"), Value: []byte(v)}, nil
	}).Run(t.Context()))

	subscription := kafka.Subscription{
		Group: testenv.Name(t, "billing"), Topics: []string{payments},
		RetryTopics: map[string]time.Duration{first: time.Millisecond, second: 2 * time.Millisecond},
	}
	buried := make(chan struct{}, len(values))
	bury := delegate.MoveTo(sender.Endpoint(dead)).Publish(func(context.Context, delegate.Failure) { buried <- struct{}{} })
	records := kafka.JoinChunks(kafka.Receive(config, subscription), kafka.ChunkLimits{})
	s := streamsql.Consume(records, b.inbox, b.bookRecord).
		Check(func(*kafka.Record) error { return errors.New("a step after the commit") }).
		OnError(sender.RetryTiers(subscription.RetryTopics), bury)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- s.Run(ctx, quiet) }()
	for round := range 3 {
		if round > 0 {
			_, err := queue.Replay(t.Context(), dlq.Replay{})
			require.NoError(t, err)
		}
		for range values {
			select {
			case <-buried:
			case err := <-ended:
				require.FailNow(t, "the stream ended", "%v", err)
			}
		}
		assert.Equal(t, []int{3, 3, 25}, b.booked(), "round "+strconv.Itoa(round))
	}
	stop()
	require.NoError(t, <-ended)
}

func TestAHandlerCannotSendInAKafkaTransaction(t *testing.T) {
	b, cluster := newBank(t), testenv.Kafka(t)
	config, topic := kafka.Config{Brokers: cluster.Brokers()}, testenv.Name(t, "payments")
	require.NoError(t, cluster.CreateTopic(topic, 1, nil))
	require.NoError(t, cluster.Produce(&kafka.Record{Topic: topic}))
	sender, err := kafka.NewSender(config)
	require.NoError(t, err)
	defer sender.Close()
	records := kafka.Receive(config, kafka.Subscription{Group: topic, Topics: []string{topic}, Bounded: true, ExactlyOnce: true})
	err = streamsql.Consume(records, b.inbox, func(ctx context.Context, _ *sql.Tx, _ *kafka.Record) error {
		return sender.SendRecord(ctx, &kafka.Record{Topic: topic})
	}).Run(t.Context(), quiet)
	require.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorContains(t, err, "send it in a later step")
}

func TestAnotherGroupAndAnotherLogAreNotRedeliveries(t *testing.T) {
	b := newBank(t)
	consume := func(cluster *kafkatest.Cluster, group string) {
		records := kafka.Receive(configOf(cluster), kafka.Subscription{Group: group, Topics: []string{"payments"}, Bounded: true})
		require.NoError(t, streamsql.Consume(records, b.inbox, b.bookRecord).Run(t.Context(), quiet))
	}
	// Each log has the same name and offsets, as a topic has that is deleted and made again.
	for _, written := range []time.Time{time.Now(), time.Now().Add(time.Second)} {
		cluster := kafkatest.New(t)
		require.NoError(t, cluster.CreateTopic("payments", 1, nil))
		require.NoError(t, cluster.Produce(&kafka.Record{Topic: "payments", Value: []byte("pay"), Timestamp: written}))
		consume(cluster, "billing")
		consume(cluster, "audit")
	}
	assert.Equal(t, []int{3, 3, 3, 3}, b.booked())
}
