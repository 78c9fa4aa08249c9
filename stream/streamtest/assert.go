package streamtest

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/aloestream/aloe/alo"
)

// TB is the part of testing.TB that the assertions need.
type TB interface {
	Helper()
	Errorf(format string, args ...any)
}

// AssertAcked checks that the elements with the given values were acked: processed, dropped,
// skipped or moved, and covered by a checkpoint if the source makes them.
//
// Like the other assertions, it checks every element if it is given no values, compares
// values with reflect.DeepEqual, and reports whether the check passed.
func AssertAcked[T any](t TB, s *Source[T], values ...T) bool {
	t.Helper()
	return check(t, s, values, "acked", Element[T].Acked)
}

// AssertUnacked checks that the elements would be delivered again by the next subscription.
func AssertUnacked[T any](t TB, s *Source[T], values ...T) bool {
	t.Helper()
	return check(t, s, values, "unacked", func(e Element[T]) bool { return !e.Acked() })
}

// AssertPending checks that the elements are in the stream: delivered, and not yet settled.
func AssertPending[T any](t TB, s *Source[T], values ...T) bool {
	t.Helper()
	return check(t, s, values, "pending", Element[T].pending)
}

// AssertNacked checks that the elements were nacked with an error that matches cause.
func AssertNacked[T any](t TB, s *Source[T], cause error, values ...T) bool {
	t.Helper()
	return check(t, s, values, fmt.Sprintf("nacked with %q", cause), func(e Element[T]) bool {
		return e.Outcome == alo.Nacked && errors.Is(e.Err, cause)
	})
}

// AssertOutcome checks that the elements' last deliveries ended in the given way.
func AssertOutcome[T any](t TB, s *Source[T], want alo.Outcome, values ...T) bool {
	t.Helper()
	return check(t, s, values, want.String(), func(e Element[T]) bool { return e.Outcome == want })
}

func check[T any](t TB, s *Source[T], values []T, want string, holds func(Element[T]) bool) bool {
	t.Helper()
	ok, found := true, make([]bool, len(values))
	for _, e := range s.Elements() {
		chosen := len(values) == 0
		for i, v := range values {
			if reflect.DeepEqual(v, e.Value) {
				chosen, found[i] = true, true
			}
		}
		if chosen && !holds(e) {
			t.Errorf("want %s, but %v", want, e)
			ok = false
		}
	}
	for i, v := range values {
		if !found[i] {
			t.Errorf("want %s, but the source has no element %v", want, v)
			ok = false
		}
	}
	return ok
}
