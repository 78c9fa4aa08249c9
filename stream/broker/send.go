package broker

import (
	"context"
	"errors"
	"time"
)

// The errors of a send say what happened with these, on every broker. They say whose fault it
// was by also matching delegate.ErrBadData, delegate.ErrUnavailable or stream.ErrConfig. A sender
// that has been closed fails with stream.ErrSenderClosed.
var (
	// ErrTooLarge marks a message over the size limit of the broker or the protocol.
	ErrTooLarge = errors.New("message too large")
	// ErrRefused marks a message that the broker would not take.
	ErrRefused = errors.New("refused by the broker")
	// ErrUnconfirmed marks a message that the broker did not confirm within the sender's
	// SendTimeout. It may have arrived nonetheless.
	ErrUnconfirmed = errors.New("not confirmed by the broker")
)

// CloseTimeout is the longest that a sender's Close waits for its pending sends. Those that are
// still unconfirmed then fail with stream.ErrSenderClosed.
const CloseTimeout = 5 * time.Second

// SendAndWait calls send with a promise, and returns the first answer to it, or ctx.Err() if ctx
// ends first. It makes the SendAlone of a [Sender] whose broker judges each message by itself.
func SendAndWait[R any](ctx context.Context, send func(Promise[R])) (result R, err error) {
	type answer struct {
		result R
		err    error
	}
	answers := make(chan answer, 1)
	send(NewPromise(func(result R, err error) {
		select {
		case answers <- answer{result, err}:
		default:
		}
	}))
	select {
	case a := <-answers:
		return a.result, a.err
	case <-ctx.Done():
		if len(answers) == 0 {
			return result, ctx.Err()
		}
		a := <-answers // it may say why the time has run out
		return a.result, a.err
	}
}
