package produce

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// pendingSend is a record on its way to the broker. It holds the copy that franz-go gets, since
// franz-go writes to the record that it is given.
type pendingSend struct {
	record kgo.Record // comes first, for pendingSendOf

	sender *Sender
	slab   *sendSlab // nil if this is not reused
	place  place

	placements atomic.Uint32 // counts, over all uses, the records that were placed or failed before that
	alone      bool
	letter     bool // it comes from an endpoint
	dated      bool // its timestamp is the record's own

	expiry context.Context
	client *producerClient
	topic  *topic
	bytes  int64
	done   broker.Promise[Result]
}

// SeesSentRecords reports whether a hook of the client is given the records, and may keep them.
func SeesSentRecords(client *kgo.Client) bool {
	return cluster.HasHook[kgo.HookProduceRecordBuffered](client) || cluster.HasHook[kgo.HookProduceRecordPartitioned](client) ||
		cluster.HasHook[kgo.HookProduceRecordUnbuffered](client)
}

// admit returns the record's topic, unless the record cannot be sent.
func (s *Sender) admit(ctx context.Context, r *kgo.Record, c content) (*topic, error) {
	if r == nil {
		return nil, delegate.BadData(fmt.Errorf("kafka: send: %w", fault.ErrNoRecord))
	}
	if s.closing.Load() {
		return nil, stream.ErrSenderClosed
	}
	t, err := s.topic(ctx, s.topicOf(r))
	if err != nil {
		return nil, err
	}
	return t, t.accepts(c)
}

// copyRecord makes to what a client is given for r, with the propagated headers in place of any with the
// same keys. It travels under pinned if r names its partition, and otherwise under plain. copyRecord
// reports whether the record has a timestamp of its own, in place of now.
func copyRecord(ctx context.Context, to, r *kgo.Record, topic string, plain, pinned context.Context, now time.Time) (dated bool) {
	to.Topic, to.Partition, to.Key, to.Value, to.Context, to.Timestamp = topic, r.Partition, r.Key, r.Value, plain, now
	to.Headers = append(to.Headers, r.Headers...)
	for _, h := range alo.Propagated(ctx) {
		to.Headers = slices.DeleteFunc(to.Headers, func(old kgo.RecordHeader) bool { return old.Key == h.Key })
		to.Headers = append(to.Headers, kgo.RecordHeader(h))
	}
	if record.IsAsReceived(r) {
		return false
	}
	if dated = !r.Timestamp.IsZero() && !record.WasReceived(r); dated {
		to.Timestamp = r.Timestamp
	}
	if record.IsPinned(r) {
		to.Context = pinned
	}
	return dated
}

// prepare waits for room in the record's topic and copies the record. The caller must then send or discard the result.
func (s *Sender) prepare(ctx context.Context, how route, r *kgo.Record, c content) (*pendingSend, error) {
	t, err := s.admit(ctx, r, c)
	if err != nil {
		return nil, err
	}
	if err := s.awaitRoom(ctx, t); err != nil {
		return nil, err
	}
	client, err := s.producerFor(t, how).client(ctx)
	if err != nil {
		return nil, err
	}
	p := s.newPendingSend(t, r.Key)
	to := &p.record
	now, expiry := s.now()
	p.dated, p.expiry = copyRecord(ctx, to, r, t.name, s.ctx, s.pinned, now), expiry
	p.client, p.topic, p.bytes = client, t, int64(record.Memory(to))
	t.inFlight.Take(p.bytes)
	return p, nil
}

// sharedDeadline is the delivery deadline of all records that are sent within a short time. It
// stands in for franz-go's delivery timeout, which counts from a record's timestamp and so would
// fail a record with an old timestamp at once.
type sharedDeadline struct {
	since  time.Time
	expiry context.Context
	cancel context.CancelFunc // left to the deadline or the sender's end
	clock  time.Time          // the last reading of the wall clock
}

// clockAge is the longest that a reading of the wall clock is used for.
const clockAge = 100 * time.Millisecond

// now returns the time, and the deadline of a record that is sent at that time. It seldom reads the
// wall clock, because time.Since costs half as much as time.Now. Kafka keeps only milliseconds,
// and time.UnixMilli is cheaper than Time.Add.
func (s *Sender) now() (time.Time, context.Context) {
	shared, last := s.DeliveryTimeout/32, s.deadline.Load()
	if last != nil {
		if elapsed := time.Since(last.clock); elapsed <= min(shared/2, clockAge) {
			return time.UnixMilli((last.clock.UnixNano() + int64(elapsed)) / 1e6), last.expiry
		}
	}
	c := &sharedDeadline{clock: time.Now()}
	if last != nil && c.clock.Sub(last.since) <= shared/2 {
		c.since, c.expiry, c.cancel = last.since, last.expiry, last.cancel
	} else {
		c.since = c.clock
		c.expiry, c.cancel = context.WithDeadline(s.ctx, c.since.Add(shared).Add(s.DeliveryTimeout))
	}
	s.deadline.Store(c)
	return c.clock, c.expiry
}

// sendAndWait sends without lingering. If ctx ends first, the client keeps the record.
func (p *pendingSend) sendAndWait(ctx context.Context) error {
	sender, name := p.sender, p.topic.name // p is reused once it is resolved
	if err := ctx.Err(); err != nil {
		p.discard()
		return sender.mark(err)
	}
	answer := make(chan error, 1)
	p.done = broker.NewPromise(func(_ Result, err error) { answer <- err })
	go func() { resolve(&p.record, p.client.ProduceSync(p.expiry, &p.record).FirstErr()) }()
	select {
	case err := <-answer:
		sender.noteResult(name, err)
		return err
	case <-ctx.Done():
		return sender.mark(ctx.Err())
	}
}

// resolve is the promise of every record.
func resolve(r *kgo.Record, err error) {
	p := pendingSendOf(r)
	done, result := p.done, Result{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}
	if p.topic.order.answered(p, err); err != nil {
		p.topic.pace.failed.Add(p.bytes)
		if result, err = (Result{}), p.refused(err); p.letter && inconclusive(err) {
			err = broker.ErrSharedRefusal
		}
	}
	p.discard()
	done.Resolve(result, err)
}

func (p *pendingSend) discard() {
	p.topic.inFlight.Release(p.bytes)
	p.place = place{}
	if p.slab == nil {
		return
	}
	clear(p.record.Headers)
	p.record = kgo.Record{Headers: p.record.Headers} // emptySlab truncates them
	p.client, p.topic, p.expiry, p.done = nil, nil, nil, broker.Promise[Result]{}
	p.slab.giveBack(p.sender)
}
