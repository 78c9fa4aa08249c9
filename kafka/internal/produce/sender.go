package produce

import (
	"cmp"
	"context"
	"math"
	"net"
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
	prompt    *producer // serves SendRecord; see producerFor
	unbatched *producer // serves sendAlone
	// Records travel under these two, since franz-go lets one record's context fail its
	// neighbours. The second marks a record that names its partition.
	ctx, pinned  context.Context
	cancel       context.CancelFunc
	closing      atomic.Bool
	fence        lease.Fence
	roundTrip    roundTrip
	throttle     throttle
	requestLimit requestLimit
	history      fault.History
	connections  connectionErrors
	recycle      bool // no hook of the user's can be holding a sent record

	shelves, emptySlabs sync.Pool
	discoveries         singleflight.Group // of topics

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
	// Only a client knows the values of the user's options.
	plain, err := cluster.NewClient(o.Common, fenced, []kgo.Opt{kgo.ProducerBatchMaxBytesFn(func(string) int32 { return minBatchBytes })})
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	largest := plain.OptValue(kgo.BrokerMaxWriteBytes).(int32)
	dial := mendingDialer(plain)
	s.recycle = !SeesSentRecords(plain)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.pinned = record.Pin(s.ctx)
	s.requestLimit.bytes.Store(largest)
	s.requestLimit.lowered = func() {
		for _, p := range s.batching() {
			p.markStale()
			go p.renew()
		}
	}
	s.pipelined = newProducer(s.ctx, func() []kgo.Opt { return s.batchingOptions(dial, new(placer)) })
	s.prompt = newProducer(s.ctx, func() []kgo.Opt { return s.batchingOptions(dial, partitionCounter{}) })
	// This one leaves it to the broker to judge a record's size, after compression.
	s.unbatched = newProducer(s.ctx, func() []kgo.Opt {
		return s.producerOptions(kgo.Dialer(dial), kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(largest))
	})
	if _, err := s.pipelined.client(s.ctx); err != nil {
		s.cancel()
		return nil, err
	}
	s.fence.Abort = func() {
		var aborts sync.WaitGroup
		for _, p := range s.batching() {
			if p.used.Load() {
				aborts.Go(func() { _ = p.request(s.ctx, func(c *producerClient) error { return c.AbortBufferedRecords(s.ctx) }) })
			}
		}
		aborts.Wait()
	}
	return s, nil
}

func (s *Sender) batching() []*producer { return []*producer{s.pipelined, s.prompt} }

func (s *Sender) producers() []*producer { return append(s.batching(), s.unbatched) }

// route is how a record is sent.
type route uint8

const (
	pipelinedRoute route = iota // without waiting for the answer
	awaitedRoute
	aloneRoute
)

// producerFor returns the producer that takes a record to the topic. A request has all the batches
// of its client, however small. So a record that somebody waits for goes through a client of its own,
// where it cuts no stream's batches short, unless it could then overtake a stream's record.
func (s *Sender) producerFor(t *topic, how route) *producer {
	switch pipelined := t.pipelined.Load(); {
	case how == aloneRoute:
		return s.unbatched
	case how == awaitedRoute && !pipelined:
		return s.prompt
	case !pipelined:
		t.pipelined.Store(true)
	}
	return s.pipelined
}

// producerOptions returns the options that all clients have, and then more.
func (s *Sender) producerOptions(more ...kgo.Opt) []kgo.Opt {
	return slices.Concat(s.Common, []kgo.Opt{
		kgo.MaxBufferedRecords(math.MaxInt32), // each topic has its own limit
		// Without this the timeout never fires for a batch that has been written once, and
		// franz-go does not always ask a record's context before it writes.
		kgo.AllowIdempotentProduceCancellation(),
		// A dying broker closes new connections too, which must not fail records.
		kgo.AlwaysRetryEOF(),
		kgo.WithHooks(&s.connections, &s.throttle, writeLog{s}),
	}, s.Producer, []kgo.Opt{
		kgo.RecordPartitioner(partitioner{s.Partitioner}),
		kgo.RecordDeliveryTimeout(0), // see sharedDeadline
		kgo.DialTLSConfig(nil),       // the sender's dialers have it
	}, more)
}

func (s *Sender) batchingOptions(dial cluster.Dialer, onPartitioned kgo.HookProduceRecordPartitioned) []kgo.Opt {
	requestBytes := s.requestLimit.bytes.Load()
	options := s.producerOptions(
		kgo.Dialer(cluster.WrapConns(dial, func(conn net.Conn) net.Conn { return &watchedConn{Conn: conn, limit: &s.requestLimit} })),
		kgo.BrokerMaxWriteBytes(requestBytes),
		kgo.ProducerBatchMaxBytesFn(func(topic string) int32 { return min(s.batchBytes(topic), s.MaxBatchBytes(topic), requestBytes) }),
		kgo.WithHooks(&s.roundTrip, &s.requestLimit, onPartitioned),
	)
	if s.recycle {
		return options
	}
	return slices.Insert(options, 0, kgo.WithHooks(contextRestorer{}))
}

// writeLog notes that a topic works, once for each batch that it takes.
type writeLog struct{ sender *Sender }

// OnProduceBatchWritten implements kgo.HookProduceBatchWritten.
func (l writeLog) OnProduceBatchWritten(_ kgo.BrokerMetadata, name string, _ int32, batch kgo.ProduceBatchMetrics) {
	l.sender.history.Note(fault.TheTopic(name))
	if t, ok := l.sender.topics.Load(name); ok {
		t.(*topic).batchLimit.noteTaken(batch.CompressedBytes)
	}
}

// noteResult notes the answer to a send that somebody waits for. franz-go calls writeLog later,
// and the next send may fail before that.
func (s *Sender) noteResult(topic string, err error) {
	if err == nil {
		s.history.Note(fault.TheTopic(topic))
	}
}

// Close waits for the pending sends, fails those that take too long, and disconnects.
func (s *Sender) Close() {
	s.closing.Store(true)
	ctx, cancel := context.WithTimeout(s.ctx, broker.CloseTimeout)
	defer cancel()
	for _, p := range s.producers() {
		if c := p.current.Load(); c != nil {
			_ = c.Flush(ctx)
		}
	}
	s.cancel()
	for _, p := range s.producers() {
		p.close()
	}
}

// SendRecord sends one record and waits for the verdict on it.
func (s *Sender) SendRecord(ctx context.Context, r *kgo.Record) error {
	if _, staged, err := s.stageAndWait(ctx, anyRecords, true, r); staged {
		return err
	}
	p, err := s.prepare(ctx, awaitedRoute, r, anyRecords)
	if err != nil {
		return s.mark(err)
	}
	if err = p.sendAndWait(ctx); inconclusive(err) {
		_, err = s.sendAlone(ctx, r, anyRecords)
	}
	return err
}

func (s *Sender) topicOf(r *kgo.Record) string { return cmp.Or(r.Topic, s.DefaultTopic) }
