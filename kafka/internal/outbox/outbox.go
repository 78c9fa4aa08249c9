package outbox

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ErrSettled is the error of a write for an input that has ended, and so may be committed already.
var ErrSettled = errors.New("its element has already ended, so it cannot commit together with that")

// Outbox is the staged outputs of one member. [Outbox.Stage], [Outbox.Copy] and the methods of [Input] are safe
// for concurrent use. All else is for one goroutine at a time, the collector.
type Outbox struct {
	due func()

	mu     sync.Mutex
	staged []*Output // since the last collection
	block  *block
	spent  sync.Pool // of *block

	// The rest is the collector's.
	lanes   []*Lane
	spare   []*Output
	waiting []*Output // in the order of their staging
	offsets []int64

	collections, passes int
	changed             bool // an input has been held in this pass
}

// New returns an outbox that calls due, which must not block, when there is much to collect.
func New(due func()) *Outbox { return &Outbox{due: due} }

// Output is a record that is to be written if its inputs commit.
type Output struct {
	Record kgo.Record // comes first, so that a client's promise can find the rest
	Traits
	Bytes int     // of its memory
	Lead  *Output // the first output of the same send, if this is a later one

	input [1]*Input // the first
	batch *batch    // set if there are more
	void  atomic.Bool
	block *block // nil if it is never reused
}

// batch is several inputs that outputs were made from. The children of a batch share one.
type batch struct {
	inputs []*Input
	lanes  []*Lane

	// The collector asks about a batch once in each of its passes.
	pass     int
	finished bool
	heldIn   int // the last collection that has held its inputs
}

func batchOf(inputs []*Input) *batch {
	first := inputs[0].lane
	if first.lastBatch == nil || !slices.Equal(first.lastBatch.inputs, inputs) {
		b := &batch{inputs: slices.Clone(inputs)}
		for _, in := range inputs {
			if !slices.Contains(b.lanes, in.lane) {
				b.lanes = append(b.lanes, in.lane)
			}
		}
		first.lastBatch = b
	}
	return first.lastBatch
}

// Traits are what the writer has to know of an output besides its record.
type Traits struct {
	Large bool // it does not fit in a batch of its topic, unless it compresses well
	Dated bool // its timestamp is the user's
	Kept  bool // somebody may use the output after it has been confirmed, so its memory is never reused
}

// Inputs returns what the output was made from.
func (out *Output) Inputs() []*Input {
	if out.batch != nil {
		return out.batch.inputs
	}
	return out.input[:]
}

func (out *Output) lanes() []*Lane {
	if out.batch != nil {
		return out.batch.lanes
	}
	return out.input[0].lane.alone[:]
}

// Void withdraws an output. It must come before its last input is settled.
func (out *Output) Void() { out.void.Store(true) }

// Stage keeps copies of the records of one send, appends their outputs to the given ones, and returns that.
func (o *Outbox) Stage(to []*Output, inputs []*Input, traits Traits, records []kgo.Record) ([]*Output, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// A collection that has seen one of them settled waits for the lock, and so finds the outputs.
	for _, in := range inputs {
		if in.settled.Load() {
			return to, ErrSettled
		}
	}
	var (
		lead   *Output
		shared *batch
	)
	if len(inputs) > 1 {
		shared = batchOf(inputs)
	}
	for i := range records {
		out := o.copyOf(&records[i], !traits.Kept && len(records) == 1)
		out.Traits, out.Lead, out.input[0], out.batch = traits, lead, inputs[0], shared
		if lead == nil {
			lead = out
		}
		o.staged, to = append(o.staged, out), append(to, out)
	}
	return to, nil
}

// takeStaged adds the outputs that have been staged since the last collection to the waiting ones,
// and returns their bytes.
func (o *Outbox) takeStaged() (bytes int) {
	o.mu.Lock()
	staged := o.staged
	o.staged = o.spare[:0]
	o.mu.Unlock()
	for _, out := range staged {
		bytes += out.Bytes
	}
	o.waiting = append(o.waiting, staged...)
	clear(staged)
	o.spare = staged
	return bytes
}
