// Package fault records in an error whose fault it is, and reads that back.
package fault

import (
	"errors"
	"time"
)

// Kind says whose fault an error is.
type Kind uint8

// The kinds of fault.
const (
	Unknown     Kind = iota
	BadData          // the message's
	Config           // the set-up's
	Unavailable      // a dependency's
)

// The errors that the kinds match. Packages delegate and stream publish them.
var (
	ErrBadData     = errors.New("bad data")
	ErrConfig      = errors.New("invalid configuration")
	ErrUnavailable = errors.New("unavailable")
)

var sentinels = [...]error{BadData: ErrBadData, Config: ErrConfig, Unavailable: ErrUnavailable}

// Of returns whose fault err is. If err joins errors of several kinds, the message is the
// last to be blamed.
func Of(err error) Kind {
	for kind := Unavailable; kind > Unknown; kind-- {
		if errors.Is(err, sentinels[kind]) {
			return kind
		}
	}
	return Unknown
}

// Innocent reports whether the kind rules out the message as the cause.
func (k Kind) Innocent() bool { return k == Config || k == Unavailable }

// Mark returns an error with the text and the causes of err, which matches the given kind
// and no other. It returns nil for nil.
func Mark(err error, kind Kind) error {
	if err == nil {
		return nil
	}
	for other := BadData; other <= Unavailable; other++ {
		if other != kind && errors.Is(err, sentinels[other]) {
			return &marked{&unmarked{err}, kind}
		}
	}
	return &marked{err, kind}
}

type marked struct {
	error
	kind Kind
}

func (m *marked) Unwrap() error        { return m.error }
func (m *marked) Is(target error) bool { return target == sentinels[m.kind] }

// unmarked hides the marks of an error, and nothing else. It has no Unwrap method, because
// errors.Is would follow that to the marks.
type unmarked struct{ error }

func (u *unmarked) As(target any) bool { return errors.As(u.error, target) }

func (u *unmarked) Is(target error) bool {
	return target != ErrBadData && target != ErrConfig && target != ErrUnavailable && errors.Is(u.error, target)
}

// Unwrap is errors.Unwrap, which also looks inside an error whose mark has been replaced.
func Unwrap(err error) error {
	if u, ok := err.(*unmarked); ok { //nolint:errorlint // one step of a walk
		return u.error
	}
	return errors.Unwrap(err)
}

// Outer returns the kind of the outermost mark around err, without looking into joined errors.
func Outer(err error) Kind {
	for ; err != nil; err = Unwrap(err) {
		if m, ok := err.(*marked); ok { //nolint:errorlint // one step of a walk
			return m.kind
		}
	}
	return Unknown
}

type throttled struct {
	error
	wait time.Duration
}

func (t *throttled) Unwrap() error { return t.error }

// Throttle marks err as unavailable for the given time. It returns nil for nil.
func Throttle(err error, wait time.Duration) error {
	if err == nil {
		return nil
	}
	return &throttled{Mark(err, Unavailable), wait}
}

// RetryAfter returns the longest time given to [Throttle] within err, or 0.
func RetryAfter(err error) time.Duration {
	if !has[*throttled](err) || Of(err) != Unavailable {
		return 0
	}
	switch e := err.(type) { //nolint:errorlint // one step of a walk
	case *throttled:
		return max(e.wait, 0)
	case interface{ Unwrap() []error }:
		var longest time.Duration
		for _, branch := range e.Unwrap() {
			longest = max(longest, RetryAfter(branch))
		}
		return longest
	}
	return RetryAfter(Unwrap(err))
}
