package kafka

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/singleflight"
)

const defaultDeliveryTimeout = 2 * time.Minute

// Result says where the broker has put a record.
type Result struct {
	Topic     string
	Partition int32
	Offset    int64
}

// Sender writes records with idempotence and acks=all. It is safe for concurrent use, and one
// can serve any number of streams.
//
// The key picks the partition, as in Kafka's Java client, unless the record came from
// [ToPartition]. The timestamp is the time of the send, unless the record is a new one that
// has its own. A send fails if it is not confirmed within two minutes, or kgo.RecordDeliveryTimeout.
// The Sender never changes a record, and the record's bytes must not change during its send.
//
// Each of its errors says whose fault it is: delegate.ErrBadData for a broker's verdict on that
// very record, [stream.ErrConfig] for a topic, a right or a credential that does not work, and
// otherwise delegate.ErrUnavailable. It recovers by itself once the cause has gone.
type Sender struct {
	*options
	pipelined *producer
	solo      *producer // sends records alone
	// Records travel under these two, since franz-go lets one record's context fail its
	// neighbours. The second marks a record that names its partition.
	ctx, pinned context.Context
	cancel      context.CancelFunc
	close       sync.Once
	fence       fence
	roundTrip   roundTrip
	history     history
	causes      causes
	recycle     bool // no hook of the user's can be holding a sent record

	openCrates, emptyCrates sync.Pool
	discoveries             singleflight.Group // of topics

	cohort  atomic.Pointer[cohort]
	topics  sync.Map               // of *topic by name
	last    atomic.Pointer[topic]  // spares most sends the map
	missing atomic.Pointer[string] // the last topic that was not found
	cluster atomic.Pointer[string] // set once a topic has been described
}

// NewSender checks the configuration and returns a sender, which connects when it is first
// used. Its errors wrap [stream.ErrConfig]. The caller must close it.
func NewSender(config Config) (*Sender, error) {
	o, err := config.check()
	if err != nil {
		return nil, err
	}
	s := &Sender{options: o}
	fenced, err := s.fence.options(o.common)
	if err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.pinned = context.WithValue(s.ctx, partitionKey{}, true)
	s.pipelined = newProducer(s.ctx, s.producerOptions(s.batchBytes, append(fenced, kgo.WithHooks(&s.roundTrip))...))
	client, err := s.pipelined.client(s.ctx)
	if err != nil {
		s.cancel()
		return nil, err
	}
	s.recycle = !seesSentRecords(client.Client)
	// This one leaves it to the broker to judge a record's size, after compression.
	largest, _ := client.OptValue(kgo.BrokerMaxWriteBytes).(int32)
	s.solo = newProducer(s.ctx, s.producerOptions(func(string) int32 { return largest }, kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(largest)))
	s.fence.abort = func() {
		_ = s.pipelined.request(s.ctx, func(c *producerClient) error { return c.AbortBufferedRecords(s.ctx) })
	}
	return s, nil
}

func (s *Sender) producerOptions(batchBytes func(topic string) int32, overrides ...kgo.Opt) []kgo.Opt {
	return slices.Concat(s.common, []kgo.Opt{
		kgo.ProducerBatchMaxBytesFn(batchBytes),
		kgo.MaxBufferedRecords(math.MaxInt32), // each topic has its own limit
		// Without this the timeout never fires for a batch that has been written once.
		kgo.AllowIdempotentProduceCancellation(),
		// A dying broker closes new connections too. That must not fail records, which
		// later ones would then overtake.
		kgo.AlwaysRetryEOF(),
		kgo.WithHooks(&s.causes, writeLog{&s.history}),
	}, s.producer, []kgo.Opt{
		kgo.RecordPartitioner(partitioner{s.partitioner}),
		kgo.RecordDeliveryTimeout(0), // see cohort
	}, overrides)
}

// writeLog notes that a topic works, once for each batch that it takes.
type writeLog struct{ *history }

// OnProduceBatchWritten implements kgo.HookProduceBatchWritten.
func (l writeLog) OnProduceBatchWritten(_ kgo.BrokerMetadata, topic string, _ int32, _ kgo.ProduceBatchMetrics) {
	l.note(theTopic(topic))
}

// Close fails the sends that are not yet confirmed, and disconnects. Call it after the
// streams that use the sender have ended. Further calls do nothing.
func (s *Sender) Close() {
	s.close.Do(func() {
		s.cancel()
		s.pipelined.close()
		s.solo.close()
	})
}

// SendRecord sends one record and waits until the broker has confirmed it. A refusal is
// always about this record, and not about others that travelled with it. If ctx ends first,
// the record may still arrive.
func (s *Sender) SendRecord(ctx context.Context, r *Record) error {
	p, err := s.pack(ctx, s.pipelined, r, anyRecords)
	if err != nil {
		return s.mark(err)
	}
	if _, err = p.sendAndWait(ctx, func() {}); inconclusive(err) {
		_, err = s.sendAlone(ctx, r, anyRecords)
	}
	return err
}

func (s *Sender) topicOf(r *Record) string { return cmp.Or(r.Topic, s.defaultTopic) }

// sendAlone returns a verdict on the record alone, which rests on fresh knowledge of its topic.
func (s *Sender) sendAlone(ctx context.Context, r *Record, c content) (Result, error) {
	for refreshed := false; ; {
		result, err := s.sendSolo(ctx, r, c)
		switch wait, stale := staleTopic(err); {
		case errors.Is(err, errRenewed):
		case stale && !refreshed:
			refreshed = true
			sleep(ctx.Done(), wait)
		default:
			return result, err
		}
	}
}

// sendSolo sends a record in a batch of its own, through a client that has no other record
// of its topic.
func (s *Sender) sendSolo(ctx context.Context, r *Record, c content) (Result, error) {
	p, err := s.pack(ctx, s.solo, r, c)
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
