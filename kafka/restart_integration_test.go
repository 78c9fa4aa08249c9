//go:build integration

package kafka_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

func TestApacheKafkaIsKilledAndStartsAgain(t *testing.T) {
	t.Parallel()
	const n = 2000
	apache := testenv.NewApacheKafka(t, testenv.KafkaConfig{})
	w := newWorld(t, apache.Cluster())
	in, out := w.topic(1), w.topic(1)
	require.NoError(t, w.cluster.Produce(numbered(in, n, 20)...))

	// A relay by pattern has records in hand through the outage, and a policy that would drop them if they were blamed.
	subscription := w.byPattern(in)
	w.config.SendTimeout = time.Second
	var logs lockedBuffer
	halfway, killed := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(halfway) })
	relay := start(w, kafka.Send(kafka.Receive(w.config, subscription).Consume(func(_ context.Context, r *kafka.Record) error {
		if r.Offset == n/2 {
			arrive()
			<-killed
		}
		return nil
	}), w.sender(), forwardTo(out)).OnError(delegate.Skip()), logs.option())
	select {
	case <-halfway:
	case <-time.After(waitLimit):
		require.FailNow(t, "the relay has not started")
	}
	apache.Nodes[0].Kill()
	close(killed)

	// New clients keep arriving while the broker starts, and none may be told that the topic does not exist.
	var newcomers sync.WaitGroup
	for _, try := range []func() error{
		func() error {
			return finish(w, kafka.Read(w.config, kafka.Selection{Topics: []string{in}, Bounded: true}))
		},
		func() error {
			sender := w.sender()
			defer sender.Close()
			return sender.CheckTopic(t.Context(), out)
		},
	} {
		newcomers.Go(func() {
			for deadline := time.Now().Add(3 * time.Minute); t.Context().Err() == nil; <-time.After(50 * time.Millisecond) {
				err := try()
				if err == nil || !assert.ErrorIs(t, err, delegate.ErrUnavailable) || !assert.NotErrorIs(t, err, stream.ErrConfig) ||
					!assert.True(t, time.Now().Before(deadline), "%v", err) {
					return
				}
			}
		})
	}
	assert.NoError(t, apache.Nodes[0].Restart(t.Context()))
	newcomers.Wait()

	w.awaitCommit(in, 0, n)
	require.NoError(t, relay.stop())
	w.assertInOrder(out, n)
	assert.NotContains(t, logs.String(), "has been deleted")
}
