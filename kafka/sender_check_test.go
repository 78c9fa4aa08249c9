package kafka_test

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

// virtualWith is virtual, for a cluster with further options.
func virtualWith(t *testing.T, options []kfake.Opt, test func(*world)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		test(newWorld(t, kafkatest.New(t, kafkatest.WithVirtualNetwork(), kafkatest.WithFakeOptions(options...))))
	})
}

func encodeTo(topic string) func(*kafka.Record) (*kafka.Record, error) {
	return kafka.Encode(topic, func(r *kafka.Record) ([]byte, error) { return r.Value, nil }, nil)
}

func TestKnownTopicsAreCheckedAtTheStart(t *testing.T) {
	guarded(t, func(w *world, rights *rights) {
		in, readOnly := w.filled("0"), w.topic(1)
		rights.deny(readOnly, kmsg.ACLOperationWrite)
		for topic, want := range map[string]string{"missing": "does not exist", readOnly: "no WRITE right"} {
			var seen log
			input, byDefault := w.bounded(in).Consume(seen.add), w.with(kgo.DefaultProduceTopic(topic)).sender()
			for _, err := range []error{
				w.sender().CheckTopic(w.Context(), topic),
				finish(w, kafka.Send(input, w.sender(), encodeTo(topic)).ResubscribeOnError("test")),
				finish(w, kafka.SendChunks(input, w.sender(), 10, encodeTo(topic))),
				finish(w, kafka.Send(input, byDefault, forwardTo(""))),
				finish(w, kafka.Send(input, byDefault, encodeTo(""))),
			} {
				w.assertFault(stream.ErrConfig, err)
				assert.ErrorContains(w, err, want)
			}
			assert.Zero(w, seen.count())
		}

		// A topic that may be described has not worked for all that.
		w.assertFault(stream.ErrConfig, finish(w, kafka.Send(w.bounded(in), w.sender(), forwardTo(readOnly)).OnError(delegate.Skip())))
		w.refuse(kmsg.InitProducerID, kerr.ClusterAuthorizationFailed)
		w.assertFault(stream.ErrConfig, finish(w, kafka.Send(w.bounded(in), w.sender(), encodeTo(w.topic(1))).OnError(delegate.Skip())))
	})
}

func TestATopicThatIsCreatedOnDemandPassesTheCheck(t *testing.T) {
	virtualWith(t, []kfake.Opt{kfake.AllowAutoTopicCreation()}, func(w *world) {
		in := w.filled("0")
		w.assertFault(stream.ErrConfig, finish(w, kafka.Send(w.bounded(in), w.sender(), encodeTo("new"))))

		slow := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "new", Err: kerr.UnknownTopicOrPartition, Count: -1})
		time.AfterFunc(2*time.Second, slow.Remove)
		require.NoError(w, finish(w, kafka.Send(w.bounded(in), w.with(kgo.AllowAutoTopicCreation()).sender(), encodeTo("new"))))
		assert.Equal(w, []string{"0"}, w.values("new"))
	})
}

func TestACompactedTopicIsRefusedForMovesAndChunks(t *testing.T) {
	w := anyBroker(t)
	in, sender := w.keyed("a0"), w.sender()
	for _, policy := range []string{"compact", "compact,delete"} {
		topic := w.topic(1, "cleanup.policy", policy)
		retrying := w.subscription(in)
		retrying.RetryTopics = map[string]time.Duration{topic: time.Second}
		for _, err := range []error{
			finish(w, w.bounded(in).Consume(failing()).OnError(delegate.MoveTo(sender.Endpoint(topic)))),
			w.move(sender.Endpoint(topic), "letter"),
			finish(w, kafka.Receive(w.config, retrying)),
			finish(w, kafka.SendChunks(w.bounded(in), sender, 1, encodeTo(topic))),
			finish(w, kafka.SendChunks(w.bounded(in), sender, 1, forwardTo(topic)).OnError(delegate.Skip())),
		} {
			w.assertFault(stream.ErrConfig, err)
			assert.ErrorContains(t, err, "is compacted")
		}
		assert.NoError(t, sender.CheckTopic(t.Context(), topic))
		assert.NoError(t, finish(w, sendAll(sender, recordsFor(topic, "plain")...)))
		assert.Equal(t, []string{"plain"}, w.values(topic))
	}
}

func TestACompactedTopicDoesNotPassWhileItsSettingsCannotBeRead(t *testing.T) {
	for name, answer := range map[string]func(kmsg.Request) (kmsg.Response, error){
		"the connection is cut": func(kmsg.Request) (kmsg.Response, error) { return nil, io.EOF },
		"the broker is busy": func(r kmsg.Request) (kmsg.Response, error) {
			response := r.ResponseKind().(*kmsg.DescribeConfigsResponse)
			response.Resources = []kmsg.DescribeConfigsResponseResource{{ErrorCode: kerr.RequestTimedOut.Code}}
			return response, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				topic, sender := w.topic(1, "cleanup.policy", "compact"), w.sender()
				w.cluster.Fake().ControlKey(kmsg.DescribeConfigs.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
					w.cluster.Fake().KeepControl()
					response, err := answer(r)
					return response, err, true
				})
				w.assertFault(delegate.ErrUnavailable, w.move(sender.Endpoint(topic), "letter"))
				assert.Empty(w, w.values(topic))
			})
		})
	}
}
