package kafka_test

import (
	"errors"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// inBothProtocols runs a test in a classic group and in a KIP-848 group.
func inBothProtocols(t *testing.T, name string, test func(*world, *rights)) {
	for protocol, options := range map[string][]kgo.Opt{"classic": nil, "KIP-848": {kgo.ServerSideBalancer()}} {
		t.Run(name+"/"+protocol, func(t *testing.T) {
			guarded(t, func(w *world, rights *rights) { test(w.with(options...), rights) })
		})
	}
}

func TestSpuriousDenialsDoNotEndAWorkingStream(t *testing.T) {
	t.Parallel()
	heartbeat := kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat}, Err: kerr.GroupAuthorizationFailed}
	for name, faults := range map[string][]kfake.Fault{
		"fetch":     {{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.TopicAuthorizationFailed}},
		"commit":    {{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed}},
		"heartbeat": {heartbeat},
		"position":  {heartbeat, {Keys: []kmsg.Key{kmsg.OffsetFetch}, Partitions: []int32{0}, Err: kerr.TopicAuthorizationFailed}},
	} {
		inBothProtocols(t, name, func(w *world, _ *rights) {
			topic := w.filled("before")
			run := start(w, w.receive(topic))
			w.awaitCommit(topic, 0, 1)
			denied := w.cluster.Fake().Fault(faults...)
			w.produce(topic, 0, "during")
			w.await("the denials are made", func() bool { return denied.Hits() == len(faults) })
			w.produce(topic, 0, "after")
			w.awaitCommit(topic, 0, 3)
			assert.NoError(w, run.stop())
		})
	}
}

func TestASpuriousDenialDoesNotFailTheLastCommit(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("0")
		w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed})
		assert.Equal(w, []string{"0"}, w.rest(topic))
		assert.EqualValues(w, 1, w.committed(topic, 0))
	})
}

func TestAGapInTheRightsIsReportedAndOutlasted(t *testing.T) {
	t.Parallel()
	for name, deny := range map[string]func(r *rights, topic string) (restore func()){
		"read":     func(r *rights, topic string) func() { return r.deny(topic, kmsg.ACLOperationRead) },
		"describe": func(r *rights, topic string) func() { return r.deny(topic, kmsg.ACLOperationAll) },
		"group":    func(r *rights, _ string) func() { return r.deny(r.group, kmsg.ACLOperationAll) },
		"both": func(r *rights, topic string) func() {
			group, read := r.deny(r.group, kmsg.ACLOperationAll), r.deny(topic, kmsg.ACLOperationAll)
			return func() { group(); time.Sleep(time.Minute); read() }
		},
	} {
		inBothProtocols(t, name, func(w *world, rights *rights) {
			topic := w.topic(1) // it has passed its check, though it has given no record yet
			var status watcher
			run := start(w, kafka.Receive(w.config, kafka.Subscription{Group: w.group, Topics: []string{topic}}), stream.WithObserver(&status))
			w.awaitLanes(&status, 1)
			fetches := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Observe: true, Count: -1})
			restore := deny(rights, topic)
			time.Sleep(10 * time.Second)
			w.produce(topic, 0, "during")
			for range 120 {
				time.Sleep(time.Second)
				problem := errors.Join(status.status().Problems...)
				require.ErrorContains(w, problem, "AUTHORIZATION_FAILED")
				w.assertFault(delegate.ErrUnavailable, problem)
			}
			assert.Less(w, fetches.Hits(), 600)
			restore()
			time.Sleep(10 * time.Second)
			assert.EqualValues(w, 1, w.committed(topic, 0))
			assert.Empty(w, status.status().Problems)
			assert.NoError(w, run.stop())
		})
	}
}

func TestARightThatHasNotWorkedInThisRunIsAMistake(t *testing.T) {
	t.Parallel()
	inBothProtocols(t, "", func(w *world, rights *rights) {
		topic := w.filled("0")
		byPattern := kafka.Receive(w.config, kafka.Subscription{Group: w.group, Patterns: []string{regexp.QuoteMeta(topic)}})
		for _, records := range []stream.Stream[*kafka.Record]{w.receive(topic), byPattern} {
			earlier := start(w, records)
			time.Sleep(10 * time.Second)
			require.NoError(w, earlier.stop())
			for _, name := range []string{topic, w.group} {
				restore := rights.deny(name, kmsg.ACLOperationRead)
				w.assertFault(stream.ErrConfig, finish(w, records.ResubscribeOnError("test")))
				restore()
			}
		}
	})
}

func TestAResubscriptionOutlastsWhatHasWorked(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"topic deleted", "no right at all"} {
		for _, broken := range []int{0, 1} {
			t.Run(name+"/"+[]string{"input", "output"}[broken], func(t *testing.T) {
				guarded(t, func(w *world, rights *rights) {
					topics := []string{w.topic(1), w.topic(1)}
					in, out := topics[0], topics[1]
					subscription := kafka.Subscription{Group: w.group, Topics: []string{in}, ResetOutOfRange: true}
					var mend func()
					input := kafka.Receive(w.config, subscription).Check(func(*kafka.Record) error {
						if mend != nil {
							return nil
						}
						mend = outages[name](w, rights, nil, topics[broken])
						time.AfterFunc(time.Minute, mend)
						return errDown
					})
					w.produce(in, 0, "0")
					run := start(w, kafka.Send(input, w.sender(), encodeTo(out)).ResubscribeOnError("test"))
					time.Sleep(2 * time.Minute)
					w.produce(in, 0, "after")
					time.Sleep(10 * time.Second)
					assert.NoError(w, run.stop())
					assert.Contains(w, w.values(out), "after")
				})
			})
		}
	}
}
