package fault

import "errors"

// These are published and explained by package stream.
var (
	ErrEvicted = errors.New("evicted by an operator")
	ErrCrashed = errors.New("the process died twice while this message alone was in hand")
)

// IsFinal reports whether err says that its element must not be run again.
func IsFinal(err error) bool { return errors.Is(err, ErrEvicted) || errors.Is(err, ErrCrashed) }
