package stream

import (
	"slices"
	"time"

	"github.com/aloestream/aloe/stream/observe"
)

// State is what a supervised definition is doing.
type State string

// The states of a definition.
const (
	StateStarting   State = "starting"   // a copy is being built, or has yet to connect
	StateRunning    State = "running"    // every copy has connected; an outage is among its problems
	StatePaused     State = "paused"     // connected, and taking nothing in
	StateRestarting State = "restarting" // a copy's subscription has failed, and its next is not yet connected
	StateStopping   State = "stopping"   // draining, or releasing its resources
	StateStopped    State = "stopped"    // by a command, a signal, a shutdown or the end of its input
	StateFailed     State = "failed"     // ended with an error, and waits to be started
)

// DefinitionStatus is a snapshot of a supervised definition.
type DefinitionStatus struct {
	Name  string
	State State
	// Since is when it was last started or, if it is stopped or failed, when it ended.
	Since time.Time
	// StoppingSince is when the stop that is under way began, and otherwise zero.
	StoppingSince time.Time
	// Paused is set from a pause until it is ended, whatever the state.
	Paused bool
	// Err is why it failed, or what went wrong in its last stop. A start clears it.
	Err error
	// SignalErr is its signal's present trouble.
	SignalErr error
	// Copies has the status of each copy that is running.
	Copies []observe.Status
}

func (d *supervised) status() DefinitionStatus {
	d.mu.Lock()
	s := DefinitionStatus{Name: d.name, Since: d.since, Paused: d.pause.Paused(), Err: d.err, SignalErr: d.signalErr}
	var copies []copyState
	switch in := d.instance; {
	case in != nil && in.ending():
		s.State, s.StoppingSince, copies = StateStopping, in.endingSince, slices.Clone(in.copies)
	case in != nil:
		s.State, copies = StateRunning, slices.Clone(in.copies)
	case d.failed:
		s.State = StateFailed
	case d.begun && d.due():
		s.State = StateStarting
	default:
		s.State = StateStopped
	}
	d.mu.Unlock()

	var starting, restarting, stopping bool
	for _, c := range copies {
		starting = starting || !c.connected && !c.ended
		if c.run != nil && !c.ended {
			status := c.run.Status() // takes the sources' locks, so ours is not held
			s.Copies = append(s.Copies, status)
			restarting = restarting || status.Restarting || !status.Started && status.Resubscriptions > 0
			stopping = stopping || status.Stopping
		}
	}
	switch {
	case s.State != StateRunning:
	case stopping:
		s.State = StateStopping
	case restarting:
		s.State = StateRestarting
	case starting:
		s.State = StateStarting
	case s.Paused:
		s.State = StatePaused
	}
	return s
}
