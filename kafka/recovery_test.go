package kafka_test

import (
	"context"
	"crypto/tls"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

func (w *world) recreate(topic string, partitions int32) {
	require.NoError(w, w.cluster.Fake().DeleteTopic(topic))
	require.NoError(w, w.cluster.CreateTopic(topic, partitions, nil))
}

func (w *world) countProduces() *kfake.FaultHandle {
	return w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Observe: true, Count: -1})
}

// assertFullSpeed checks that records travel in batches.
func (w *world) assertFullSpeed(sender *kafka.Sender, topic string) {
	w.Helper()
	requests := w.countProduces()
	require.NoError(w, finish(w, sendAll(sender, recordsFor(topic, numbers(0, 500)...)...)))
	assert.Less(w, requests.Hits(), 50)
}

// failureCount counts the records that a sender's clients fail, also those that are then sent again.
type failureCount struct{ atomic.Int64 }

func (c *failureCount) OnProduceRecordUnbuffered(_ *kafka.Record, err error) {
	if err != nil {
		c.Add(1)
	}
}

// outage breaks a topic for a world's senders, and returns how to mend it.
type outage func(w *world, rights *rights, link *link, topic string) (mend func())

func refusing(key kmsg.Key, err *kerr.Error) outage {
	return func(w *world, _ *rights, _ *link, topic string) func() {
		return w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{key}, Topic: topic, Err: err, Count: -1}).Remove
	}
}

var outages = map[string]outage{
	"cluster down": func(_ *world, _ *rights, l *link, _ string) func() { l.cut(); return l.heal },
	"topic deleted": func(w *world, _ *rights, _ *link, topic string) func() {
		require.NoError(w, w.cluster.Fake().DeleteTopic(topic))
		return func() { require.NoError(w, w.cluster.CreateTopic(topic, 1, nil)) }
	},
	"no right to write": func(_ *world, r *rights, _ *link, topic string) func() { return r.deny(topic, kmsg.ACLOperationWrite) },
	"no right at all":   func(_ *world, r *rights, _ *link, topic string) func() { return r.deny(topic, kmsg.ACLOperationAll) },
	"no producer ID": func(w *world, _ *rights, _ *link, topic string) func() {
		fault := w.refuse(kmsg.InitProducerID, kerr.ClusterAuthorizationFailed)
		w.recreate(topic, 1) // so that the sender asks for one
		return fault.Remove
	},
	"throttled":    refusing(kmsg.Produce, kerr.ThrottlingQuotaExceeded),
	"few replicas": refusing(kmsg.Produce, kerr.NotEnoughReplicas),
	"server error": refusing(kmsg.Produce, kerr.UnknownServerError),
}

func TestSendsAndMovesRecoverFromEachOutage(t *testing.T) {
	t.Parallel()
	for name, begin := range outages {
		for _, how := range []string{"send", "move"} {
			t.Run(name+"/"+how, func(t *testing.T) {
				guarded(t, func(w *world, rights *rights) {
					in, out, writer := w.topic(1), w.topic(1), w.client() // it keeps its producer ID
					require.NoError(w, writer.ProduceSync(w.Context(), recordsFor(in, "first")...).FirstErr())
					linked, link := w.linked()
					sender, input := linked.sender(), kafka.Receive(w.config, kafka.Subscription{Group: w.group, Topics: []string{in}})
					var run *running
					if how == "send" {
						run = start(w, kafka.Send(input, sender, forwardTo(out)).OnError(delegate.Skip()))
					} else {
						run = start(w, input.Consume(failWith(errBad)).OnError(delegate.MoveTo(sender.Endpoint(out))))
					}
					w.awaitCommit(in, 0, 1)
					for round := range 2 {
						mend, values := begin(w, rights, link, out), numbers(round*100, round*100+100)
						require.NoError(w, writer.ProduceSync(w.Context(), recordsFor(in, values...)...).FirstErr())
						time.Sleep(5 * time.Minute)
						require.EqualValues(w, 1+round*100, w.committed(in, 0))
						mend()
						time.Sleep(10 * time.Second)
						require.EqualValues(w, 101+round*100, w.committed(in, 0))
						assert.Subset(w, w.values(out), values)
					}
					assert.NoError(w, run.stop())
					w.assertFullSpeed(sender, out)
				})
			})
		}
	}
}

func TestARecreatedTopicFailsNoSingleSendOrLetter(t *testing.T) {
	virtual(t, func(w *world) {
		topic, sender := w.topic(1), w.sender()
		for _, value := range numbers(0, 4) {
			w.recreate(topic, 1)
			require.NoError(w, sender.SendRecord(w.Context(), recordsFor(topic, value)[0]))
			require.NoError(w, sender.SendRecord(w.Context(), recordsFor(topic, "next")[0]))
			assert.Equal(w, []string{value, "next"}, w.values(topic))
			w.recreate(topic, 1)
			require.NoError(w, w.move(sender.Endpoint(topic), value))
			assert.Equal(w, []string{value}, w.values(topic))
		}
		w.assertFullSpeed(sender, topic)
	})
}

func TestReplacingAClientKeepsOtherTopicsInOrder(t *testing.T) {
	virtual(t, func(w *world) {
		var failures failureCount
		healthy, recreated, sender := w.topic(1), w.topic(1), w.with(kgo.ProducerLinger(time.Second), kgo.WithHooks(&failures)).sender()
		records := stream.FromSeq(func(yield func(*kafka.Record) bool) {
			for i, r := range recordsFor(healthy, numbers(0, 100)...) {
				if i%20 == 0 {
					w.recreate(recreated, 1)
					assert.NoError(w, sender.CheckTopic(w.Context(), recreated))
				}
				yield(r)
			}
		})
		require.NoError(w, finish(w, kafka.Send(records, sender, forwardTo(healthy))))
		assert.Equal(w, numbers(0, 100), w.values(healthy))
		assert.Zero(w, failures.Load())
	})
}

func TestPartitionsThatComeAndGo(t *testing.T) {
	virtual(t, func(w *world) {
		topic, sender := w.topic(1), w.sender()
		pinned := kafka.ToPartition(&kafka.Record{Topic: topic}, 2)
		require.NoError(w, sender.SendRecord(w.Context(), &kafka.Record{Topic: topic}))
		_, err := kadm.NewClient(w.client()).CreatePartitions(w.Context(), 2, topic)
		require.NoError(w, err)

		err = finish(w, sendAll(sender, pinned).Consume(func(ctx context.Context, sent kafka.Result) error {
			assert.EqualValues(w, 2, sent.Partition)
			w.recreate(topic, 2)
			return sender.SendRecord(ctx, pinned)
		}))
		assert.ErrorContains(w, err, "no partition 2")
		w.assertFault(delegate.ErrUnavailable, err)
	})
}

func TestBatchesFollowALoweredLimit(t *testing.T) {
	virtual(t, func(w *world) {
		var failures failureCount
		topic, sender := w.topic(1), w.with(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.WithHooks(&failures)).sender()
		w.assertFullSpeed(sender, topic)
		lower := []kadm.AlterConfig{{Name: "max.message.bytes", Value: new("1000")}}
		_, err := kadm.NewClient(w.client()).AlterTopicConfigs(w.Context(), lower, topic)
		require.NoError(w, err)
		require.NoError(w, finish(w, sendAll(sender, recordsFor(topic, numbers(0, 500)...)...)))
		require.NotZero(w, failures.Swap(0))
		w.assertFullSpeed(sender, topic)
		assert.Zero(w, failures.Load())
	})
}

func TestLettersThatAreSetAsideShareOneOutage(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		endpoint := w.sender().Endpoint(topic)
		w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord})
		w.refuse(kmsg.Produce, kerr.NotEnoughReplicas)
		began, verdicts := time.Now(), make(chan error, 5)
		for range cap(verdicts) {
			go func() { verdicts <- w.move(endpoint, "letter") }()
		}
		for range cap(verdicts) {
			w.assertFault(delegate.ErrUnavailable, <-verdicts)
		}
		assert.Less(w, time.Since(began), 3*time.Minute)
	})
}

func TestCredentialGaps(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		flag  func(*issuer) *atomic.Bool
		cause error
	}{
		"no token":    {func(i *issuer) *atomic.Bool { return &i.failing }, errNoToken},
		"stale token": {func(i *issuer) *atomic.Bool { return &i.stale }, kerr.SaslAuthenticationFailed},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				in, out := w.filled("0"), w.topic(1)
				linked, link := w.linked()
				linked, issuer := linked.withTokens()
				sender, broken := linked.sender(), test.flag(issuer)
				relay := kafka.Send(linked.receive(in), sender, forwardTo(out)).OnError(delegate.Skip())

				broken.Store(true)
				began := time.Now()
				for _, err := range []error{finish(w, relay.ResubscribeOnError("test")), sender.SendRecord(w.Context(), &kafka.Record{Topic: out})} {
					w.assertFault(stream.ErrConfig, err)
					assert.ErrorIs(w, err, test.cause)
				}
				assert.Less(w, time.Since(began), time.Second, "it has never worked")

				broken.Store(false)
				run := start(w, relay)
				w.awaitCommit(in, 0, 1)
				// The send fails at once, unless the relay loses its partition first and recalls it.
				// Then it is sent alone and times out, so this run has no time limit.
				err := sendAll(sender, recordsFor(out, "before")...).Consume(func(ctx context.Context, _ kafka.Result) error {
					broken.Store(true)
					link.cut()
					link.heal()
					w.produce(in, 0, "1")
					return sender.SendRecord(ctx, &kafka.Record{Topic: out})
				}).Run(w.Context(), quiet)
				w.assertFault(delegate.ErrUnavailable, err)
				assert.ErrorIs(w, err, test.cause)

				time.Sleep(5 * time.Minute)
				broken.Store(false)
				time.Sleep(10 * time.Second)
				assert.Contains(w, w.values(out), "1")
				assert.NoError(w, run.stop())
			})
		})
	}
}

func TestACertificateAndItsKeyDisagreeDuringARenewal(t *testing.T) {
	certs := testenv.NewCerts(t)
	server := certs.ServerTLS()
	server.ClientAuth = tls.RequireAndVerifyClientCert
	w := secured(t, kfake.TLS(server))
	w.config.TLS = kafka.TLS{CAFile: certs.CAFile, CertFile: certs.ClientCertFile, KeyFile: certs.ClientKeyFile}
	key, err := os.ReadFile(certs.ClientKeyFile)
	require.NoError(t, err)
	otherKey, err := os.ReadFile(testenv.NewCerts(t).ClientKeyFile)
	require.NoError(t, err)
	sender, unused, r := w.sender(), w.sender(), &kafka.Record{Topic: "orders"}
	require.NoError(t, w.sender().SendRecord(t.Context(), r))

	var renewing atomic.Bool
	relay := kafka.Send(w.bounded("orders").Consume(func(context.Context, *kafka.Record) error {
		if renewing.Swap(true) {
			return nil
		}
		assert.NoError(t, os.WriteFile(certs.ClientKeyFile, otherKey, 0o600))
		return errDown
	}), sender, encodeTo("orders.dlq"))
	var status watcher
	run := start(w, relay.ResubscribeOnError("test", stream.Backoff(10*time.Millisecond, 50*time.Millisecond)), stream.WithObserver(&status))
	w.await("a resubscription has failed", func() bool { return status.status().Resubscriptions > 2 })
	err = unused.SendRecord(t.Context(), r)
	w.assertFault(stream.ErrConfig, err)
	assert.ErrorContains(t, err, "private key does not match")

	require.NoError(t, os.WriteFile(certs.ClientKeyFile, key, 0o600))
	<-run.ended
	assert.NoError(t, run.err)
	assert.NoError(t, unused.SendRecord(t.Context(), r))
}
