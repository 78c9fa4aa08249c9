package chunk

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/lane"
)

var (
	errEnded     = fmt.Errorf("%w: the input ended before the last one", ErrMissing)
	errRestarted = fmt.Errorf("%w: another message with the same key began before the last one", ErrMissing)
)

// joiner connects a [table] to a stream and to the clock. It runs no step under its lock.
type joiner struct {
	stage   *stream.Stage[*kgo.Record]
	holding atomic.Bool // some message is open

	mu    sync.Mutex
	table table
	room  chan struct{} // closes when chunks leave the table
}

// NewJoiner returns the operator of kafka.JoinChunks for one subscription.
func NewJoiner(stage *stream.Stage[*kgo.Record], limits Limits) stream.Operator[*kgo.Record] {
	return &joiner{
		stage: stage, room: make(chan struct{}),
		table: table{limits: limits, lanes: map[lane.Lane]*laneState{}, seed: maphash.MakeSeed()},
	}
}

// Stateless implements lane.Stateless. The chunks of an open message are unfinished, so no commit passes them.
func (*joiner) Stateless() {}

// HandleLaneEvent implements lane.Listener.
func (j *joiner) HandleLaneEvent(ctx context.Context, event lane.Event) error {
	j.mu.Lock()
	defer j.unlock()
	switch e := event.(type) {
	case lane.Opened:
		e.Lane.Stalled() // starts the clock
		j.table.turns++
		j.table.lanes[e.Lane] = &laneState{Lane: e.Lane, stopped: ctx, serial: j.table.turns, open: map[messageID]*message{}}
	case lane.Closed:
		for _, closed := range e.Lanes {
			if l := j.table.lanes[closed]; l != nil {
				j.giveUpEnded(l)
				delete(j.table.lanes, closed)
			}
		}
	}
	return nil
}

// Flush gives up the messages whose lanes have ended. In a shutdown, a revocation or a rewind the
// stream leaves them to be delivered again, so they fail only at the end of a bounded read.
func (j *joiner) Flush() {
	j.mu.Lock()
	defer j.unlock()
	for _, l := range j.table.lanes {
		j.giveUpEnded(l)
	}
}

func (j *joiner) giveUpEnded(l *laneState) {
	for _, m := range byTurn(l.open) {
		if j.stage.Ended(m.chunks[0].Handle()) {
			j.table.giveUp(m, errEnded)
		}
	}
}

// Push implements stream.Operator.
func (j *joiner) Push(a alo.Alo[*kgo.Record]) {
	r := a.Value()
	if p := record.PartitionOf(r); p != nil {
		p.ExpectChunks()
	}
	if r != nil && j.holding.Load() {
		defer j.noteReached(a, r.Offset)
	}
	if !Is(r) {
		j.stage.Emit(a)
	} else if label, err := ReadLabel(r.Headers); err != nil {
		j.fail(a, err)
	} else {
		j.gather(heldChunk{a, label.Index, record.Memory(r), new(func())}, label)
	}
}

func (j *joiner) noteReached(a alo.Alo[*kgo.Record], offset int64) {
	id, _ := lane.Of(a.Context())
	j.mu.Lock()
	defer j.mu.Unlock()
	if l := j.table.lanes[id]; l != nil {
		l.reached = offset
	}
}

// gather waits until there is room for a chunk or its lane has stopped, and adds it to its message.
func (j *joiner) gather(c heldChunk, label Label) {
	id, ok := lane.Of(c.Context())
	if !ok || j.stage.MixesLanes() {
		j.fail(c.Alo, fault.ConfigError("JoinChunks comes after an operator that mixes partitions; put it directly after Receive"))
		return
	}
	exempt(1, c)
	j.mu.Lock()
	l := j.table.lanes[id]
	for l != nil && l.stopped.Err() == nil && !j.table.admits(l, c, label) {
		room := j.room
		j.mu.Unlock()
		select {
		case <-room:
		case <-l.stopped.Done():
		}
		j.mu.Lock()
	}
	if l == nil || l.stopped.Err() != nil && !j.table.admits(l, c, label) {
		j.mu.Unlock()
		exempt(-1, c)
		c.Handle().Settle(alo.Abandoned, nil)
		return
	}
	defer j.unlock()
	m := j.table.add(l, c, label)
	if m != nil { // a checkpoint would wait in vain, since it keeps the other chunks out
		*c.takeBack = j.stage.SetAside(c.Handle())
	}
	switch {
	case m == nil:
	case j.stage.Ended(c.Handle()): // the Flush for that may have come and gone
		j.table.giveUp(m, errEnded)
	case m.cancelTimeout == nil:
		j.watch(m)
	}
}

// watch gives up an open message once it has waited too long. It is called under the lock.
func (j *joiner) watch(m *message) {
	timeout := j.table.limits.Timeout
	left := m.deadline.left(m.lane, m.lane.reached, timeout)
	if left <= 0 {
		j.table.giveUp(m, fmt.Errorf("%w: chunk %d did not come within %v", ErrMissing, m.next, timeout))
		return
	}
	m.cancelTimeout = j.stage.After(max(left, timeout/16), func() {
		j.mu.Lock()
		defer j.unlock()
		if m.lane.open[m.id] == m {
			j.watch(m)
		}
	})
}

// unlock releases the lock, and then deals with what has left the table under it.
func (j *joiner) unlock() {
	closed, repeats := j.table.closed, j.table.repeats
	j.table.closed, j.table.repeats = nil, nil
	j.holding.Store(j.table.open > 0)
	if len(closed)+len(repeats) > 0 {
		close(j.room)
		j.room = make(chan struct{})
	}
	j.mu.Unlock()

	exempt(-1, repeats...)
	for _, c := range repeats {
		c.Handle().Settle(alo.Dropped, nil)
	}
	for _, m := range closed {
		j.finish(m)
	}
}

// finish passes on a message that has been closed, or hands it to the policies.
func (j *joiner) finish(m *message) {
	if m.cancelTimeout != nil {
		m.cancelTimeout()
	}
	all := slices.Concat(m.earlier, m.chunks)
	exempt(-1, all...)
	if len(all) == 0 {
		return
	}
	// After a stop even a duplicate is delivered again, since its producer may yet go on with it.
	if m.duplicate && m.lane.stopped.Err() == nil {
		join(nil, all).Handle().Settle(alo.Dropped, nil)
		return
	}
	if len(m.earlier) > 0 {
		j.fail(join(m.earlier[0].Value(), m.earlier), errRestarted)
	}
	if m.err != nil {
		j.fail(join(m.chunks[0].Value(), m.chunks), m.err)
		return
	}
	j.stage.Emit(join(m.record(), m.chunks))
}

func (j *joiner) fail(a alo.Alo[*kgo.Record], err error) {
	j.stage.Try(a.Handle(), func(context.Context) error { return err })
}

// join returns one element that settles all of the chunks, and that no commit will split.
func join(value *kgo.Record, chunks []heldChunk) alo.Alo[*kgo.Record] {
	members, offsets := make([]alo.Alo[*kgo.Record], len(chunks)), make([]int64, len(chunks))
	for i, c := range chunks {
		members[i], offsets[i] = c.Alo, c.Value().Offset
	}
	if p := record.PartitionOf(chunks[0].Value()); p != nil {
		slices.Sort(offsets)
		p.KeepWhole(offsets)
	}
	return stream.Join(value, members...)
}

// exempt takes chunks out of their subscription's memory budget while the joiner's own limits cover
// them. With a sign of -1 it counts them again, and checkpoints wait for them again.
func exempt(sign int, chunks ...heldChunk) {
	for _, c := range chunks {
		if takeBack := *c.takeBack; takeBack != nil {
			takeBack()
		}
		if p := record.PartitionOf(c.Value()); p != nil {
			p.Exempt(sign * c.memory)
		}
	}
}
