package fault

import (
	"errors"
	"time"
)

type denial struct {
	error
	worked time.Time
}

func (d *denial) Unwrap() error { return d.error }

// Deny marks err as the set-up's fault, and records when the thing that failed last worked.
// It returns nil for nil.
func Deny(err error, worked time.Time) error {
	if err == nil {
		return nil
	}
	return &denial{Mark(err, Config), worked}
}

// Since returns err as it counts in a run that began at the given time: a denial of something
// that has worked since then is an outage, and not a mistake in the set-up.
func Since(began time.Time, err error) error {
	if d, ok := errors.AsType[*denial](err); ok && !d.worked.Before(began) && Of(err) == Config {
		return Mark(err, Unavailable)
	}
	return err
}

type userError struct{ error }

func (u *userError) Unwrap() error { return u.error }

// FromUser wraps an error that an adapter only passes on from user code, so that
// [FromAdapter] leaves it as it is. It returns nil for nil.
func FromUser(err error) error {
	if err == nil {
		return nil
	}
	return &userError{err}
}

// FromAdapter returns an adapter's error as unavailable, unless the adapter has marked it.
func FromAdapter(err error) error {
	if u, ok := err.(*userError); ok { //nolint:errorlint // only the adapter's own wrapping is removed
		return u.error
	}
	if _, ok := errors.AsType[*userError](err); ok || Of(err) != Unknown {
		return err
	}
	return Mark(err, Unavailable)
}
