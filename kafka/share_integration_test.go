//go:build integration

package kafka_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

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

func TestShareHasDeliveriesToSpareForACopyThatFails(t *testing.T) {
	const resendFrom = 8
	w := anyBroker(t)
	topic := w.filled("bad")
	for range resendFrom - 1 {
		require.ErrorIs(t, finish(w, w.shared(topic).Consume(failing("bad"))), errBad)
	}
	assert.Len(t, w.records(topic), 1, "nothing was resent yet")

	small := w.topic(1, "max.message.bytes", "10")
	var o watcher
	run := start(w, w.shared(topic, func(s *kafka.ShareSubscription) { s.ResendTopic = small }), stream.WithObserver(&o))
	w.await("the copy is refused", func() bool { return errors.Is(errors.Join(o.status().Problems...), kerr.MessageTooLarge) })
	require.NoError(t, run.stop())
	w.requireShareLeft(topic, "bad")
}

// This is the table of rights in docs/share-groups.md.
func TestShareNeedsTheRightsThatTheManualLists(t *testing.T) {
	t.Parallel()
	apache := testenv.NewApacheKafka(t, testenv.KafkaConfig{Security: &testenv.KafkaSecurity{}})
	admin := newWorld(t, apache.Cluster())
	access, topic := testenv.KafkaAccess{Client: admin.client()}, admin.filled("a")
	require.NoError(t, access.SetPassword(t.Context(), "me", "secret"))
	w := *admin
	w.config = kafka.Config{Brokers: []string{apache.Nodes[0].SASLAddr}, SASL: kafka.SASL{Mechanism: "SCRAM-SHA-512", Username: "me", Password: "secret"}}
	require.NoError(t, access.Grant(t.Context(), "me", testenv.TopicRight(kmsg.ACLOperationDescribe, topic)))
	describe, alter := testenv.GroupRight(kmsg.ACLOperationDescribeConfigs, w.group), testenv.GroupRight(kmsg.ACLOperationAlterConfigs, w.group)
	for _, step := range []struct {
		lacking testenv.Right
		want    string
	}{
		{testenv.TopicRight(kmsg.ACLOperationRead, topic), "no READ right on topic"},
		{testenv.TopicRight(kmsg.ACLOperationWrite, topic), "ResendTopic says where"},
		{describe, "set KeepGroupConfig"},
		{alter, "set KeepGroupConfig"},
		{testenv.GroupRight(kmsg.ACLOperationRead, w.group), "GROUP_AUTHORIZATION_FAILED"},
	} {
		err := finish(&w, w.shared(topic))
		assert.ErrorIs(t, err, stream.ErrConfig, step.lacking)
		assert.ErrorContains(t, err, step.want, step.lacking)
		require.NoError(t, access.Grant(t.Context(), "me", step.lacking))
	}
	require.NoError(t, access.Revoke(t.Context(), "me", alter))
	w.requireShareLeft(topic, "a")

	require.NoError(t, access.Revoke(t.Context(), "me", describe))
	w.produce(topic, 0, "b")
	var seen log
	var o watcher
	start(&w, w.shared(topic, func(s *kafka.ShareSubscription) { s.KeepGroupConfig = true }).Consume(seen.add), stream.WithObserver(&o))
	w.awaitCount(&seen, 1)
	w.await("the lag is known", func() bool { lanes := o.status().Lanes; return len(lanes) == 1 && lanes[0].Lag == 0 })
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
	w.group = topic
	w.configureShareGroup("share.delivery.count.limit", fmt.Sprint(deliveryLimit))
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
