package stream_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/streamtest"
)

// slowSender takes a second for each verdict, and refuses value 1 with each of errs in turn.
func slowSender(errs ...error) *streamtest.Sender[int] {
	sender := streamtest.NewSender[int]("out")
	sender.Delay(time.Second)
	sender.Refuse(func(v int) (err error) {
		if v == 1 && len(errs) > 0 {
			err, errs = errs[0], errs[1:]
		}
		return err
	})
	return sender
}

func TestSend(t *testing.T) {
	bubble(t, "is pipelined, and confirms in order", func(t *testing.T) {
		began := time.Now()
		got, err := stream.Send(fromSeq(1000), slowSender(), same).Collect(t.Context())
		require.NoError(t, err)
		assert.Equal(t, numbers(1000), got)
		assert.Equal(t, time.Second, time.Since(began))
	})
	bubble(t, "an emit before it lets the pending sends finish", func(t *testing.T) {
		source := streamtest.NewSource(0, 1, 2)
		assert.ErrorIs(t, stream.Send(source.Stream().Consume(rejectOne), slowSender(), same).Run(t.Context()), errBoom)
		streamtest.AssertAcked(t, source, 0)
		streamtest.AssertUnacked(t, source, 1, 2)
	})
	bubble(t, "a refusal is a step failure", func(t *testing.T) {
		source := streamtest.NewSource(0, 1, 2)
		assert.ErrorContains(t, stream.Send(source.Stream(), slowSender(errBoom), same).Run(t.Context()), "offset 1: boom")
		streamtest.AssertAcked(t, source, 0)
		streamtest.AssertUnacked(t, source, 1, 2)

		dlq := streamtest.NewEndpoint("dlq")
		s := stream.Send(source.Stream(), slowSender(errBoom, errBoom, errBoom), same)
		require.NoError(t, s.OnError(delegate.Retry(2), delegate.MoveTo(dlq)).Run(t.Context(), quiet))
		assert.Equal(t, "3", headerOf(dlq.Sent()[0], "x-failed-attempts"))
		streamtest.AssertOutcome(t, source, alo.Processed, 0, 2)
	})
	bubble(t, "a retry holds its lane, and leaves a key on its newest message", func(t *testing.T) {
		source, sender := streamtest.NewOpenSource(0, 1, 2, 3), slowSender(errBoom)
		sender.KeyBy(func(v int) []byte { return []byte{byte(v % 2)} })
		running := start(t, stream.Send(source.Stream(), sender, same).OnError(delegate.Retry(1).WithInterval(time.Minute)))
		pass(2 * time.Second)
		source.Add(4)
		pass(time.Hour)
		assert.Equal(t, []int{0, 2, 3, 1, 3, 4}, sender.Sent())
		_, err := running.stop()
		assert.NoError(t, err)
		streamtest.AssertAcked(t, source)
	})
	bubble(t, "a refusal that a neighbour may have caused is not a failure", func(t *testing.T) {
		sender := slowSender(fmt.Errorf("%w: too large", broker.ErrSharedRefusal))
		require.NoError(t, stream.Send(fromSeq(3), sender, same).Run(t.Context()))
		assert.ElementsMatch(t, numbers(3), sender.Sent())
	})
	bubble(t, "an unreachable broker is reported before anything is consumed", func(t *testing.T) {
		source, sender := streamtest.NewSource(0), slowSender()
		sender.FailCheck(errOther)
		assert.ErrorIs(t, stream.Send(source.Stream(), sender, same).Run(t.Context()), errOther)
		assert.Zero(t, source.Elements()[0].Deliveries)
	})
}

func TestAStopStartsNoConfirmedSendThatHasWaitedHalfItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, began := streamtest.NewOpenSource(numbers(200)...), time.Now()
		sender := streamtest.NewSender[int]("out")
		sender.Delay(time.Millisecond)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		sent := stream.Send(stream.ConcurrentByKey(source.Stream(), 2, func(n int) int { return n }), sender, func(n int) (int, error) { return n, nil })
		err := sent.Consume(func(context.Context, int) error { time.Sleep(time.Second); return nil }).Run(ctx, quiet)
		require.ErrorContains(t, err, "did not start within half")
		assert.Less(t, time.Since(began), 13*time.Second)
	})
}

func TestAClosedSenderIsNotBadData(t *testing.T) {
	source, sender := streamtest.NewSource(0, 1), streamtest.NewSender[int]("out")
	sender.Refuse(func(int) error { return stream.ErrSenderClosed })
	for _, s := range []ints{stream.Send(source.Stream(), sender, same), source.Stream().Consume(sender.SendValue)} {
		assert.ErrorIs(t, s.OnError(delegate.Skip()).ResubscribeOnError("a").Run(t.Context()), stream.ErrSenderClosed)
		streamtest.AssertUnacked(t, source)
	}
}
