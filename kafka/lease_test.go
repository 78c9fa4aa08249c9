package kafka_test

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

func taking(d time.Duration) func(context.Context, *kafka.Record) error {
	return func(context.Context, *kafka.Record) error {
		time.Sleep(d)
		return nil
	}
}

func TestExpelledMemberDoesNotWriteOverItsSuccessor(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.keyed("a1", "a2", "a3"), w.topic(1)
		doomed, link := w.linked()
		var seen log
		cutOffAtA2 := func(_ context.Context, r *kafka.Record) error {
			switch string(r.Value) {
			case "a2":
				time.Sleep(time.Second) // a1 is written and committed
				link.cut()
			case "a3":
				time.Sleep(2 * time.Minute)
			}
			return nil
		}
		start(w, kafka.Send(doomed.receive(in).Consume(seen.add).Consume(cutOffAtA2), doomed.sender(), forwardTo(out)))
		w.awaitCount(&seen, 3)
		time.Sleep(time.Minute)
		require.NoError(w, finish(w, kafka.Send(w.bounded(in), w.sender(), forwardTo(out))))

		link.heal()
		time.Sleep(5 * time.Minute)
		assert.Equal(w, []string{"a1", "a2", "a3"}, w.values(out))
	})
}

// A heartbeat that gets no answer is what a frozen member finds when it wakes.
func TestNothingStartsWhileTheSessionIsInDoubt(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.filled(numbers(0, 100)...), w.topic(1)
		var silent atomic.Bool
		w.cluster.Fake().ControlKey(kmsg.Heartbeat.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			w.cluster.Fake().KeepControl()
			return nil, nil, silent.Load()
		})
		patient := w.with(kgo.RequestTimeoutOverhead(2 * time.Minute))
		var seen log
		queued := stream.ConcurrentByKey(patient.receive(in), 1, keyOf)
		start(w, kafka.Send(queued.Consume(seen.add).Consume(taking(time.Second)), w.sender(), forwardTo(out)))
		w.awaitCount(&seen, 1)
		silent.Store(true)
		time.Sleep(46 * time.Second)
		started := seen.count()
		time.Sleep(time.Minute)
		assert.Equal(w, started, seen.count())
		assert.Less(w, started, 100)

		silent.Store(false)
		time.Sleep(10 * time.Minute)
		assert.EqualValues(w, 100, w.committed(in, 0))
		assert.Subset(w, w.values(out), numbers(0, 100))
	})
}

func TestAProbeIsNotWrittenWhileTheSessionIsInDoubt(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.filled("old"), w.topic(1)
		refusal := w.refuse(kmsg.Produce, kerr.NotEnoughReplicas)
		patient := w.with(kgo.RequestTimeoutOverhead(5*time.Minute), kgo.RecordDeliveryTimeout(40*time.Second))
		run := start(w, kafka.Send(patient.receive(in), patient.sender(), forwardTo(out)).OnError(delegate.Skip()))
		time.Sleep(10 * time.Second)
		w.cluster.Fake().ControlKey(kmsg.Heartbeat.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			w.cluster.Fake().KeepControl()
			return nil, nil, true
		})
		time.Sleep(50 * time.Second) // the send has timed out, its probe has begun, and then the lease has lapsed
		refusal.Remove()
		time.Sleep(time.Minute)
		assert.Empty(w, w.values(out))
		_ = run.stop() // it cannot commit
	})
}

func TestMemberThatWasNotExpelledGoesOnWithoutDuplicates(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.filled(numbers(0, 100)...), w.topic(1)
		var stall atomic.Bool
		// The broker's session is 45 s, so only the member takes its own to be over.
		hasty := w.with(kgo.ServerSideBalancer(), kgo.SessionTimeout(10*time.Second), kgo.RequestTimeoutOverhead(time.Minute)).
			tapped(func(key kmsg.Key, write func()) bool {
				if key == kmsg.ConsumerGroupHeartbeat && stall.Swap(false) {
					time.Sleep(30 * time.Second)
				}
				write()
				return false
			})
		var seen log
		start(w, kafka.Send(hasty.receive(in).Consume(seen.add).Consume(taking(time.Second)), w.sender(), forwardTo(out)))
		w.awaitCount(&seen, 1)
		stall.Store(true)
		time.Sleep(30 * time.Second)
		assert.Less(w, seen.count(), 20)

		time.Sleep(3 * time.Minute)
		assert.Equal(w, numbers(0, 100), w.values(out))
	})
}

func TestMemberExpelledDuringAJoinCommitsNothing(t *testing.T) {
	virtual(t, func(w *world) {
		in := w.topic(2)
		w.produce(in, 0, "0")
		w.produce(in, 1, "0")
		subscription := w.subscription(in)
		subscription.CommitInterval = time.Hour
		var expelled atomic.Bool
		// Crash notes carry progress with them, so the later owners must finish nothing.
		stuckOnceExpelled := func(ctx context.Context, _ *kafka.Record) error {
			if expelled.Load() {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		var first, second log
		start(w, kafka.Receive(w.config, subscription).Consume(first.add).Consume(stuckOnceExpelled))
		w.awaitCount(&first, 2)
		time.Sleep(time.Second) // the first crash notes are committed
		w.produce(in, 0, "1")
		w.produce(in, 1, "1")
		w.awaitCount(&first, 4)
		time.Sleep(time.Second)
		before := w.committed(in, 0) + w.committed(in, 1)
		require.LessOrEqual(w, before, int64(2))

		id := w.describeGroup(w.client()).Members[0].MemberID
		w.cluster.Fake().ControlKey(kmsg.JoinGroup.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
			if r.(*kmsg.JoinGroupRequest).MemberID != id {
				return nil, nil, false
			}
			expelled.Store(true)
			response := r.ResponseKind().(*kmsg.JoinGroupResponse)
			response.ErrorCode = kerr.UnknownMemberID.Code
			return response, nil, true
		})
		start(w, kafka.Receive(w.config, subscription).Consume(second.add).Consume(stuckOnceExpelled))
		time.Sleep(5 * time.Minute)
		require.True(w, expelled.Load())
		assert.NotZero(w, second.count())
		assert.Equal(w, before, w.committed(in, 0)+w.committed(in, 1))
	})
}

// closing is a connection that its broker closes without an answer.
type closing struct{ net.Conn }

func (closing) Read([]byte) (int, error) { return 0, io.EOF }

func (closing) Write(b []byte) (int, error) { return len(b), nil }

func TestBrokerThatClosesNewConnectionsFailsNoSend(t *testing.T) {
	virtual(t, func(w *world) {
		out := w.topic(1)
		linked, link := w.linked()
		dial := w.client(linked.config.Options...).OptValue(kgo.Dialer).(dialer)
		var dying atomic.Bool
		sender := w.with(kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if err == nil && dying.Load() {
				conn = closing{conn}
			}
			return conn, err
		})).sender()
		require.NoError(w, sender.SendRecord(w.Context(), &kafka.Record{Topic: out, Value: []byte("before")}))

		dying.Store(true)
		link.cut()
		link.heal()
		time.AfterFunc(20*time.Second, func() { dying.Store(false) })
		require.NoError(w, sender.SendRecord(w.Context(), &kafka.Record{Topic: out, Value: []byte("during")}))
		assert.Equal(w, []string{"before", "during"}, w.values(out))
	})
}
