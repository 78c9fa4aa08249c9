package delegate

import (
	"errors"
	"slices"
)

// Is returns a matcher for errors that are, or wrap, any of the targets.
func Is(targets ...error) func(error) bool {
	targets = slices.Clone(targets)
	return func(err error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
}

// As returns a matcher for errors that are, or wrap, an error of type E.
func As[E error]() func(error) bool {
	return func(err error) bool {
		_, ok := errors.AsType[E](err)
		return ok
	}
}

// Input returns a rule for ApplyWhen that sees the failed step's input as a T.
// It is false for a step whose input has another type.
func Input[T any](when func(input T, err error) bool) func(Failure) bool {
	return func(f Failure) bool {
		input, ok := f.Input.(T)
		return ok && when(input, f.Err)
	}
}
