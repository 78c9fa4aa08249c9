package produce

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/outbox"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream/broker"
)

// unwritten is the partition and the offset in the result of a staged record.
const unwritten = -1

// Transacted is the origin of a record that an exactly-once subscription has delivered.
type Transacted interface {
	Input() (*Transactor, *outbox.Input)
}

type transactorKey struct{}

// NewContext returns a context for the stream's start-up checks, in which its senders learn of the transactions.
func (t *TransactorConfig) NewContext(ctx context.Context) context.Context {
	return context.WithValue(ctx, transactorKey{}, t)
}

// checkJoin is the start-up check of a sender in an exactly-once stream. topic is nil if it is not known yet.
func (s *Sender) checkJoin(ctx context.Context, topic *string) error {
	t, ok := ctx.Value(transactorKey{}).(*TransactorConfig)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	err := s.pipelined.request(ctx, func(c *producerClient) error {
		metadata, err := cluster.RequestMetadata(ctx, c.Client, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
		if err == nil {
			s.cluster.Store(new(cluster.Identify(metadata)))
		}
		return err
	})
	if err == nil && topic != nil && cluster.Same(*s.cluster.Load(), t.Cluster) {
		return t.History.Mark(t.checkTopic(ctx, *topic))
	}
	return s.mark(err)
}

// destination is one sender's topic, as a transactor knows it.
type destination struct {
	sender *Sender
	topic  *topic
	joins  bool  // it is on the transactor's cluster
	most   int32 // the user's limit on a batch

	dates      refusedDates
	rehearsing broker.Budget // the bytes of its drafts that wait for a verdict
}

func (d *destination) batchBytes() int32 {
	return min(d.topic.description.Load().batchBytes, d.sender.requestLimit.bytes.Load(), d.most)
}

func (t *Transactor) destination(s *Sender, to *topic) *destination {
	if d := t.last.Load(); d != nil && d.topic == to {
		return d
	}
	known, ok := t.destinations.Load(to)
	if !ok {
		d := &destination{sender: s, topic: to, joins: cluster.Same(*s.cluster.Load(), t.Cluster), most: s.MaxBatchBytes(to.name)}
		if d.joins {
			t.writers.Store(to.name, d)
		}
		known, _ = t.destinations.LoadOrStore(to, d)
	}
	t.last.Store(known.(*destination))
	return known.(*destination)
}

// writer returns a destination of that name, or nil if nothing has been staged for it.
func (t *Transactor) writer(topic string) *destination {
	known, _ := t.writers.Load(topic)
	d, _ := known.(*destination)
	return d
}

// draft is one send on its way into the outbox: one record, or the chunks of a message.
type draft struct {
	transactor *Transactor
	to         *destination
	ctx        context.Context
	done       broker.Promise[Result]
	direct     bool // a step or a delegator has sent it, and takes it back by failing
	traits     outbox.Traits
	bytes      int

	origins []broker.Origin
	inputs  []*outbox.Input
	records []kgo.Record
	outputs []*outbox.Output

	rehearsal
}

// everTransacted spares a process without an exactly-once subscription the search for one at each send.
var everTransacted atomic.Bool

var drafts = sync.Pool{New: func() any { return new(draft) }}

// stage reports false if the element of ctx is not from an exactly-once subscription to the sender's
// cluster. Otherwise it resolves done once the records are in the outbox, or have been refused.
func (s *Sender) stage(ctx context.Context, c content, direct bool, done broker.Promise[Result], records ...*kgo.Record) bool {
	if !everTransacted.Load() {
		return false
	}
	d := drafts.Get().(*draft)
	d.ctx, d.done, d.direct = ctx, done, direct
	joins, err := d.prepare(s, c, records)
	switch {
	case err != nil:
		done.Resolve(Result{}, s.mark(err))
	case !joins:
	case d.transactor.rehearsals.admit(d):
		return true
	default:
		d.resolve(d.stage())
	}
	d.recycle()
	return joins || err != nil
}

// stageAndWait is stage for a caller that waits for the answer.
func (s *Sender) stageAndWait(ctx context.Context, c content, direct bool, records ...*kgo.Record) (result Result, staged bool, err error) {
	if !everTransacted.Load() {
		return Result{}, false, nil
	}
	result, err = broker.SendAndWait(ctx, func(done broker.Promise[Result]) {
		if staged = s.stage(ctx, c, direct, done, records...); !staged {
			done.Resolve(Result{}, nil)
		}
	})
	return result, staged, err
}

// prepare waits for room, and fills the draft in.
func (d *draft) prepare(s *Sender, c content, records []*kgo.Record) (joins bool, err error) {
	mixed := d.findInputs()
	t := d.transactor
	if t == nil {
		return false, nil
	}
	topic, err := s.admit(d.ctx, records[0], c)
	if err != nil {
		return false, err
	}
	switch d.to = t.destination(s, topic); {
	case !d.to.joins && d.direct:
		t.Log(slog.LevelWarn, "a record went to another cluster than the exactly-once subscription's, and may be repeated", slog.String("topic", topic.name))
		return false, nil
	case !d.to.joins:
		return false, nil
	case d.direct && !broker.Repeatable(d.ctx):
		return false, fault.ConfigError("a record for topic %q was sent from an inbox's handler, which is not called again after a crash; "+
			"return the value, and send it in a later step", topic.name)
	case mixed:
		return false, fault.ConfigError("a record for topic %q was made of messages from an exactly-once subscription "+
			"and from another source, which cannot commit together", topic.name)
	}
	now, _ := s.now()
	d.traits.Kept = d.direct || t.Hooked
	d.records = slices.Grow(d.records, len(records))[:len(records)]
	for i, r := range records {
		to := &d.records[i]
		d.traits.Dated = copyRecord(d.ctx, to, r, topic.name, stagedContext, stagedPinnedContext, now) || d.traits.Dated
		d.traits.Large = d.traits.Large || framedBytes(to) > int(d.to.batchBytes())
		d.bytes += record.Memory(to)
	}
	if err := d.to.rehearsing.WaitBelow(d.ctx, maxWindow); err != nil {
		return false, err
	}
	return true, t.awaitRoom(d.ctx)
}

var (
	stagedContext       = context.Background()
	stagedPinnedContext = record.Pin(stagedContext)
)

// findInputs reports whether the element also has messages that the transactor does not commit.
func (d *draft) findInputs() (mixed bool) {
	d.origins = broker.Origins(d.ctx, d.origins)
	for _, origin := range d.origins {
		if from, ok := origin.(Transacted); ok {
			if t, in := from.Input(); d.transactor == nil || d.transactor == t {
				d.transactor, d.inputs = t, append(d.inputs, in)
			}
		}
	}
	return len(d.inputs) < len(d.origins)
}

// awaitRoom waits while too much is staged or being written.
func (t *Transactor) awaitRoom(ctx context.Context) error {
	window := t.window.Load()
	if written := t.writtenAt.Load(); t.unconfirmed.Taken()-written >= window/windowParts {
		t.Due()
	}
	if t.unconfirmed.Below(window) {
		return nil
	}
	t.Due()
	return t.unconfirmed.WaitBelow(ctx, window)
}

// stage puts the records in the outbox, unless an earlier send of their series has failed.
func (d *draft) stage() (err error) {
	t := d.transactor
	if d.done.Series().Broken() {
		return broker.ErrUnsent
	}
	if d.traits.Large {
		t.largeAt.Store(time.Now().UnixNano())
	}
	if d.outputs, err = t.Outbox.Stage(d.outputs, d.inputs, d.traits, d.records); err != nil {
		return fmt.Errorf("kafka: send to topic %q: %w", d.to.topic.name, err)
	}
	t.unconfirmed.Take(int64(d.bytes))
	if d.direct {
		broker.OnFailure(d.ctx, d.outputs[0].Void)
	}
	return nil
}

func (d *draft) resolve(err error) {
	if err != nil {
		d.done.Resolve(Result{}, err)
	} else {
		d.done.Resolve(Result{Topic: d.to.topic.name, Partition: unwritten, Offset: unwritten}, nil)
	}
}

func (d *draft) recycle() {
	for i := range d.records {
		r := &d.records[i]
		clear(r.Headers)
		*r = kgo.Record{Headers: r.Headers[:0]}
	}
	clear(d.origins)
	clear(d.inputs)
	clear(d.outputs)
	*d = draft{origins: d.origins[:0], inputs: d.inputs[:0], records: d.records[:0], outputs: d.outputs[:0]}
	drafts.Put(d)
}
