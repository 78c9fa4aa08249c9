package kafka_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

func lastingFault(key kmsg.Key, err *kerr.Error, topLevel bool) kfake.Fault {
	fault := kfake.Fault{Keys: []kmsg.Key{key}, Err: err, TopLevel: topLevel, Count: -1}
	if !topLevel && (key == kmsg.ShareFetch || key == kmsg.ShareAcknowledge) {
		fault.Partitions = []int32{0} // or it would strike the whole request
	}
	return fault
}

// The next two tests are the table of faults in docs/share-groups.md.
func TestShareFaultsOfTheSetUp(t *testing.T) {
	t.Parallel()
	for want, fault := range map[string]kfake.Fault{
		"GROUP_AUTHORIZATION_FAILED": lastingFault(kmsg.ShareGroupHeartbeat, kerr.GroupAuthorizationFailed, true),
		"TOPIC_AUTHORIZATION_FAILED": lastingFault(kmsg.Metadata, kerr.TopicAuthorizationFailed, false),
		"share groups turned off":    lastingFault(kmsg.ShareGroupHeartbeat, kerr.UnsupportedVersion, true),
	} {
		t.Run(want, func(t *testing.T) {
			virtual(t, func(w *world) {
				topic := w.filled("a")
				w.cluster.Fake().Fault(fault)
				err := finish(w, w.shared(topic))
				assert.ErrorIs(w, err, stream.ErrConfig)
				assert.ErrorContains(w, err, want)
			})
		})
	}
}

func TestShareFaultsOfTheCluster(t *testing.T) {
	t.Parallel()
	for _, fault := range []kfake.Fault{
		lastingFault(kmsg.ShareGroupHeartbeat, kerr.CoordinatorNotAvailable, true),
		lastingFault(kmsg.ShareGroupHeartbeat, kerr.GroupMaxSizeReached, true),
		lastingFault(kmsg.ShareGroupHeartbeat, kerr.GroupAuthorizationFailed, true),
		lastingFault(kmsg.ShareGroupHeartbeat, kerr.TopicAuthorizationFailed, true),
		lastingFault(kmsg.ShareFetch, kerr.ShareSessionNotFound, true),
		lastingFault(kmsg.ShareFetch, kerr.ShareSessionLimitReached, true),
		lastingFault(kmsg.ShareFetch, kerr.NotLeaderForPartition, false),
		lastingFault(kmsg.ShareFetch, kerr.TopicAuthorizationFailed, false),
		lastingFault(kmsg.ShareAcknowledge, kerr.InvalidShareSessionEpoch, true),
		lastingFault(kmsg.ShareAcknowledge, kerr.InvalidRecordState, false),
		lastingFault(kmsg.Metadata, kerr.UnknownTopicOrPartition, false),
	} {
		t.Run(fault.Keys[0].Name()+"/"+fault.Err.Message, func(t *testing.T) {
			virtual(t, func(w *world) {
				topic, dead := w.filled("before"), w.topic(1)
				var seen log
				var o watcher
				run := start(w, w.shared(topic).Consume(seen.add).OnError(delegate.MoveTo(w.sender().Endpoint(dead))), stream.WithObserver(&o))
				w.awaitCount(&seen, 1)
				time.Sleep(time.Second)
				producer := w.client(kgo.DefaultProduceTopic(topic))
				produce := func(value string) {
					require.NoError(w, producer.ProduceSync(w.Context(), kgo.StringRecord(value)).FirstErr())
				}
				produce("so that the producer knows the leader")
				faulted := w.cluster.Fake().Fault(fault)
				produce("during")
				w.await("the fault is reported", func() bool { return errors.Join(o.status().Problems...) != nil })
				assert.ErrorIs(w, errors.Join(o.status().Problems...), fault.Err)
				assert.ErrorIs(w, errors.Join(o.status().Problems...), delegate.ErrUnavailable)
				faulted.Remove()
				w.produce(topic, 0, "after")
				time.Sleep(2 * time.Minute)
				assert.NoError(w, errors.Join(o.status().Problems...))
				require.NoError(w, run.stop())
				assert.Subset(w, seen.values(), []string{"during", "after"})
				assert.Empty(w, w.records(dead))
				w.requireShareLeft(topic)
			})
		})
	}
}

func TestShareRejoinsAfterAnOutageLongerThanItsSession(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("stuck")
		linked, link := w.linked()
		var seen deliveries
		start(w, linked.shared(topic).Concurrent(2).Consume(seen.note).Consume(hanging("stuck")), stream.WithGrace(time.Second))
		w.awaitCount(&seen.log, 1)
		link.cut()
		w.produce(topic, 0, "during")
		time.Sleep(5 * time.Minute)
		link.heal()
		time.Sleep(10 * time.Second)
		assert.ElementsMatch(w, []string{"stuck#1", "stuck#2", "during#1"}, seen.values())
	})
}

func TestShareNeedsABrokerThatRenewsLocks(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, kafkatest.New(t, kafkatest.WithVirtualNetwork(), kafkatest.WithFakeOptions(kfake.MaxVersions(kversion.V4_1_0()))))
		err := finish(w, w.shared(w.filled("a")))
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, "Kafka 4.2 or later")
	})
}

func TestShareRefusesAClientThatMayNotRenewLocks(t *testing.T) {
	virtual(t, func(w *world) {
		err := finish(w, w.with(kgo.MaxVersions(kversion.V4_1_0())).shared(w.filled("a")))
		assert.ErrorContains(w, err, "Kafka 4.2 or later")
	})
}

func TestShareWithoutRightsOnTheSettingsNeedsKeepGroupConfig(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("bad")
		w.configureShareGroup("share.auto.offset.reset", "earliest")
		w.cluster.Fake().ControlKey(kmsg.DescribeConfigs.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
			w.cluster.Fake().KeepControl()
			response := r.ResponseKind().(*kmsg.DescribeConfigsResponse)
			response.Resources = []kmsg.DescribeConfigsResponseResource{{ErrorCode: kerr.GroupAuthorizationFailed.Code}}
			return response, nil, true
		})
		err := finish(w, w.shared(topic))
		assert.ErrorIs(w, err, stream.ErrConfig)
		assert.ErrorContains(w, err, "set KeepGroupConfig")

		var seen deliveries
		run := start(w, w.shared(topic, func(s *kafka.ShareSubscription) { s.KeepGroupConfig, s.DeliveryLimit = true, 3 }).
			Consume(seen.note).Consume(failing("bad")).OnError(delegate.Requeue().WithMaxRetries(100), delegate.Skip()))
		time.Sleep(time.Minute)
		require.NoError(w, run.stop())
		assert.Equal(w, []string{"bad#1", "bad#2", "bad#3"}, seen.values())
	})
}

func TestShareNamesARecordThatItCouldNotResend(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("bad")
		for range deliveryLimit - 1 {
			require.ErrorIs(w, finish(w, w.shared(topic).Consume(failing("bad"))), errBad)
		}
		w.cluster.Fake().Fault(lastingFault(kmsg.Produce, kerr.NotEnoughReplicas, false))
		run := start(w, w.shared(topic))
		time.Sleep(5 * time.Minute)
		assert.ErrorContains(w, run.stop(), fmt.Sprintf("topic %q partition 0 offset 0 is discarded", topic))
	})
}

// Offsets that come without a record are settled as a gap, which must never befall a record that could not be read.
func TestShareReleasesWhatItCannotDecode(t *testing.T) {
	for name, damage := range map[string]func(batch []byte) []byte{
		"cut short":      func(batch []byte) []byte { return batch[:len(batch)-1] },
		"wrong checksum": func(batch []byte) []byte { return batch },
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				topic, fake := w.filled("a"), w.cluster.Fake()
				batch := (&kmsg.RecordBatch{Magic: 2, NumRecords: 1, CRC: 1}).AppendTo(nil)
				binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
				fake.ControlKey(kmsg.ShareFetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
					response := r.ResponseKind().(*kmsg.ShareFetchResponse)
					response.AcquisitionLockTimeoutMillis = 30_000
					response.Topics = []kmsg.ShareFetchResponseTopic{{TopicID: r.(*kmsg.ShareFetchRequest).Topics[0].TopicID, Partitions: []kmsg.ShareFetchResponseTopicPartition{{
						Records: damage(batch), AcquiredRecords: []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{{DeliveryCount: 1}},
					}}}}
					return response, nil, true
				})
				sent := make(chan []int8, 1)
				fake.ControlKey(kmsg.ShareAcknowledge.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
					sent <- r.(*kmsg.ShareAcknowledgeRequest).Topics[0].Partitions[0].AcknowledgementBatches[0].AcknowledgeTypes
					return r.ResponseKind(), nil, true
				})
				start(w, w.shared(topic))
				const release = 2
				assert.Equal(w, []int8{release}, <-sent)
			})
		})
	}
}

type brokenDecompressor struct{}

func (brokenDecompressor) Decompress([]byte, kgo.CompressionCodecType) ([]byte, error) {
	return nil, errBad
}

func TestShareKeepsABatchThatItCannotDecodeFromBeingDiscarded(t *testing.T) {
	virtual(t, func(w *world) {
		large := strings.Repeat("x", 1000) // so that it is compressed
		topic, other := w.filled(large), w.topic(1)
		var seen log
		var o watcher
		run := start(w, w.with(kgo.WithDecompressor(brokenDecompressor{})).shared(topic+","+other).Consume(seen.add), stream.WithObserver(&o))
		time.Sleep(10 * time.Minute)
		assert.ErrorContains(w, errors.Join(o.status().Problems...), fmt.Sprintf("topic %q partition 0 cannot be decoded from offset 0", topic))
		w.produce(other, 0, "a")
		w.awaitCount(&seen, 1)
		require.NoError(w, run.stop())
		w.requireShareLeft(topic, large)
	})
}
