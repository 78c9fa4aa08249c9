package stream_test

import (
	"context"
	"sync/atomic"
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

func TestADecisionIsNotAppliedIfItsLaneStoppedWhileThePolicyRan(t *testing.T) {
	interruptions := map[string]func(*streamtest.Source[int], started){
		"shutdown":   func(_ *streamtest.Source[int], run started) { run.cancel() },
		"revocation": func(source *streamtest.Source[int], _ started) { source.Revoke(0, time.Minute) },
	}
	for name, interrupt := range interruptions {
		bubble(t, name, func(t *testing.T) {
			slowSkip := delegate.PolicyFunc(func(context.Context, delegate.Failure) (delegate.Decision, error) {
				time.Sleep(time.Second)
				return delegate.Decision{Action: delegate.ActionSkip}, nil
			})
			source := streamtest.NewOpenSource(0)
			run := start(t, source.Stream().Consume(failing(new(journal[int]), 0)).OnError(slowSkip))

			interrupt(source, run)
			_, err := run.stop()
			require.NoError(t, err)
			streamtest.AssertOutcome(t, source, alo.Abandoned, 0)
		})
	}
}

// The lane's next owner gets that member, so a dead letter from here would be a second one.
func TestMovingABatchLeavesOutTheMemberOfARevokedLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, deadLetters := spread(2, 2), streamtest.NewEndpoint("dead")
		run := start(t, stream.Batch(source.Stream().Sequential(), 2, time.Second).
			Consume(func(context.Context, []int) error {
				time.Sleep(time.Second)
				return errBoom
			}).
			OnError(delegate.MoveTo(deadLetters)))

		source.Revoke(0, time.Minute)
		pass(time.Minute)
		assert.Equal(t, []string{"1"}, payloads(deadLetters))
		streamtest.AssertUnacked(t, source, 0)
		streamtest.AssertOutcome(t, source, alo.Moved, 1)
		_, err := run.stop()
		require.NoError(t, err)
	})
}

// A stop reaches the lanes one after another. The batch gives up when the first of its lanes
// stops, and that must not look like a failure to the lanes that have yet to. No caller can pause
// a cancellation halfway, so the idle lanes are there to make it last.
func TestAStopIsCleanWhileABatchOfManyLanesWaitsForARetry(t *testing.T) {
	const members, idleLanes, rounds = 8, 1000, 20
	for range rounds {
		synctest.Test(t, func(t *testing.T) {
			source := spread(members, members)
			run := start(t, stream.Batch(source.Stream().Sequential(), members, time.Second).
				Consume(func(context.Context, []int) error { return errBoom }).
				OnError(delegate.RetryForever().WithInterval(time.Hour)))
			for lane := range int32(idleLanes) {
				source.Assign(members + lane)
			}
			synctest.Wait()

			_, err := run.stop()
			require.NoError(t, err)
			streamtest.AssertOutcome(t, source, alo.Abandoned)
		})
	}
}

func TestAMessageThatWaitedBehindARefusedSendIsNotSentOnceThatIsEmitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, sender := streamtest.NewSource(0, 1), streamtest.NewSender[int]("out")
		sender.Refuse(func(v int) error {
			if v == 0 {
				return delegate.BadData(errBoom)
			}
			return nil
		})
		err := stream.Send(source.Stream(), sender, same).
			OnError(delegate.Retry(1).WithInterval(time.Second).ApplyTo(delegate.Is(errBoom))).
			Run(t.Context(), quiet)

		require.ErrorIs(t, err, errBoom)
		assert.Empty(t, sender.Sent(), "1 must not overtake 0")
		streamtest.AssertUnacked(t, source)
	})
}

// The lane's next owner may be writing newer messages with the same key by then.
func TestARevokedLaneSendsNothingAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sends atomic.Int64
		source, sender := streamtest.NewOpenSource(0), streamtest.NewSender[int]("out")
		sender.Delay(time.Second)
		sender.Refuse(func(int) error {
			if sends.Add(1) == 1 {
				return broker.ErrSharedRefusal
			}
			return nil
		})
		run := start(t, stream.Send(source.Stream(), sender, same))

		source.Revoke(0, time.Minute)
		_, err := run.stop()
		require.NoError(t, err)
		assert.EqualValues(t, 1, sends.Load())
		streamtest.AssertOutcome(t, source, alo.Abandoned, 0)
	})
}

// Later operators remember where a key's lane was halted. A new key must not inherit that.
func TestANewKeyIsNotAffectedByARevokedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const revoked, earlier, bad = 0, 10, 11
		errs := map[int]error{revoked: errOther, bad: errBoom}
		emitLater := func(stage *stream.Stage[int]) stream.Operator[int] {
			return stream.OperatorFunc[int](func(a alo.Alo[int]) {
				if stage.Try(a.Handle(), func(context.Context) error { return errs[a.Value()] }) {
					stage.After(time.Second, func() { stage.Emit(a) })
				}
			})
		}
		source := streamtest.NewOpenSource(revoked)
		byTens := stream.ConcurrentByKey(source.Stream(), 1, func(v int) int { return v / 10 })
		run := start(t, stream.Operate(byTens, emitLater).
			OnError(delegate.RetryForever().WithInterval(time.Hour).ApplyTo(delegate.Is(errOther))))
		source.Revoke(0, time.Minute)
		synctest.Wait()

		source.AddMessages(streamtest.Message[int]{Value: earlier, Lane: 1}, streamtest.Message[int]{Value: bad, Lane: 1})
		require.ErrorIs(t, <-run.result, errBoom)
		streamtest.AssertUnacked(t, source, revoked, bad)
		streamtest.AssertOutcome(t, source, alo.Processed, earlier)
	})
}
