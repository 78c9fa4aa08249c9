package letter

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// State says whether a letter still needs attention. No letter ever becomes open again.
type State uint8

// The states of a letter.
const (
	StateOpen      State = iota // nobody has dealt with it
	StateReplayed               // its message has been sent back
	StateDismissed              // it was closed without being sent
	// AnyState is for a filter that selects letters in all the states. No letter has it.
	AnyState
)

var stateNames = []string{StateOpen: "open", StateReplayed: "replayed", StateDismissed: "dismissed", AnyState: "all"}

func (s State) String() string {
	if s > AnyState {
		return fmt.Sprintf("State(%d)", uint8(s))
	}
	return stateNames[s]
}

// Includes reports whether a filter for s selects a letter in the other state.
func (s State) Includes(other State) bool { return s == AnyState || s == other }

// MarshalText returns the state's name.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a state's name, in either case.
func (s *State) UnmarshalText(text []byte) error {
	name := strings.TrimSpace(string(text))
	i := slices.IndexFunc(stateNames, func(known string) bool { return strings.EqualFold(known, name) })
	if i < 0 {
		return fmt.Errorf("%.50q is not a state; write open, replayed, dismissed or all", text)
	}
	*s = State(i)
	return nil
}

// Status is a letter's state, and how it came about. The zero Status is that of an open letter.
type Status struct {
	State State `json:"state"`
	// Time is when the letter got its state. It is zero if the state comes from replay progress
	// of version 1, which has no times.
	Time time.Time `json:"time,omitzero"`
	// Note is what the operator wrote.
	Note string `json:"note,omitempty"`
	// To is the topic that the letter was sent to, if that was not its source.
	To string `json:"to,omitempty"`
	// Edited is set if it was sent from a file, with another key, value or headers.
	Edited bool `json:"edited,omitempty"`
	// Duplicate is set if it was not sent itself, because another letter of the same message was.
	Duplicate bool `json:"duplicate,omitempty"`
}
