package fault

import (
	"errors"
	"time"
)

type requeued struct {
	error
	delay time.Duration
}

func (r *requeued) Unwrap() error { return r.error }

// Requeue marks the error of a nack as a policy's decision that the broker is to deliver the
// message again after delay. It adds no text, and does not change whose fault the error is.
func Requeue(err error, delay time.Duration) error { return &requeued{err, delay} }

// Requeued returns the delay that was given to [Requeue], and false if err has no such mark.
func Requeued(err error) (delay time.Duration, ok bool) {
	if r, ok := errors.AsType[*requeued](err); ok {
		return r.delay, true
	}
	return 0, false
}
