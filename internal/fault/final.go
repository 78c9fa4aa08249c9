package fault

import "errors"

// ErrEvicted is published and explained by package stream.
var ErrEvicted = errors.New("evicted by an operator")

// IsFinal reports whether err says that its element must not be run again.
func IsFinal(err error) bool { return errors.Is(err, ErrEvicted) }
