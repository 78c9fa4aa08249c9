package produce

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/singleflight"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/lease"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream/broker"
)

// Result is kafka.Result.
type Result = struct {
	Topic     string
	Partition int32
	Offset    int64
}

// Sender is kafka.Sender, which explains its methods.
type Sender struct {
	*cluster.Options
	pipelined *producer
	unbatched *producer // sends records alone
	// Records travel under these two, since franz-go lets one record's context fail its
	// neighbours. The second marks a record that names its partition.
	ctx, pinned context.Context
	cancel      context.CancelFunc
	closing     atomic.Bool
	fence       lease.Fence
	roundTrip   roundTrip
	history     fault.History
	connections connectionErrors
	recycle     bool // no hook of the user's can be holding a sent record

	openSlabs, emptySlabs sync.Pool
	discoveries           singleflight.Group // of topics

	deadline atomic.Pointer[sharedDeadline]
	topics   sync.Map               // of *topic by name
	last     atomic.Pointer[topic]  // spares most sends the map
	missing  atomic.Pointer[string] // the last topic that was not found
	cluster  atomic.Pointer[string] // set once a topic has been described
}

// NewSender returns a sender that connects when it is first used.
func NewSender(o *cluster.Options) (*Sender, error) {
	s := &Sender{Options: o}
	fenced, err := s.fence.Options(o.Common)
	if err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.pinned = record.Pin(s.ctx)
	s.pipelined = newProducer(s.ctx, s.producerOptions(s.batchBytes, append(fenced, kgo.WithHooks(&s.roundTrip))...))
	client, err := s.pipelined.client(s.ctx)
	if err != nil {
		s.cancel()
		return nil, err
	}
	s.recycle = !seesSentRecords(client.Client)
	// This one leaves it to the broker to judge a record's size, after compression.
	largest, _ := client.OptValue(kgo.BrokerMaxWriteBytes).(int32)
	alone := slices.Concat(fenced, []kgo.Opt{kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(largest)})
	s.unbatched = newProducer(s.ctx, s.producerOptions(func(string) int32 { return largest }, alone...))
	s.fence.Abort = func() {
		_ = s.pipelined.request(s.ctx, func(c *producerClient) error { return c.AbortBufferedRecords(s.ctx) })
	}
	return s, nil
}

func (s *Sender) producerOptions(batchBytes func(topic string) int32, overrides ...kgo.Opt) []kgo.Opt {
	return slices.Concat(s.Common, []kgo.Opt{
		kgo.ProducerBatchMaxBytesFn(batchBytes),
		kgo.MaxBufferedRecords(math.MaxInt32), // each topic has its own limit
		// Without this the timeout never fires for a batch that has been written once.
		kgo.AllowIdempotentProduceCancellation(),
		// A dying broker closes new connections too. That must not fail records, which
		// later ones would then overtake.
		kgo.AlwaysRetryEOF(),
		kgo.WithHooks(&s.connections, writeLog{&s.history}),
	}, s.Producer, []kgo.Opt{
		kgo.RecordPartitioner(partitioner{s.Partitioner}),
		kgo.RecordDeliveryTimeout(0), // see sharedDeadline
	}, overrides)
}

// writeLog notes that a topic works, once for each batch that it takes.
type writeLog struct{ *fault.History }

// OnProduceBatchWritten implements kgo.HookProduceBatchWritten.
func (l writeLog) OnProduceBatchWritten(_ kgo.BrokerMetadata, topic string, _ int32, _ kgo.ProduceBatchMetrics) {
	l.Note(fault.TheTopic(topic))
}

// Close waits for the pending sends, fails those that take too long, and disconnects.
func (s *Sender) Close() {
	s.closing.Store(true)
	ctx, cancel := context.WithTimeout(s.ctx, broker.CloseTimeout)
	defer cancel()
	for _, p := range []*producer{s.pipelined, s.unbatched} {
		if c := p.current.Load(); c != nil {
			_ = c.Flush(ctx)
		}
	}
	s.cancel()
	s.pipelined.close()
	s.unbatched.close()
}

// SendRecord sends one record and waits for the verdict on it.
func (s *Sender) SendRecord(ctx context.Context, r *kgo.Record) error {
	p, err := s.prepare(ctx, s.pipelined, r, anyRecords)
	if err != nil {
		return s.mark(err)
	}
	if _, err = p.sendAndWait(ctx, func() {}); inconclusive(err) {
		_, err = s.sendAlone(ctx, r, anyRecords)
	}
	return err
}

func (s *Sender) topicOf(r *kgo.Record) string { return cmp.Or(r.Topic, s.DefaultTopic) }

// sendAlone sends a record in a batch of its own, so that a refusal is about this record. If the
// topic seems to have changed, it describes the topic again and tries once more.
func (s *Sender) sendAlone(ctx context.Context, r *kgo.Record, c content) (Result, error) {
	for refreshed := false; ; {
		result, err := s.sendUnbatched(ctx, r, c)
		switch pause, stale := staleTopic(err); {
		case errors.Is(err, errRenewed):
		case stale && !refreshed:
			refreshed = true
			broker.Sleep(ctx.Done(), pause)
		default:
			return result, err
		}
	}
}

// sendUnbatched sends a record in a batch of its own, through a client that has no other record
// of its topic.
func (s *Sender) sendUnbatched(ctx context.Context, r *kgo.Record, c content) (Result, error) {
	p, err := s.prepare(ctx, s.unbatched, r, c)
	if err != nil {
		return Result{}, s.mark(err)
	}
	turn := p.topic.turn
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		p.discard()
		return Result{}, s.mark(ctx.Err())
	}
	p.alone = true
	return p.sendAndWait(ctx, func() { <-turn })
}
