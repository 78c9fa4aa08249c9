//go:build integration

package kafka_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/internal/killtest"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

func TestShareRenewsItsLocks(t *testing.T) {
	const lock = 4 * time.Second
	w := anyBroker(t)
	w.configureShareGroup("share.record.lock.duration.ms", fmt.Sprint(lock.Milliseconds()))
	topic := w.filled("slow", "waiting")
	var seen deliveries
	run := start(w, w.shared(topic).Consume(seen.note).Consume(func(_ context.Context, r *kafka.Record) error {
		if string(r.Value) == "slow" {
			time.Sleep(2 * lock)
		}
		return nil
	}))
	w.awaitCount(&seen.log, 2)
	require.NoError(t, run.stop())
	assert.Equal(t, []string{"slow#1", "waiting#1"}, seen.values())
	w.requireShareLeft(topic)
}

func TestShareHeedsTheGroupsOwnDeliveryLimit(t *testing.T) {
	w := anyBroker(t)
	w.configureShareGroup("share.delivery.count.limit", "2")
	topic := w.filled("bad")
	for range 3 {
		require.ErrorIs(t, finish(w, w.shared(topic).Consume(failing("bad"))), errBad)
	}
}

// shareTopics are three topics, each with a share group of its name.
type shareTopics struct {
	Brokers       []string
	Proxies       map[string]string // by the broker's address
	In, Out, Dead string
}

func TestShareKillsLoseNothing(t *testing.T) {
	t.Parallel()
	killtest.Run(t, killtest.Broker[shareTopics]{
		Start: func() (direct, victim shareTopics, cut func()) {
			w := newWorld(t, testenv.Kafka(t))
			direct = shareTopics{Brokers: w.cluster.Brokers(), In: w.topic(4), Out: w.topic(4), Dead: w.topic(1)}
			w.group = direct.In
			w.configureShareGroup("share.session.timeout.ms", "2000")
			victim = direct
			proxy := testenv.NewProxy(t, direct.Brokers[0])
			victim.Proxies = map[string]string{direct.Brokers[0]: proxy.Addr()}
			return direct, victim, proxy.Cut
		},
		Open: func(p shareTopics) (in, out, dead killtest.Queue) {
			config := kafka.Config{Brokers: p.Brokers, Options: []kgo.Opt{kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, cmp.Or(p.Proxies[address], address))
			})}}
			sender, err := kafka.NewSender(config)
			require.NoError(t, err)
			t.Cleanup(sender.Close)
			queue := func(topic string) killtest.Queue {
				return killtest.NewQueue(kafka.ReceiveShared(config, kafka.ShareSubscription{Group: topic, Topics: []string{topic}}), sender.Endpoint(topic),
					func(payloads stream.Stream[[]byte]) stream.Stream[kafka.Result] {
						return kafka.Send(payloads, sender, func(b []byte) (*kafka.Record, error) { return &kafka.Record{Topic: topic, Key: b, Value: b}, nil })
					})
			}
			return queue(p.In), queue(p.Out), queue(p.Dead)
		},
		Policies: func(dead delegate.Endpoint) []delegate.Policy {
			return []delegate.Policy{delegate.Requeue().WithMaxRetries(1).WithInterval(time.Millisecond), delegate.MoveTo(dead)}
		},
	})
}

func TestShareCrashGuardConvictsBeforeTheDeliveryLimit(t *testing.T) {
	const topicEnv, notesEnv = "ALOE_SHARE_VICTIM_TOPIC", "ALOE_SHARE_VICTIM_NOTES"
	w := anyBroker(t)
	if topic := os.Getenv(topicEnv); topic != "" {
		w.group = topic
		_ = finish(w, w.shared(topic, func(s *kafka.ShareSubscription) { s.CrashNotes = directory.New(os.Getenv(notesEnv)) }).
			Consume(func(_ context.Context, r *kafka.Record) error {
				if string(r.Value) == "fatal" {
					os.Exit(1)
				}
				return nil
			}).OnError(delegate.MoveTo(w.sender().Endpoint(topic+"-dead"))))
		return
	}
	topic, notes := w.filled("fatal", "good"), t.TempDir()
	require.NoError(t, w.cluster.CreateTopic(topic+"-dead", 1, nil))
	for deaths := 0; ; deaths++ {
		require.Less(t, deaths, deliveryLimit-1, "the culprit has reached its last delivery")
		victim := testenv.StartVictim(t, t.Name(), topicEnv+"="+topic, notesEnv+"="+notes, testenv.KafkaBrokersEnv+"="+w.cluster.Brokers()[0])
		died := make(chan struct{})
		go func() {
			defer close(died)
			victim.Lines.Scan() // it writes none
		}()
		moved := func() bool { return len(w.records(topic+"-dead")) > 0 }
		w.await("the victim dies, or moves the culprit", func() bool { return (&running{ended: died}).hasEnded() || moved() })
		victim.Kill()
		if <-died; moved() {
			break
		}
	}
	letters := w.records(topic + "-dead")
	assert.Equal(t, []string{"fatal"}, valuesOf(letters))
	assert.Contains(t, header(letters[0], delegate.HeaderErrorMessage), stream.ErrCrashed.Error())
}
