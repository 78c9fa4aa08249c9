package state

import (
	"errors"
	"fmt"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/broker"
)

// A fold returns one of these in place of an error. Neither is a failure.
var (
	// ErrDelete deletes the key, or in a [Window] the key's value in that window.
	ErrDelete = errors.New("delete the key")
	// ErrUnchanged leaves the state as it was, and emits nothing.
	ErrUnchanged = errors.New("leave the key unchanged")
)

// These are failures of a record, and match delegate.ErrBadData.
var (
	// ErrLate marks a record whose windows have all closed.
	ErrLate = errors.New("the record is late")
	// ErrFuture marks a record whose time is more than [Windows.MaxAhead] ahead of the clock.
	ErrFuture = errors.New("the record's time is in the future")
	// ErrTooLarge marks a record whose key, with its new value, would not fit in a record of the changelog.
	ErrTooLarge = errors.New("the key and its value are too large to store")
)

// ErrFull stops a stream whose state would pass [MaxBytes]. It comes with stream.ErrConfig, so no policy
// gives a record up for it.
var ErrFull = errors.New("the store is full")

var errNoID = delegate.BadData(errors.New("the record's ID is empty"))

func badData(mark error, format string, args ...any) error {
	return delegate.BadData(fmt.Errorf("%w: %s", mark, fmt.Sprintf(format, args...)))
}

func configError(store, format string, args ...any) error {
	return broker.ConfigError("state", "store %q: %w", store, fmt.Errorf(format, args...))
}
