package produce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/outbox"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

// ErrNotCommitted is how a transaction ends if its member has fallen behind its group, as in a rebalance.
var ErrNotCommitted = errors.New("the group's coordinator did not take the offsets")

// ErrChangeRefused marks a broker's refusal of a record of a changelog, for which no element can be given up.
var ErrChangeRefused = errors.New("the changelog has refused a key's state")

// shape is what a transactional client cannot change.
type shape struct {
	id string
	// wide leaves it to the broker to judge a record's size, after compression. Batches are then kept
	// within their topics' limits by waiting for each, which is slower.
	wide    bool
	timeout time.Duration
}

// session is one transactional client. It is not used again after a failure, apart from a refused record.
type session struct {
	shape
	transactor  *Transactor
	client      *kgo.GroupTransactSession
	connections connectionErrors
	promise     func(*kgo.Record, error) // answered, bound once

	open      bool // a transaction has begun
	began     time.Time
	producer  producerID // of that transaction
	unflushed int        // the bytes written since the last wait

	unanswered broker.Budget

	mu       sync.Mutex
	failures []failure
}

type producerID struct {
	id    int64
	epoch int16
}

// failure is an output that a broker has not confirmed.
type failure struct {
	output *outbox.Output
	err    error
}

func (t *Transactor) newSession(ctx context.Context, form shape) (*session, error) {
	s := &session{shape: form, transactor: t}
	s.promise = s.answered
	options, err := s.options()
	if err != nil {
		return nil, err
	}
	if s.client, err = kgo.NewGroupTransactSession(options...); err != nil {
		return nil, fault.ConfigError("%w", err)
	}
	id, _, err := s.client.Client().ProducerID(ctx)
	if err == nil && id < 0 {
		err = fault.ConfigError("the cluster has no transactions")
	}
	if err != nil {
		s.close()
		return nil, fault.Explain(fmt.Sprintf("transactional ID %q", form.id), s.connections.explain(err))
	}
	return s, nil
}

// options returns those of a client that names the group but no topic. It never joins, and commits for the member.
func (s *session) options() ([]kgo.Opt, error) {
	t := s.transactor
	plain, err := cluster.NewClient(t.Common, []kgo.Opt{kgo.ProducerBatchMaxBytesFn(func(string) int32 { return minBatchBytes })})
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	largest := plain.OptValue(kgo.BrokerMaxWriteBytes).(int32)
	return slices.Concat(t.Common, []kgo.Opt{
		kgo.SeedBrokers(plain.OptValue(kgo.SeedBrokers).([]string)...),
		kgo.AlwaysRetryEOF(),
		kgo.ConcurrentTransactionsBackoff(concurrentBackoff),
		kgo.WithHooks(&s.connections, &t.throttle, writers{t}),
	}, t.Producer, []kgo.Opt{
		kgo.MaxBufferedRecords(math.MaxInt32), // the transactor has its own limit, and must never block here
		kgo.MaxBufferedBytes(0),
		kgo.TransactionalID(s.id),
		kgo.TransactionTimeout(s.timeout),
		kgo.ConsumerGroup(t.Group),
		kgo.RecordPartitioner(writers{t}),
		kgo.RecordDeliveryTimeout(0),
		kgo.ProducerBatchMaxBytesFn(func(topic string) int32 {
			if bytes, ok := t.Changelogs[topic]; ok {
				return bytes
			}
			if to := t.writer(topic); to != nil && !s.wide {
				return min(to.batchBytes(), largest)
			}
			return largest
		}),
		kgo.DialTLSConfig(nil), // the dialer has it
		kgo.Dialer(mendingDialer(plain)),
	}), nil
}

// concurrentBackoff is the wait for a coordinator that is still finishing the last transaction.
const concurrentBackoff = 5 * time.Millisecond

// writers stands in for the senders whose records a transactor writes.
type writers struct{ transactor *Transactor }

// ForTopic implements kgo.Partitioner.
func (w writers) ForTopic(topic string) kgo.TopicPartitioner {
	if w.transactor.isChangelog(topic) {
		return kgo.ManualPartitioner().ForTopic(topic)
	}
	return partitioner{w.transactor.writer(topic).sender.Partitioner}.ForTopic(topic)
}

// OnProduceBatchWritten implements kgo.HookProduceBatchWritten.
func (w writers) OnProduceBatchWritten(meta kgo.BrokerMetadata, topic string, partition int32, batch kgo.ProduceBatchMetrics) {
	if !w.transactor.isChangelog(topic) {
		writeLog{w.transactor.writer(topic).sender}.OnProduceBatchWritten(meta, topic, partition, batch)
	}
}

func (t *Transactor) isChangelog(topic string) bool {
	_, ok := t.Changelogs[topic]
	return ok
}

func (s *session) begin(ctx context.Context) (err error) {
	if s.open {
		return nil
	}
	// This comes first since Begin would ask for the ID without a deadline.
	if s.producer.id, s.producer.epoch, err = s.client.Client().ProducerID(ctx); err != nil {
		return err
	}
	if err = s.client.Begin(); err == nil {
		s.open, s.began = true, time.Now()
	}
	return err
}

// write starts to write the outputs, and counts them as unconfirmed until each has its answer. After an
// error, those that it has not got to count as failed. singly gives each a batch of its own.
func (s *session) write(ctx context.Context, outputs []*outbox.Output, singly bool) error {
	t, client, bytes := s.transactor, s.client.Client(), 0
	for _, out := range outputs {
		bytes += out.Bytes
	}
	t.unconfirmed.Take(int64(bytes))
	err := s.begin(ctx)
	for _, out := range outputs {
		if err == nil && s.wide && s.unflushed > 0 && !t.isChangelog(out.Record.Topic) &&
			(singly || s.unflushed+out.Bytes > int(t.writer(out.Record.Topic).batchBytes())) {
			err = s.await(ctx)
		}
		s.unanswered.Take(1)
		if s.unflushed += out.Bytes; err == nil {
			client.Produce(out.Record.Context, &out.Record, s.promise)
		} else {
			s.answered(&out.Record, err)
		}
	}
	_ = client.Flush(wait.Ended) // ends the lingering
	return err
}

func (s *session) answered(r *kgo.Record, err error) {
	out := (*outbox.Output)(unsafe.Pointer(r))
	if err == nil && out.Lead != nil && out.Lead.Record.Partition != r.Partition {
		err = errChunksScattered
	}
	if err != nil {
		s.transactor.pace.failed.Add(int64(out.Bytes))
		if errors.Is(err, kgo.ErrClientClosed) {
			err = s.connections.explain(kgo.ErrRecordTimeout)
		}
		s.mu.Lock()
		s.failures = append(s.failures, failure{out, err})
		s.mu.Unlock()
	}
	s.transactor.unconfirmed.Release(int64(out.Bytes))
	if s.unanswered.Release(1); err == nil {
		out.Confirmed()
	}
}

// await waits for the answers, but not beyond the transaction's timeout.
func (s *session) await(ctx context.Context) error {
	t := s.transactor
	inTime, cancel := context.WithDeadline(ctx, s.began.Add(s.timeout))
	defer cancel()
	oversized := !t.unconfirmed.Below(t.window.Load())
	err := s.client.Client().Flush(inTime)
	if err == nil { // Flush does not wait for a record that has failed before it was buffered
		err = s.awaitAnswers(inTime)
	}
	timedOut := err != nil && ctx.Err() == nil
	t.patience.note(time.Since(s.began), timedOut && oversized)
	if s.unflushed = 0; timedOut {
		return s.connections.explain(fmt.Errorf("%w after %v", kgo.ErrRecordTimeout, s.timeout))
	}
	return err
}

func (s *session) awaitAnswers(ctx context.Context) error { return s.unanswered.WaitBelow(ctx, 1) }

// flush returns nil once all that has been written is confirmed.
func (s *session) flush(ctx context.Context) error {
	if !s.open {
		return nil
	}
	err := s.await(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.failures) > 0 {
		first := s.failures[0]
		if s.transactor.isChangelog(first.output.Record.Topic) && fault.Classify(first.err).Kind == fault.Record {
			first.err = fmt.Errorf("%w: %w", ErrChangeRefused, first.err)
		}
		return fmt.Errorf("send to topic %q: %w", first.output.Record.Topic, first.err)
	}
	return err
}

func (s *session) takeFailures() (failures []failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	failures, s.failures = s.failures, nil
	return failures
}

func (s *session) commit(ctx context.Context, fill func(*kmsg.TxnOffsetCommitRequest) error) error {
	if err := s.begin(ctx); err != nil {
		return err
	}
	committed, err := s.client.End(kgo.PreTxnCommitFnContext(ctx, func(request *kmsg.TxnOffsetCommitRequest) error {
		if s.producer != (producerID{request.ProducerID, request.ProducerEpoch}) { // that has aborted the earlier writes
			return kerr.InvalidProducerEpoch
		}
		return fill(request)
	}), kgo.TryCommit)
	if s.open = false; !committed {
		return cmp.Or(s.connections.explain(err), ErrNotCommitted)
	}
	return nil
}

func (s *session) abort(ctx context.Context) error {
	_, err := s.client.End(ctx, kgo.TryAbort)
	s.open = false
	return err
}

// close returns once every output has its answer.
func (s *session) close() {
	s.client.Close()
	_ = s.awaitAnswers(context.Background())
}
