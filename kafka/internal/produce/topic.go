package produce

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/singleflight"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

// creationWait is how long a broker may take to create a topic on demand.
const creationWait = 5 * time.Second

// content says what is sent to a topic, if it is something that compaction would destroy.
type content string

const (
	anyRecords    content = ""
	movedRecords  content = "dead letters or retries"
	chunkedValues content = "chunks"
)

// topic is what a sender knows of a destination.
type topic struct {
	name        string
	description atomic.Pointer[description]
	outdated    atomic.Bool  // a send has failed, so the next one describes the topic again
	pipelined   atomic.Bool  // a stream or an endpoint has sent to it
	flushedAt   atomic.Int64 // the bytes sent when lingering was last cut short
	pace        pace
	inFlight    broker.Budget
	order       order
	trials      trialQueue
	batchLimit  batchLimit

	mu             sync.Mutex
	mostPartitions int       // that it had before it was made again with fewer
	shrunk         time.Time // when those last worked
}

// description is what the cluster has said of a topic.
type description struct {
	id         [16]byte
	partitions int
	batchBytes int32
	compacted  bool
}

// accepts refuses content of which compaction would delete some.
func (t *topic) accepts(c content) error {
	if c == anyRecords || !t.description.Load().compacted {
		return nil
	}
	t.outdated.Store(true) // it may be put right
	return cluster.CompactionError(t.name, string(c))
}

// lastHad returns when a partition that the topic lacks last worked, or the zero time.
func (t *topic) lastHad(partition int) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if partition < t.mostPartitions {
		return t.shrunk
	}
	return time.Time{}
}

// update reports whether the topic has changed. worked is when it last took a record.
func (t *topic) update(next *description, worked time.Time) (changed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.description.Swap(next)
	// A client may have learnt of new partitions, and used them, since the topic was last described.
	most := max(t.mostPartitions, old.partitions, len(*t.order.partitions.Load()))
	if next.partitions < old.partitions || next.partitions < most && most > t.mostPartitions {
		t.mostPartitions, t.shrunk = most, worked
	}
	return *next != *old
}

// batchBytes returns the size of the largest batch that the topic takes and that fits in a request.
func (s *Sender) batchBytes(name string) int32 {
	limit := int32(defaultBatchBytes)
	if t, ok := s.topics.Load(name); ok {
		limit = t.(*topic).description.Load().batchBytes
	}
	return min(limit, s.requestLimit.bytes.Load())
}

// topic describes a topic on its first use, and again after a failure has put it in doubt.
func (s *Sender) topic(ctx context.Context, name string) (*topic, error) {
	if t := s.last.Load(); t != nil && t.name == name && !t.outdated.Load() {
		return t, nil
	}
	t, err := s.lookUp(ctx, name)
	if err == nil {
		s.last.Store(t)
	}
	return t, err
}

// lookUp discovers a topic once, though a thousand workers may all want it at once. The first
// one's context must not fail the others, so the request is made under the sender's.
func (s *Sender) lookUp(ctx context.Context, name string) (*topic, error) {
	if known, ok := s.topics.Load(name); ok && !known.(*topic).outdated.Load() {
		return known.(*topic), nil
	}
	var result singleflight.Result
	select {
	case result = <-s.discoveries.DoChan(name, func() (any, error) { return s.discover(s.ctx, name) }):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return result.Val.(*topic), result.Err
}

// discover fails promptly if the sender has never reached the cluster. Otherwise it outlasts
// an outage, as the send itself would.
func (s *Sender) discover(ctx context.Context, name string) (t *topic, err error) {
	if s.history.Last(fault.TheCredential).IsZero() {
		if err := s.connect(ctx); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, s.DeliveryTimeout)
	defer cancel()
	err = wait.Persist(ctx, fault.Transient, func() (err error) {
		t, err = s.refresh(ctx, name)
		return err
	})
	return t, err
}

// refresh describes a topic. Once that shows the topic to be writable, it replaces the clients
// that are stale, or whose knowledge of the topic is out of date. So a topic that stays missing or
// forbidden disturbs no other.
func (s *Sender) refresh(ctx context.Context, name string) (*topic, error) {
	var found *description
	err := s.pipelined.request(ctx, func(c *producerClient) (err error) {
		found, err = s.describe(ctx, c.Client, name)
		return err
	})
	if err != nil {
		return nil, err
	}
	t := &topic{name: name}
	t.order.init()
	t.description.Store(found)
	known, _ := s.topics.LoadOrStore(name, t)
	t = known.(*topic)
	if t.update(found, s.history.Last(fault.TheTopic(name))) {
		for _, p := range s.producers() {
			p.markStale()
		}
	}
	for _, p := range s.producers() {
		p.renew()
	}
	t.outdated.Store(false)
	return t, nil
}

// describe fails for a topic that is missing, or that this client may not write to.
func (s *Sender) describe(ctx context.Context, client *kgo.Client, name string) (*description, error) {
	if name == "" {
		return nil, fault.ConfigError("the record has no topic")
	}
	maxWait := cluster.TopicWait
	if cluster.Text(s.missing.Load()) == name {
		maxWait = 0
	} else if cluster.CreatesTopics(client) {
		maxWait = creationWait
	}
	metadata, err := cluster.Describe(ctx, client, []string{name}, maxWait)
	if errors.Is(err, fault.ErrMissingTopic) {
		s.missing.Store(&name)
	}
	if err != nil {
		return nil, err
	}
	s.cluster.Store(new(cluster.Identify(metadata)))
	d := new(description)
	for _, found := range metadata.Topics {
		if err := cluster.CheckRight(found, kmsg.ACLOperationWrite); err != nil {
			return nil, err
		}
		d.id, d.partitions = found.TopicID, len(found.Partitions)
	}
	configs, err := cluster.ReadTopicConfig(ctx, client, name)
	if err != nil {
		return nil, err
	}
	limit, err := strconv.Atoi(configs[cluster.MaxMessageBytesKey])
	if err != nil {
		if limit = int(s.MaxBatchBytes(name)); limit == cluster.LargestSize {
			limit = defaultBatchBytes
		}
		if known, ok := s.topics.Load(name); ok {
			limit = known.(*topic).batchLimit.estimate(limit)
		}
	}
	d.batchBytes, d.compacted = int32(min(max(limit, minBatchBytes), cluster.LargestSize)), configs.Compacted()
	return d, nil
}
