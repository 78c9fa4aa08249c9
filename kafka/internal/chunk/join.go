package chunk

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/stream"
)

var errSuperseded = errors.New("an unfinished chunked message was superseded by a later one with its key")

// joiner connects a [chunkTable] to a stream and to the clock. It runs no step under its lock.
type joiner struct {
	stage   *stream.Stage[*kgo.Record]
	holding atomic.Bool // some message is open

	mu    sync.Mutex
	table *chunkTable
	room  chan struct{} // closes when a message does
}

// NewJoiner returns the operator of kafka.JoinChunks for one subscription.
func NewJoiner(stage *stream.Stage[*kgo.Record], limits Limits) stream.Operator[*kgo.Record] {
	return &joiner{stage: stage, table: newChunkTable(limits), room: make(chan struct{})}
}

func (j *joiner) Push(a alo.Alo[*kgo.Record]) {
	r := a.Value()
	if j.holding.Load() && r != nil {
		defer j.stopClock(chunkLaneOf(a))()
	}
	if !Is(r) {
		j.stage.Emit(a)
		return
	}
	label, err := ReadLabel(r.Headers)
	if err != nil {
		j.fail(a, err)
		return
	}
	j.awaitRoom(a, label)
	open, repeated := j.table.add(a, label)
	switch {
	case open == nil:
	case j.stage.Ended(a.Handle()): // the Flush for that may have come and gone
		j.table.close(open, errChunksEnded)
	case open.cancelTimeout == nil:
		j.watch(open)
	}
	j.unlock()
	if repeated {
		a.Handle().Settle(alo.Dropped, nil)
	}
}

var errChunksEnded = fmt.Errorf("%w: the input ended before the last one", ErrMissing)

// Flush gives up the messages whose partitions have ended. In a shutdown or a revocation the
// stream leaves them to be delivered again, so they fail only at the end of a bounded read.
func (j *joiner) Flush() {
	j.mu.Lock()
	defer j.unlock()
	for _, m := range j.table.messages() {
		if j.stage.Ended(m.chunks[0].Handle()) {
			j.table.close(m, errChunksEnded)
		}
	}
}

// awaitRoom takes the lock once the chunk may be added, or its partition has ended.
func (j *joiner) awaitRoom(a alo.Alo[*kgo.Record], label Label) {
	for j.mu.Lock(); !j.table.admits(a, label) && !j.stage.Ended(a.Handle()); j.mu.Lock() {
		room := j.room
		j.mu.Unlock()
		select {
		case <-room:
		case <-time.After(100 * time.Millisecond): // a stop calls Flush only once every Push has returned
		}
	}
}

// unlock releases the lock, and then deals with the messages that were closed under it.
func (j *joiner) unlock() {
	closed := j.table.takeClosed()
	j.holding.Store(len(j.table.open) > 0)
	if len(closed) > 0 {
		close(j.room)
		j.room = make(chan struct{})
	}
	j.mu.Unlock()

	for _, m := range closed {
		if m.cancelTimeout != nil {
			m.cancelTimeout()
		}
		switch {
		case m.err == nil:
			j.stage.Emit(stream.Join(m.record(), m.chunks...))
		case errors.Is(m.err, errSuperseded):
			j.stage.Skip(stream.Join(m.chunks[0].Value(), m.chunks...).Handle(), m.err)
		default:
			j.fail(stream.Join(m.chunks[0].Value(), m.chunks...), m.err)
		}
	}
}

func (j *joiner) fail(a alo.Alo[*kgo.Record], err error) {
	j.stage.Try(a.Handle(), func(context.Context) error { return err })
}

// watch closes an open message once it has waited too long. It is called under the lock.
func (j *joiner) watch(m *chunked) {
	timeout := j.table.limits.Timeout
	left := timeout - m.lane.now().Sub(m.heard)
	if left <= 0 {
		j.table.close(m, fmt.Errorf("%w: chunk %d did not come within %v", ErrMissing, m.next, timeout))
		return
	}
	m.cancelTimeout = j.stage.After(max(left, timeout/16), func() {
		j.mu.Lock()
		defer j.unlock()
		if j.table.open[m.id] == m {
			j.watch(m)
		}
	})
}

// stopClock keeps a partition's open messages from timing out while it is busy with a record.
func (j *joiner) stopClock(id chunkLaneID) (restart func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	lane := j.table.lanes[id]
	if lane == nil {
		return func() {}
	}
	lane.busySince = time.Now()
	return func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		lane.heldUp, lane.busySince = time.Since(lane.now()), time.Time{}
	}
}

// chunkLaneID is one assignment of a partition, which its elements' context tells from the next.
type chunkLaneID struct {
	cluster.PartitionID
	assignment <-chan struct{}
}

func chunkLaneOf(a alo.Alo[*kgo.Record]) chunkLaneID {
	return chunkLaneID{cluster.PartitionID{Topic: a.Value().Topic, Partition: a.Value().Partition}, a.Context().Done()}
}

// chunkLane is a partition that has open messages.
type chunkLane struct {
	open      int
	heldUp    time.Duration
	busySince time.Time // zero between records
}

// now reads a clock that stands still while a record holds the partition up. A record's first
// millisecond counts, or nothing would ever time out in a partition that is never idle.
func (l *chunkLane) now() time.Time {
	now := time.Now()
	if stopped := l.busySince.Add(time.Millisecond); !l.busySince.IsZero() && now.After(stopped) {
		now = stopped
	}
	return now.Add(-l.heldUp)
}
