package kafka_test

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// assertFault checks that err matches the given kind of fault and no other.
func (w *world) assertFault(want, err error) {
	w.Helper()
	for _, kind := range []error{delegate.ErrBadData, delegate.ErrUnavailable, stream.ErrConfig, broker.ErrSharedRefusal} {
		assert.Equal(w, delegate.Is(kind)(want), delegate.Is(kind)(err), "whether %v matches %q", err, kind)
	}
}

// refuse answers such requests with err, until the fault is removed.
func (w *world) refuse(key kmsg.Key, err *kerr.Error) *kfake.FaultHandle {
	return w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: err, Count: -1})
}

func (w *world) move(to delegate.Endpoint, value string) error {
	verdict := make(chan error, 1)
	to.Send(w.Context(), alo.Message{Value: []byte(value)}, func(err error) { verdict <- err })
	return <-verdict
}

func TestWhoseFaultEachAnswerToASendIs(t *testing.T) {
	t.Parallel()
	verdicts := []*kerr.Error{kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp}
	logins := []*kerr.Error{
		kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
		kerr.DelegationTokenAuthDisabled, kerr.DelegationTokenNotFound, kerr.DelegationTokenExpired,
	}
	denials := []*kerr.Error{
		kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.InvalidTopicException, kerr.InvalidRequiredAcks,
		kerr.UnsupportedForMessageFormat, kerr.UnsupportedCompressionType,
		kerr.GroupAuthorizationFailed, kerr.InvalidGroupID, kerr.InvalidSessionTimeout, kerr.InconsistentGroupProtocol,
		kerr.UnsupportedAssignor, kerr.InvalidRegularExpression, kerr.TransactionalIDAuthorizationFailed, kerr.InvalidTransactionTimeout,
	}
	for number := range int16(math.MaxInt16) {
		code := kerr.TypedErrorForCode(number - 1)
		if code == nil || code.Code != number-1 {
			continue
		}
		if code == kerr.DuplicateSequenceNumber { // it says that the record has been written
			continue
		}
		t.Run(code.Message, func(t *testing.T) {
			virtual(t, func(w *world) {
				topic, sender := w.topic(1), w.with(kgo.RecordDeliveryTimeout(5*time.Second), kgo.StopProducerOnDataLossDetected()).sender()
				r := &kafka.Record{Topic: topic, Timestamp: time.Now()}
				want, inStream := delegate.ErrUnavailable, delegate.ErrUnavailable
				switch {
				case slices.Contains(verdicts, code):
					want, inStream = delegate.ErrBadData, delegate.ErrBadData
				case slices.Contains(denials, code):
					want, inStream = stream.ErrConfig, stream.ErrConfig
				case slices.Contains(logins, code): // the stream's start-up check has logged in
					want = stream.ErrConfig
				}
				fault := w.refuse(kmsg.Produce, code)
				w.assertFault(want, sender.SendRecord(w.Context(), r))
				w.assertFault(inStream, finish(w, sendAll(sender, r)))
				if code != kerr.InvalidTimestamp { // a letter has no timestamp of its own
					w.assertFault(want, w.move(sender.Endpoint(topic), "letter"))
				}
				fault.Remove()
				assert.NoError(w, sender.SendRecord(w.Context(), recordsFor(topic, "after")[0]))
				assert.Contains(w, w.values(topic), "after")
			})
		})
	}
}

func TestATimestampOfTheSendersOwnIsNotTheRecordsFault(t *testing.T) {
	virtual(t, func(w *world) {
		w.refuse(kmsg.Produce, kerr.InvalidTimestamp)
		err := w.sender().SendRecord(w.Context(), &kafka.Record{Topic: w.topic(1)})
		w.assertFault(stream.ErrConfig, err)
		assert.ErrorContains(w, err, "clock")
	})
}

func TestWhoseFaultAMistakenRecordIs(t *testing.T) {
	virtual(t, func(w *world) {
		r, sender := &kafka.Record{Topic: w.topic(2)}, w.sender()
		w.assertFault(delegate.ErrBadData, sender.SendRecord(w.Context(), nil))
		w.assertFault(delegate.ErrBadData, finish(w, sendAll(sender, kafka.ToPartition(r, -1))))

		// The topic works, but that partition never has.
		err := finish(w, sendAll(sender, r, kafka.ToPartition(r, 2)).OnError(delegate.Skip()))
		w.assertFault(stream.ErrConfig, err)
		assert.ErrorContains(w, err, "no partition 2")
	})
}

func TestATimeoutNamesItsCause(t *testing.T) {
	virtual(t, func(w *world) {
		linked, link := w.linked()
		r, sender := &kafka.Record{Topic: w.topic(1)}, linked.sender()
		require.NoError(w, sender.SendRecord(w.Context(), r))
		link.cut()
		hurried, cancel := context.WithTimeout(w.Context(), 10*time.Second)
		defer cancel()
		for _, ctx := range []context.Context{hurried, w.Context()} {
			err := sender.SendRecord(ctx, r)
			w.assertFault(delegate.ErrUnavailable, err)
			assert.ErrorContains(w, err, "connection refused")
		}
	})
}

func TestARecordThatAStepWroteToIsNotPassedOnAsReceived(t *testing.T) {
	t.Parallel()
	for name, part := range map[string]func(*kafka.Record) []byte{
		"key":    func(r *kafka.Record) []byte { return r.Key },
		"value":  func(r *kafka.Record) []byte { return r.Value },
		"header": func(r *kafka.Record) []byte { return r.Headers[1].Value },
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				in, dlq := w.filled("untouched"), w.topic(1)
				headers := []kgo.RecordHeader{{Key: "nil"}, {Key: "h", Value: []byte("h")}}
				require.NoError(w, w.cluster.Produce(&kafka.Record{Topic: in, Key: []byte("k"), Value: []byte("ciphertext"), Headers: headers}))
				decrypt := func(_ context.Context, r *kafka.Record) error {
					if r.Key != nil {
						part(r)[0]++
					}
					return errBad
				}
				assert.ErrorIs(w, finish(w, w.bounded(in).Consume(decrypt).OnError(delegate.MoveTo(w.sender().Endpoint(dlq)))), errBad)
				assert.Equal(w, []string{"untouched"}, w.values(dlq))

				var nacked log
				subscription := w.subscription(in)
				subscription.Nacknowledger = func(ctx context.Context, r *kafka.Record, _ error) error { return nacked.add(ctx, r) }
				assert.ErrorContains(w, finish(w, kafka.Receive(w.config, subscription).Consume(decrypt).OnErrorDelegate()), "has written to")
				assert.Zero(w, nacked.count())
				assert.Equal(w, []string{"ciphertext"}, w.rest(in))
			})
		})
	}
}
