package streamtest

import (
	"fmt"

	"github.com/aloestream/aloe/alo"
)

// Element is a message of a [Source] and what has become of it.
type Element[T any] struct {
	Message[T]
	// Offset counts from 0 in each lane.
	Offset int64
	// Deliveries counts how often the message has been handed to a stream.
	Deliveries int
	// Outcome is that of the last delivery, and zero while there is none or it is unsettled.
	Outcome alo.Outcome
	// Err is the failure behind the outcome, if there was one.
	Err error
	// Provisional is set if the outcome is an ack that does not count, because the source makes
	// checkpoints and none has covered it.
	Provisional bool
}

// String names the element and says what happened to it.
func (e Element[T]) String() string {
	fate := "was " + e.Outcome.String()
	switch {
	case e.Deliveries == 0:
		return e.name() + " was never delivered"
	case e.Outcome == 0:
		fate = "is pending"
	case e.Outcome == alo.Failed:
		fate = "failed"
	}
	if e.Deliveries > 1 {
		fate += fmt.Sprintf(" on delivery %d", e.Deliveries)
	}
	if e.Provisional {
		fate += ", without a checkpoint"
	}
	if e.Err != nil {
		fate += ": " + e.Err.Error()
	}
	return e.name() + " " + fate
}

func (e Element[T]) name() string {
	return fmt.Sprintf("element %v (lane %d, offset %d)", e.Value, e.Lane, e.Offset)
}

func (e Element[T]) pending() bool { return e.Deliveries > 0 && e.Outcome == 0 }

// Acked reports whether the element is finished, so that it will not be delivered again.
func (e Element[T]) Acked() bool { return e.Outcome.Acked() && !e.Provisional }
