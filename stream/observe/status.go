package observe

import (
	"time"

	"github.com/aloestream/aloe/alo"
)

// Progress is how far a lane has come.
type Progress struct {
	// Head is the position of the oldest message that is not finished: an offset, or any
	// number that changes when that message is.
	Head int64
	// Lag is how many messages the broker has from Head on, or -1 if that is not known.
	Lag int64
	// ToLoad is how many offsets of a changelog the lane has to read before it takes a message, and
	// Loaded how many of them it has read. Both are 0 unless it is loading a store.
	Loaded, ToLoad int64
}

// Status is a snapshot of one Run.
type Status struct {
	// Name is the name given by [WithName].
	Name string
	// Started is set while a source is connected and has passed the start-up checks.
	Started bool
	// Restarting is set while a failed subscription drains, and during the wait before the next.
	Restarting bool
	// Paused is set while a supervisor holds the sources back, and Stopping once Run's
	// context has been cancelled or a failure is ending it.
	Paused, Stopping bool
	// Careful is set while the crash guard runs messages one at a time, of this stream or another
	// in the process, so that elements may wait long for their turn.
	Careful bool
	// Control is the message that the crash guard keeps waiting, to see whether the process lives without it.
	Control *alo.Position

	// Resubscriptions counts the failed subscriptions, and RecentFailures those of them
	// since the last period of healthy running. LastError is the latest one's error.
	Resubscriptions, RecentFailures int
	LastError                       error
	// Problems are what keeps sources from working at present, such as a lost broker.
	Problems []error

	// LastReceived is when an element last entered the stream, to the second. It is zero
	// until one has.
	LastReceived time.Time
	// Recent counts the messages that have finished in the last minute.
	Recent Recent
	// Inputs has the totals of each topic that has been read.
	Inputs []InputStatus
	// Lanes are the open lanes of the sources.
	Lanes []LaneStatus
	// Troubles are the elements that are being retried or held, oldest first.
	Troubles []Trouble
	// Budgets are the policies that have been passed over for having spent their budget.
	Budgets []BudgetStatus
	// Tables are those that the stream needs.
	Tables []TableStatus
}

// TableStatus is the state of a table that steps look values up in.
type TableStatus struct {
	Topic string
	// Loading is set until it has all that its topic had at the start. Its streams wait for that.
	Loading bool
	// Keys counts its keys, and Lag the offsets that it has yet to read.
	Keys int
	Lag  int64
	// Problem is what keeps it from reading at present, or nil.
	Problem error
}

// Recent counts the messages that were acked within some time, and those of them that were skipped or moved.
type Recent struct{ Finished, GivenUp int64 }

// Input identifies a topic that a stream reads.
type Input struct{ System, Server, Topic, Group string }

// InputStatus counts what became of the messages of one input.
type InputStatus struct {
	Input
	// Received counts the messages that have entered the stream.
	Received int64
	// Processed includes the filtered ones, and Failed the nacked ones.
	// Retried counts attempts; the others count messages.
	Processed, Retried, Skipped, Moved, Failed, Abandoned int64
	// Failures breaks Retried, Skipped, Moved and Failed down by their cause.
	Failures []FailureCount
}

// FailureCount counts one outcome of the failures of one step.
type FailureCount struct {
	// Step is empty for a message that was nacked or skipped outside any step.
	Step    string
	Fault   Fault
	Outcome alo.Outcome
	Count   int64
}

// Fault says whose fault a failure was.
type Fault string

// The faults, after the marks of package delegate.
const (
	FaultUnknown    Fault = "unknown"
	FaultMessage    Fault = "message"    // delegate.ErrBadData
	FaultDependency Fault = "dependency" // delegate.ErrUnavailable
	FaultSetup      Fault = "setup"      // delegate.ErrConfig
)

// LaneStatus is the state of one lane of a source.
type LaneStatus struct {
	Input
	// Partition is -1 on a broker that has none.
	Partition int32
	Progress
	// InFlight counts the elements that have entered the stream and are not finished.
	InFlight int64
	// Age is how long the oldest unfinished element has been the oldest, to the second.
	// It is 0 for a lane that has none.
	Age time.Duration
	// Step names the step that this element is in, if it has been the oldest for a second and the
	// run is supervised.
	Step string
	// Waiting is how long the lane has had lag, has taken nothing in and has had nothing in
	// flight, as in a pause or before a retry topic's record is due.
	Waiting time.Duration
}

// Trouble is an element that is being retried or held.
type Trouble struct {
	Step string
	// Position is nil for an element that did not come from a broker.
	Position *alo.Position
	// Attempts counts its failed attempts, and Err is the last one's error. An element
	// that is held behind others may have neither.
	Attempts int
	Err      error
	// Since is when its trouble at this step began.
	Since time.Time
	// Held is set while it waits in a hold. Aside is set too if that hold stops nothing else,
	// because the step works again for other elements.
	Held, Aside bool
}

// BudgetStatus says how often a policy was passed over for having spent its budget.
type BudgetStatus struct {
	Step, Policy string
	PassedOver   int64
	Last         time.Time
}
