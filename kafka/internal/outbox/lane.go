package outbox

import (
	"sync"
	"sync/atomic"
)

// settledPerCollection is how many settled inputs of one lane make a collection worth its cost.
const settledPerCollection = 4096

// Partition is what the outbox needs of the partition that a lane reads. Its methods are called by
// whoever calls [Outbox.Collect].
type Partition interface {
	// Fit returns len(offsets) if the inputs at these ascending offsets may be committed now, and
	// otherwise a smaller number of them to try.
	Fit(offsets []int64) int
	// Rewind has the partition delivered again, since it shares an output with a lane that has closed.
	Rewind()
	// Keep counts more bytes, or fewer, as outputs that have to wait.
	Keep(bytes int)
}

// Lane is the inputs of a partition from one position on, until it is rewound or given up.
type Lane struct {
	outbox    *Outbox
	partition Partition
	allOrNone bool
	alone     [1]*Lane // the lane itself, as a list
	lastBatch *batch   // whose first input is of this lane; guarded by the outbox's mutex

	mu      sync.Mutex
	settled []*Input // since the last collection
	closed  bool     // only the collector changes it

	// The rest is the collector's.
	withheld bool
	spare    []*Input
	finished []*Input // but not collected
	kept     int      // the bytes of its outputs that waited after the last collection
	keeping  int      // and of those that wait after this one
	blocked  blockedKeys
}

// Open returns a new lane. With allOrNone, its finished inputs are collected only all at once.
func (o *Outbox) Open(partition Partition, allOrNone bool) *Lane {
	l := &Lane{outbox: o, partition: partition, allOrNone: allOrNone}
	l.alone[0], o.lanes = l, append(o.lanes, l)
	return l
}

// Withhold keeps all of the lane's inputs out of the collections, or ends that.
func (l *Lane) Withhold(withheld bool) { l.withheld = withheld }

// Partition returns what the lane was opened for.
func (l *Lane) Partition() Partition { return l.partition }

// Empty reports whether every input that has been acked has also been collected.
func (l *Lane) Empty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.finished)+len(l.settled) == 0
}

// Close gives up the inputs that have not been collected, and their outputs.
func (l *Lane) Close() {
	l.mu.Lock()
	settled := l.settled
	l.settled, l.closed = nil, true
	l.mu.Unlock()
	for _, in := range append(l.finished, settled...) {
		in.state = unfinished
		in.message.Release(in.offset, false)
	}
	l.partition.Keep(-l.kept)
	l.finished, l.kept = nil, 0
}

// takeSettled learns which inputs have been settled since the last collection.
func (l *Lane) takeSettled() {
	l.mu.Lock()
	settled := l.settled
	l.settled = l.spare[:0]
	l.mu.Unlock()
	for _, in := range settled {
		in.state = finished
	}
	l.finished = append(l.finished, settled...)
	clear(settled)
	l.spare = settled
}

// Message stands for the record behind an input, or for several.
type Message interface {
	// Release is called once for each settled input, when the outbox is done with it. collected says that it
	// is finished, and that its outputs are on their way into the transaction.
	Release(offset int64, collected bool)
}

// Input is one record that a lane has delivered.
type Input struct {
	lane    *Lane
	message Message
	offset  int64
	settled atomic.Bool
	state   inputState // only the collector's
}

type inputState uint8

const (
	unfinished inputState = iota
	finished
	held // finished, but it has to stay out of this collection
)

// Admit makes in the input of a record. With a negative offset it stands for none, and its lane must be allOrNone.
func (l *Lane) Admit(in *Input, offset int64, message Message) {
	in.lane, in.offset, in.message = l, offset, message
}

// Lane returns the lane that delivered the input.
func (in *Input) Lane() *Lane { return in.lane }

// Offset returns the offset of the input's record.
func (in *Input) Offset() int64 { return in.offset }

// Settle says how the input has ended. The outputs of one that is not acked are never collected.
func (in *Input) Settle(acked bool) {
	l := in.lane
	in.settled.Store(true)
	l.mu.Lock()
	if acked = acked && !l.closed; acked {
		l.settled = append(l.settled, in)
	}
	due := len(l.settled) == settledPerCollection && !l.allOrNone
	l.mu.Unlock()
	if !acked {
		in.message.Release(in.offset, false)
	} else if due {
		l.outbox.due()
	}
}
