package produce

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

// order keeps a record from being written after an earlier one of its series has failed in the
// same partition.
//
// When a record fails, franz-go fails all that it has for the partition. But it calls their
// promises later, and meanwhile takes more records, which would be written next. Three rules stop those:
//
//  1. A record of a broken series is not given to the client.
//  2. A send returns only once its record is in a partition's buffer or has failed. So a failure
//     outside the buffers, such as that of a record too large for a batch, is known before the next send.
//  3. Before franz-go writes the first record of a buffer, it asks that record's context whether
//     it has ended. The context waits for the promises of the partition's earlier records. If the
//     buffer has a record of a broken series, it says yes, and franz-go fails the whole buffer.
//
// Batches behind the first need no check, since their sequence numbers make the broker refuse
// them if it has not taken the one before. No other partition or topic is disturbed.
type order struct {
	partitions atomic.Pointer[[]*partitionOrder]
	entering   atomic.Pointer[atomic.Int64] // counts the sends that are between rules 1 and 2
	waiting    atomic.Int32                 // of those, in awaitPlacement

	mu     sync.Mutex
	placed sync.Cond       // some record has been placed in a buffer, or has failed outside them
	late   []*atomic.Int64 // earlier values of entering, whose sends passed rule 1 before a failure
}

// partitionOrder follows the records of one partition that belong to a series.
type partitionOrder struct {
	placed  int64         // franz-go's lock on the buffer guards it, and the next
	last    *pendingSend  // the newest
	pending broker.Budget // released by each promise. Before a wait, what it has taken is brought up to placed
	failed  atomic.Bool   // one has failed since the buffer was last found to be in order
}

// place is where a record is in its partition's buffer.
type place struct {
	partition *partitionOrder // nil until the record is placed
	number    int64           // how many records of a series were placed before it
	previous  *pendingSend    // the last of those
	context   context.Context // what the record had before it was placed
}

func (o *order) init() {
	o.partitions.Store(new([]*partitionOrder))
	o.entering.Store(new(atomic.Int64))
	o.placed.L = &o.mu
}

// send gives the record to its client, by rules 1 and 2. ctx ends only the wait for rule 2.
func (p *pendingSend) send(ctx context.Context, done broker.Promise[Result]) {
	o, placements := &p.topic.order, p.placements.Load()
	entering := o.enter()
	if done.Series().Broken() {
		entering.Add(-1)
		p.discard()
		done.Resolve(Result{}, broker.ErrUnsent)
		return
	}
	p.done = done
	p.client.Produce(p.expiry, &p.record, resolve)
	if p.placements.Load() == placements {
		o.awaitPlacement(ctx, p, placements)
	}
	entering.Add(-1)
}

// enter counts a send in the current counter, since noteLate looks at no other.
func (o *order) enter() *atomic.Int64 {
	for {
		entering := o.entering.Load()
		if entering.Add(1); o.entering.Load() == entering {
			return entering
		}
		entering.Add(-1)
	}
}

func (o *order) awaitPlacement(ctx context.Context, p *pendingSend, before uint32) {
	o.waiting.Add(1)
	defer o.waiting.Add(-1)
	defer context.AfterFunc(ctx, o.wake)()
	o.mu.Lock()
	defer o.mu.Unlock()
	for p.placements.Load() == before && ctx.Err() == nil {
		o.placed.Wait()
	}
}

func (o *order) notePlacement(p *pendingSend) {
	if p.placements.Add(1); o.waiting.Load() > 0 {
		o.wake()
	}
}

func (o *order) wake() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.placed.Broadcast()
}

func (o *order) partition(n int32) *partitionOrder {
	if known := *o.partitions.Load(); int(n) < len(known) {
		return known[n]
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	all := slices.Clone(*o.partitions.Load())
	for len(all) <= int(n) {
		all = append(all, new(partitionOrder))
	}
	o.partitions.Store(&all)
	return all[n]
}

// answered notes the client's answer for a record.
func (o *order) answered(p *pendingSend, err error) {
	series, partition := p.done.Series(), p.place.partition
	if series != nil && err != nil {
		series.Break()
		if partition != nil {
			o.noteLate()
			partition.failed.Store(true)
		}
	}
	if partition == nil {
		o.notePlacement(p)
	} else if series != nil {
		partition.pending.Release(1)
	}
}

// noteLate remembers the sends that may have passed rule 1 just before their series broke.
func (o *order) noteLate() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.entering.Load().Load() > 0 {
		o.late = append(o.late, o.entering.Swap(new(atomic.Int64)))
	}
}

// anyLate reports whether such a send may yet place its record.
func (o *order) anyLate() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.late = slices.DeleteFunc(o.late, func(sends *atomic.Int64) bool { return sends.Load() == 0 })
	return len(o.late) > 0
}

// pendingSendOf returns the send whose record one of the sender's clients has.
func pendingSendOf(r *kgo.Record) *pendingSend { return (*pendingSend)(unsafe.Pointer(r)) }

// placer gives each record the context of rule 3. It must be the client's last hook. Only one client
// at a time may have it, since that client's lock on a buffer is what guards a [partitionOrder].
type placer struct{}

// OnProduceRecordPartitioned implements kgo.HookProduceRecordPartitioned. franz-go calls it under
// the buffer's lock, and so in the buffer's order.
func (*placer) OnProduceRecordPartitioned(r *kgo.Record, _ int32) {
	p := pendingSendOf(r)
	o := &p.topic.order
	partition := o.partition(r.Partition)
	at := &p.place
	at.partition, at.number, at.previous, at.context = partition, partition.placed, partition.last, r.Context
	r.Context = (*firstInBuffer)(p)
	if p.done.Series() != nil {
		partition.placed, partition.last = partition.placed+1, p
	}
	o.notePlacement(p)
}

// partitionCounter stands in for placer in a client whose records belong to no series. It only
// notes which partitions are in use, for [topic.update].
type partitionCounter struct{}

// OnProduceRecordPartitioned implements kgo.HookProduceRecordPartitioned.
func (partitionCounter) OnProduceRecordPartitioned(r *kgo.Record, _ int32) {
	pendingSendOf(r).topic.order.partition(r.Partition)
}

// contextRestorer hides the context of rule 3 from the user's hooks. It must be the client's first hook.
type contextRestorer struct{}

// OnProduceRecordUnbuffered implements kgo.HookProduceRecordUnbuffered.
func (contextRestorer) OnProduceRecordUnbuffered(r *kgo.Record, _ error) {
	if p := pendingSendOf(r); p.place.partition != nil {
		r.Context = p.place.context
	}
}

// firstInBuffer is the context of rule 3. franz-go consults it only while its record is the first
// of the buffer, under the buffer's lock, and calls Err only if Done was closed.
type firstInBuffer pendingSend

func (p *firstInBuffer) Done() <-chan struct{} {
	partition := p.place.partition
	partition.pending.Take(partition.placed - partition.pending.Taken())
	buffered := partition.placed - p.place.number
	if partition.pending.WaitBelow(p.expiry, buffered+1) != nil {
		return wait.Ended.Done()
	}
	if !partition.failed.Load() {
		return nil
	}
	if p.topic.order.anyLate() {
		return wait.Ended.Done()
	}
	for next := partition.last; buffered > 0; next, buffered = next.place.previous, buffered-1 {
		if next.done.Series().Broken() {
			return wait.Ended.Done()
		}
	}
	partition.failed.Store(false)
	return nil
}

func (*firstInBuffer) Err() error { return broker.ErrUnsent }

func (*firstInBuffer) Deadline() (deadline time.Time, ok bool) { return deadline, false }

func (p *firstInBuffer) Value(key any) any { return p.place.context.Value(key) }
