package streamtest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

var (
	errBad = errors.New("bad")
	quiet  = stream.WithLogger(slog.New(slog.DiscardHandler))
)

func failOn(bad string) func(context.Context, string) error {
	return func(_ context.Context, v string) error {
		if v == bad {
			return errBad
		}
		return nil
	}
}

// start runs s until the returned function is called, which returns Run's error.
func start[T any](t *testing.T, s stream.Stream[T]) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- s.Run(ctx, quiet) }()
	synctest.Wait()
	return func() error {
		cancel()
		return <-ended
	}
}

func TestBackOffForAnHourThenDeadLetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		orders := streamtest.NewSource("tea", "poison", "coffee")
		deadLetters := streamtest.NewEndpoint("orders.dlq")
		began := time.Now()

		err := orders.Stream().
			Consume(failOn("poison")).
			OnError(delegate.Retry(6).WithInterval(10*time.Minute), delegate.MoveTo(deadLetters)).
			Run(t.Context())

		require.NoError(t, err)
		assert.Equal(t, time.Hour, time.Since(began))
		streamtest.AssertOutcome(t, orders, alo.Processed, "tea", "coffee")
		streamtest.AssertOutcome(t, orders, alo.Moved, "poison")
		require.Len(t, deadLetters.Sent(), 1)
		assert.Equal(t, "poison", string(deadLetters.Sent()[0].Value))
		assert.Equal(t, 7, delegate.FailedAttempts(deadLetters.Sent()[0]))
	})
}

func TestSourceRedeliversWhatWasNotAcked(t *testing.T) {
	src := streamtest.NewSource("a", "b", "c")
	require.ErrorIs(t, src.Stream().Consume(failOn("b")).Run(t.Context()), errBad)
	streamtest.AssertAcked(t, src, "a")
	streamtest.AssertOutcome(t, src, alo.Failed, "b")
	streamtest.AssertUnacked(t, src, "b", "c")
	assert.Zero(t, src.Elements()[2].Deliveries)

	again, err := src.Stream().Collect(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"b", "c"}, again)
	assert.Equal(t, 2, src.Elements()[1].Deliveries)
	assert.Equal(t, 2, src.Subscriptions())
	streamtest.AssertAcked(t, src)
}

func TestSourceNackEmits(t *testing.T) {
	src := streamtest.NewSource("a", "b", "c")
	require.ErrorIs(t, src.Stream().Consume(failOn("b")).OnErrorDelegate().Run(t.Context()), errBad)
	streamtest.AssertNacked(t, src, errBad, "b")
	streamtest.AssertUnacked(t, src, "c")
}

func TestOpenSourceIsFedWhileRunningAndSurvivesALostConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := streamtest.NewOpenSource("a")
		stop := start(t, src.Stream().ResubscribeOnError("test"))
		streamtest.AssertAcked(t, src, "a")
		require.ErrorIs(t, src.Stream().Run(t.Context()), stream.ErrConfig, "a second subscriber")

		src.Fail(errBad)
		synctest.Wait()
		src.Add("b")
		synctest.Wait()
		streamtest.AssertUnacked(t, src, "b")
		time.Sleep(2 * time.Second)
		streamtest.AssertAcked(t, src)
		assert.Equal(t, 2, src.Subscriptions())
		require.NoError(t, stop())
	})
}

func TestFiniteSourceCutShortIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stop := start(t, streamtest.NewSource("a", "b").Stream().RateLimit(stream.NewRate(0)))
		require.ErrorIs(t, stop(), stream.ErrInterrupted)
	})
}

func TestRevokedLaneIsRedeliveredOnceAssigned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := streamtest.NewOpenSource[string]()
		src.AddMessages(streamtest.Message[string]{Value: "slow", Lane: 1}, streamtest.Message[string]{Value: "quick", Lane: 2})
		stop := start(t, src.Stream().Consume(func(ctx context.Context, v string) error {
			if v == "slow" && src.Elements()[0].Deliveries == 1 {
				<-ctx.Done()
			}
			return nil
		}))
		streamtest.AssertPending(t, src, "slow")
		streamtest.AssertAcked(t, src, "quick")

		src.Revoke(1, time.Second)
		synctest.Wait()
		streamtest.AssertOutcome(t, src, alo.Abandoned, "slow")
		src.Assign(1)
		synctest.Wait()
		streamtest.AssertAcked(t, src)
		assert.Equal(t, 1, src.Subscriptions())
		require.NoError(t, stop())
	})
}

func TestEndpointGetsTheSourceMessage(t *testing.T) {
	src, dlq := streamtest.NewSource[string](), streamtest.NewEndpoint("dlq")
	header := alo.Header{Key: "tenant", Value: []byte("acme")}
	src.AddMessages(streamtest.Message[string]{Value: "a", Lane: 3, Key: []byte("k"), Payload: []byte("raw"), Headers: []alo.Header{header}})
	moving := src.Stream().Consume(failOn("a")).OnError(delegate.MoveTo(dlq))

	errDown := errors.New("down")
	dlq.FailCheck(errDown)
	require.ErrorIs(t, moving.Run(t.Context(), quiet), errDown)
	assert.Zero(t, src.Elements()[0].Deliveries)

	dlq.FailCheck(nil)
	dlq.Refuse(func(alo.Message) error { return errDown })
	require.ErrorIs(t, moving.Run(t.Context(), quiet), errDown)
	streamtest.AssertUnacked(t, src)
	assert.Empty(t, dlq.Sent())

	dlq.Refuse(nil)
	require.NoError(t, moving.Run(t.Context(), quiet))
	require.Len(t, dlq.Sent(), 1)
	letter := dlq.Sent()[0]
	assert.Equal(t, "k raw 3", fmt.Sprintf("%s %s %d", letter.Key, letter.Value, letter.Partition))
	assert.Equal(t, header, letter.Headers[0])
}

func TestSenderAnswersLateAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, sender := streamtest.NewOpenSource("a", "b", "c"), streamtest.NewSender[string]("out")
		sender.Delay(time.Second)
		sender.Refuse(func(v string) error { return failOn("b")(t.Context(), v) })
		stop := start(t, stream.Send(src.Stream(), sender, func(v string) (string, error) { return v, nil }).OnError(delegate.Skip()))
		streamtest.AssertPending(t, src)

		time.Sleep(time.Second)
		synctest.Wait()
		assert.Equal(t, []string{"a", "c"}, sender.Sent())
		streamtest.AssertOutcome(t, src, alo.Skipped, "b")
		require.NoError(t, stop())
	})
}

func TestRefusedDeliveriesDoNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := streamtest.NewOpenSource[string]()
		supervisor, err := stream.NewSupervisor(stream.Define("test", src.Stream(),
			func(_ context.Context, s stream.Stream[string], _ *stream.Setup) (stream.Pipeline, error) {
				return s, nil
			}))
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- supervisor.Run(ctx, quiet) }()
		synctest.Wait()
		require.NoError(t, supervisor.Pause("test"))
		src.Add("a")
		for range 100 {
			synctest.Wait()
			src.Revoke(0, 0)
			src.Assign(0)
		}
		stop()
		require.NoError(t, <-ended)
		assert.Zero(t, src.Elements()[0].Deliveries)
	})
}

type complaints []string

func (*complaints) Helper() {}

func (c *complaints) Errorf(format string, args ...any) {
	*c = append(*c, fmt.Sprintf(format, args...))
}

func TestAssertionsNameTheElementAndItsFate(t *testing.T) {
	src := streamtest.NewSource("a", "b", "c")
	require.Error(t, src.Stream().Consume(failOn("b"), stream.Named("check")).Run(t.Context()))

	var got complaints
	assert.False(t, streamtest.AssertAcked(&got, src))
	assert.False(t, streamtest.AssertUnacked(&got, src, "a"))
	assert.False(t, streamtest.AssertPending(&got, src, "z"))
	assert.False(t, streamtest.AssertNacked(&got, src, errBad, "a"))
	assert.False(t, streamtest.AssertOutcome(&got, src, alo.Moved, "a"))
	assert.Equal(t, complaints{
		`want acked, but element b (lane 0, offset 1) failed: step check failed at topic "source" partition 0 offset 1: bad`,
		"want acked, but element c (lane 0, offset 2) was never delivered",
		"want unacked, but element a (lane 0, offset 0) was processed",
		"want pending, but the source has no element z",
		`want nacked with "bad", but element a (lane 0, offset 0) was processed`,
		"want moved, but element a (lane 0, offset 0) was processed",
	}, got)
}
