package engine_test

import (
	"context"
	"errors"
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
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamtest"
)

// openSends counts the sends that have begun and not ended. It is a binding observer, so only
// an answer ends a send for it.
type openSends struct{ atomic.Int32 }

func (*openSends) Watch(func() observe.Status) func() { return func() {} }

func (o *openSends) Begin(ctx context.Context, op observe.Operation) (context.Context, func(alo.Outcome, error)) {
	return ctx, o.Bind(op)()
}

func (o *openSends) Bind(op observe.Operation) func() func(alo.Outcome, error) {
	return func() func(alo.Outcome, error) {
		if op.Kind != observe.OperationSend {
			return nil
		}
		o.Add(1)
		return func(alo.Outcome, error) { o.Add(-1) }
	}
}

// handSender leaves the answers to the test, except for a send alone.
type handSender struct {
	*streamtest.Sender[int]
	promises chan broker.Promise[int]
}

func (s handSender) Send(_ context.Context, _ int, promise broker.Promise[int]) {
	s.promises <- promise
}

func TestASendThatIsRepeatedEndsForObserversAfterTheGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, open := handSender{streamtest.NewSender[int]("out"), make(chan broker.Promise[int], 3)}, new(openSends)
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() {
			ended <- stream.Send(streamtest.NewOpenSource(0, 1, 2).Stream(), sender, func(v int) (int, error) { return v, nil }).
				Run(ctx, quiet, stream.WithObserver(open))
		}()
		synctest.Wait()
		first, second, third := <-sender.promises, <-sender.promises, <-sender.promises
		for _, promise := range []broker.Promise[int]{third, second, first} {
			promise.Resolve(0, broker.ErrSharedRefusal)
		}
		second, third = <-sender.promises, <-sender.promises
		cancel()
		require.Error(t, <-ended)
		require.EqualValues(t, 2, open.Load())

		second.Resolve(1, nil)
		third.Resolve(0, stream.ErrSenderClosed)
		third.Resolve(0, stream.ErrSenderClosed)
		assert.Zero(t, open.Load())
	})
}

// handEndpoint leaves the answers to the test.
type handEndpoint struct {
	*streamtest.Endpoint
	sent chan handLetter
}

type handLetter struct {
	offset int64
	done   func(error)
}

func (e handEndpoint) Send(_ context.Context, m alo.Message, done func(error)) {
	e.sent <- handLetter{m.Offset, done}
}

func refuse(v int) func(int) error {
	return func(got int) error {
		if got%2 == v {
			return errors.New("bad")
		}
		return nil
	}
}

func TestTheMovesOfTwoStepsKeepTheirOrderThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, dlq := streamtest.NewSource(0, 1, 2, 3), handEndpoint{streamtest.NewEndpoint("dlq"), make(chan handLetter, 4)}
		ended := make(chan error)
		go func() {
			ended <- source.Stream().Check(refuse(0)).Check(refuse(1)).OnError(delegate.MoveTo(dlq)).Run(t.Context(), quiet)
		}()
		letters := []handLetter{<-dlq.sent, <-dlq.sent, <-dlq.sent, <-dlq.sent}
		for _, i := range []int{3, 1, 2, 0} {
			time.Sleep(time.Minute)
			require.Empty(t, dlq.sent, "an earlier letter may yet fail")
			letters[i].done(errors.New("down"))
		}
		for offset := range int64(4) {
			letter := <-dlq.sent
			assert.Equal(t, offset, letter.offset)
			letter.done(nil)
		}
		require.NoError(t, <-ended)
		streamtest.AssertOutcome(t, source, alo.Moved)
	})
}

func TestASecondAnswerToALetterConfirmsNoLaterOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, dlq := streamtest.NewOpenSource[int](), handEndpoint{streamtest.NewEndpoint("dlq"), make(chan handLetter, 1)}
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- source.Stream().Check(refuse(0)).OnError(delegate.MoveTo(dlq)).Run(ctx, quiet) }()
		var earlier []handLetter
		for i := range 20 {
			source.Add(2 * i)
			letter := <-dlq.sent
			synctest.Wait()
			for _, old := range earlier {
				old.done(nil)
			}
			synctest.Wait()
			streamtest.AssertUnacked(t, source, 2*i)
			letter.done(nil)
			earlier = append(earlier, letter)
			synctest.Wait()
		}
		cancel()
		require.NoError(t, <-ended)
	})
}
