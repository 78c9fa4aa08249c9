package group

import (
	"context"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/outbox"
	"github.com/aloestream/aloe/kafka/internal/produce"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// transacted is what a partition of an exactly-once member has besides. The committer's turn guards it.
type transacted struct {
	inputs   *outbox.Lane    // nil until it is first fed; its feed may read this without the turn
	inputsOf <-chan struct{} // the Done of the lane that they came through
	aborted  bool            // its tracker has records of an aborted transaction, until it is fed again
	checkpointing

	// removed has the errors of the records that were evicted or convicted, by offset. If they come
	// again after an abort, they must not be run. It is for any goroutine.
	removed    sync.Map
	anyRemoved atomic.Bool
}

// input is a delivery of an exactly-once subscription. Its record is finished only once the outbox
// has collected it.
type input struct {
	*delivery
	in *outbox.Input
}

// inputBytes is what a settled record costs until it is collected: its input, and its places in the outbox's lists.
const inputBytes = int(unsafe.Sizeof(outbox.Input{})) + 40

var (
	_ broker.SharedOrigin = (*input)(nil)
	_ produce.Transacted  = (*input)(nil)
	_ outbox.Partition    = (*partition)(nil)
)

// admit returns the origins of a slab's deliveries. What the outbox gets of them does not lead back to the records.
func (p *partition) admit(deliveries []delivery) []input {
	if len(deliveries) == 0 {
		return nil
	}
	s, inputs, kept := deliveries[0].slab, make([]input, len(deliveries)), make([]outbox.Input, len(deliveries))
	s.inputs = len(inputs)
	for i := range inputs {
		inputs[i] = input{&deliveries[i], &kept[i]}
		p.inputs.Admit(&kept[i], deliveries[i].offset, s.slabAccount)
	}
	return inputs
}

// Input implements produce.Transacted.
func (in *input) Input() (*produce.Transactor, *outbox.Input) {
	return in.slab.partition.member.transactions.Transactor, in.in
}

// Settled implements broker.Origin.
func (in *input) Settled(outcome alo.Outcome, err error) {
	in.failIfNacked(outcome, err)
	if err != nil && outcome.Acked() && fault.IsAny(err, stream.ErrEvicted, stream.ErrCrashed) {
		p := in.slab.partition
		p.removed.Store(in.offset, err)
		p.anyRemoved.Store(true)
	}
	if s := in.slab; s.settled.Add(1) == int64(s.inputs) {
		s.shrink(s.waitingBytes())
	}
	in.in.Settle(outcome.Acked())
}

// waitingBytes is what a slab counts for once all its inputs are settled. Outputs have their own copies of
// its bytes. Half of those still count if they may have gone into a store, which bounds what a checkpoint has to write.
func (s *slab) waitingBytes() int {
	if s.partition.storage == nil {
		return s.inputs * inputBytes
	}
	return s.inputs*inputBytes + len(s.arena.Bytes)/2
}

// removal returns the error that the record at offset has been removed with, or nil.
func (p *partition) removal(offset int64) error {
	if p.anyRemoved.Load() {
		if err, ok := p.removed.Load(offset); ok {
			return err.(error)
		}
	}
	return nil
}

// forgetRemovals forgets the removed records that have been committed.
func (p *partition) forgetRemovals() {
	for offset := range p.removed.Range {
		if offset.(int64) < p.tracker.Committed() {
			p.removed.Delete(offset)
		}
	}
}

// restart gives a partition that is about to be fed a new lane in the outbox. It reports false if the
// stream's lane has ended first.
func (t *transactions) restart(p *partition) bool {
	done, commits := p.lane.Done(), &t.member.commits
	if !commits.lockUnless(done) {
		return false
	}
	defer commits.unlock()
	if t.member.lookup(p.id) != p {
		return false
	}
	if p.inputs != nil {
		if !p.inputs.Empty() { // what has finished need not come again
			ctx, cancel := context.WithTimeout(p.lane.Context(), commits.timeout())
			defer cancel()
			t.advance(ctx)
		}
		p.inputs.Close()
	}
	if p.aborted {
		p.tracker.Restore()
	}
	p.inputs, p.inputsOf, p.aborted = t.Outbox.Open(p, t.stateful), done, false
	if p.inputs.Withhold(t.stateful); p.storage != nil {
		p.storage.feed(done, p.inputs)
	}
	return true
}

// Fit implements outbox.Partition.
func (p *partition) Fit(offsets []int64) int {
	return p.tracker.Fit(offsets, p.member.commits.metadataLimit())
}

// Rewind implements outbox.Partition.
func (p *partition) Rewind() {
	if !p.member.transactions.written[p] { // a checkpoint would wait in vain
		p.endSave(errRemoved)
	}
	p.lane.Rewind()
	p.member.transactions.setbacks.Add(1)
}

// Keep implements outbox.Partition, by counting the bytes in the subscription's memory budget.
func (p *partition) Keep(bytes int) { p.member.buffer.Exempt(p.queue, -bytes) }
