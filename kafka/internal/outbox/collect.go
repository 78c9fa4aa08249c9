package outbox

import (
	"cmp"
	"slices"
)

// Collection is what may go into a transaction.
type Collection struct {
	Outputs  []*Output // in the order of their staging
	Lanes    []*Lane   // of the inputs, which have been released
	Advanced []*Lane   // those of them of which an input has an offset
	Staged   int       // the bytes that have been staged since the last collection, whatever became of them
	Large    bool      // a large output is waiting
}

// Collect takes the finished inputs out of the outbox, with their outputs. It leaves behind an input
//
//   - that shares an output with one that is left behind, as the members of a batch do;
//   - whose output would overtake one that is left behind, in the same lane and with the same topic and key;
//   - that has a large output, unless takeLarge is set;
//   - that its partition has no room for in its commit.
func (o *Outbox) Collect(takeLarge bool) (c Collection) {
	o.collections++
	o.lanes = slices.DeleteFunc(o.lanes, func(l *Lane) bool { return l.closed })
	// An output is staged before its inputs are settled, so in this order none is missed.
	for _, l := range o.lanes {
		if l.withheld {
			continue
		}
		l.takeSettled()
		slices.SortFunc(l.finished, func(a, b *Input) int { return cmp.Compare(a.offset, b.offset) })
	}
	c.Staged = o.takeStaged()
	o.waiting = slices.DeleteFunc(o.waiting, func(out *Output) bool { return out.void.Load() || out.orphaned() })
	for _, out := range o.waiting {
		if c.Large = c.Large || out.Large; out.Large && !takeLarge {
			o.holdInputs(out)
		}
	}
	for o.pass(o.holdShared) || o.pass(o.holdOvertaking) || o.pass(o.holdUnfitting) { //nolint:revive // until none holds any more
	}
	o.take(&c)
	return c
}

// orphaned reports whether all lanes of the output have closed. If only some have, it rewinds the others.
func (out *Output) orphaned() (all bool) {
	lanes := out.lanes()
	if all = slices.ContainsFunc(lanes, func(l *Lane) bool { return l.closed }); all {
		for _, l := range lanes {
			if !l.closed {
				l.partition.Rewind()
				all = false
			}
		}
	}
	return all
}

// pass reports whether f has held an input.
func (o *Outbox) pass(f func()) bool {
	o.passes, o.changed = o.passes+1, false
	f()
	return o.changed
}

// ready reports whether all inputs of the output may be collected, as far as was known when this pass began.
func (o *Outbox) ready(out *Output) bool {
	b := out.batch
	if b == nil {
		return out.input[0].state == finished
	}
	if b.pass != o.passes {
		b.pass, b.finished = o.passes, !slices.ContainsFunc(b.inputs, func(in *Input) bool { return in.state != finished })
	}
	return b.finished
}

func (o *Outbox) hold(inputs []*Input) {
	for _, in := range inputs {
		if in.state == finished {
			in.state, o.changed = held, true
		}
	}
}

func (o *Outbox) holdInputs(out *Output) {
	if b := out.batch; b == nil {
		o.hold(out.input[:])
	} else if b.heldIn != o.collections {
		b.heldIn = o.collections
		o.hold(b.inputs)
	}
}

// holdShared goes backwards, since it is usually the last of a chain of batches that is unfinished.
func (o *Outbox) holdShared() {
	for _, out := range slices.Backward(o.waiting) {
		if out.batch != nil && !o.ready(out) {
			o.holdInputs(out)
		}
	}
}

func (o *Outbox) holdOvertaking() {
	for _, out := range o.waiting {
		if out.batch == nil && out.input[0].lane.withheld { // so is all that could overtake it
			continue
		}
		if o.ready(out) && !slices.ContainsFunc(out.lanes(), func(l *Lane) bool { return l.blocked.has(out) }) {
			continue
		}
		o.holdInputs(out)
		for _, l := range out.lanes() {
			l.blocked.add(out)
		}
	}
	for _, l := range o.lanes {
		l.blocked = blockedKeys{}
	}
}

// blockedKeys is the topics and keys of the outputs that a lane leaves behind. Most often those are its
// last ones, so they are not hashed until somebody asks.
type blockedKeys struct {
	unhashed []*Output
	hashed   map[topicKey]struct{}
}

type topicKey struct{ topic, key string }

func (b *blockedKeys) add(out *Output) {
	if out.Record.Key != nil {
		b.unhashed = append(b.unhashed, out)
	}
}

func (b *blockedKeys) has(out *Output) bool {
	if out.Record.Key == nil || b.unhashed == nil {
		return false
	}
	if b.hashed == nil {
		b.hashed = map[topicKey]struct{}{}
	}
	for _, earlier := range b.unhashed {
		b.hashed[topicKey{earlier.Record.Topic, string(earlier.Record.Key)}] = struct{}{}
	}
	b.unhashed = b.unhashed[:0]
	_, found := b.hashed[topicKey{out.Record.Topic, string(out.Record.Key)}]
	return found
}

func (o *Outbox) holdUnfitting() {
	for _, l := range o.lanes {
		if l.withheld || l.allOrNone && slices.ContainsFunc(l.finished, func(in *Input) bool { return in.state != finished }) {
			o.hold(l.finished)
			continue
		}
		o.offsets = o.offsets[:0]
		for _, in := range l.finished {
			if in.state == finished && in.offset >= 0 {
				o.offsets = append(o.offsets, in.offset)
			}
		}
		if len(o.offsets) == 0 {
			continue
		}
		switch n := l.partition.Fit(o.offsets); {
		case l.allOrNone && n < len(o.offsets):
			o.hold(l.finished)
		case n < len(o.offsets):
			first, _ := slices.BinarySearchFunc(l.finished, o.offsets[n], func(in *Input, offset int64) int { return cmp.Compare(in.offset, offset) })
			o.hold(l.finished[first:])
		}
	}
}

// take moves what is not held into c.
func (o *Outbox) take(c *Collection) {
	c.Outputs = make([]*Output, 0, len(o.waiting))
	o.waiting = slices.DeleteFunc(o.waiting, func(out *Output) bool {
		if !o.ready(out) {
			out.input[0].lane.keeping += out.Bytes
			return false
		}
		c.Outputs = append(c.Outputs, out)
		return true
	})
	for _, l := range o.lanes {
		before := len(l.finished)
		advanced := false
		l.finished = slices.DeleteFunc(l.finished, func(in *Input) bool {
			if in.state == held {
				in.state = finished
				return false
			}
			advanced = advanced || in.offset >= 0
			in.message.Release(in.offset, true)
			return true
		})
		if len(l.finished) < before {
			c.Lanes = append(c.Lanes, l)
		}
		if advanced {
			c.Advanced = append(c.Advanced, l)
		}
		if l.keeping != l.kept {
			l.partition.Keep(l.keeping - l.kept)
		}
		l.kept, l.keeping = l.keeping, 0
	}
}
