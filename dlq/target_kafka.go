package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

const deliveryTimeout = 30 * time.Second

// kafkaTarget sends letters to the cluster of a dead-letter topic, or to that of Replay.Kafka.
type kafkaTarget struct {
	config kafka.Config
	queue  *topicStore // nil for a directory
	// warn, which a plan has, is told of a topic that may not be written to.
	warn func(error)

	cluster    *cluster       // nil until a letter is to go to Kafka
	sender     *kafka.Sender  // likewise
	partitions map[string]int // by topic; 0 if it is missing
}

func (q *Queue) newKafkaTarget(r Replay, purpose purpose) *kafkaTarget {
	t := &kafkaTarget{config: r.Kafka, partitions: map[string]int{}}
	t.queue, _ = q.store.(*topicStore)
	if purpose == toPlan {
		t.warn = q.warn
	}
	return t
}

func (t *kafkaTarget) close() {
	if t.sender != nil {
		t.sender.Close()
	}
	if t.cluster != nil && t.queue == nil {
		t.cluster.close()
	}
}

func (t *kafkaTarget) configured() bool { return t.queue != nil || len(t.config.Brokers) > 0 }

// connect is called for the first letter that goes to Kafka, so that a directory of letters
// from MQTT needs no cluster even if one is configured.
func (t *kafkaTarget) connect(ctx context.Context) (err error) {
	if t.queue != nil {
		t.cluster = t.queue.cluster
	} else if t.cluster, err = dial(ctx, t.config); err != nil {
		return err
	}
	config := t.cluster.config
	config.Options = append([]kgo.Opt{kgo.RecordDeliveryTimeout(deliveryTimeout)}, config.Options...)
	t.sender, err = kafka.NewSender(config)
	return err
}

func (t *kafkaTarget) check(ctx context.Context, topic string) error {
	switch {
	case !t.configured():
		return configError("the destination %q is a Kafka topic, and needs Config.Brokers", topic)
	case t.queue != nil && topic == t.queue.topic:
		return configError("the destination %q is the dead-letter topic itself", topic)
	}
	if partitions, err := t.partitionsOf(ctx, topic); err != nil || partitions == 0 {
		return cmp.Or[error](err, missingTopicError(topic))
	}
	return nil
}

func (t *kafkaTarget) route(ctx context.Context, p *outgoing) (Cause, error) {
	if !t.configured() {
		return NeedsKafka, nil
	}
	n, err := t.partitionsOf(ctx, p.topic)
	if err != nil || n == 0 {
		return MissingTopic, err
	}
	source := p.letter.Source.Partition
	if p.repartitioned = source < 0 || int(source) >= n || p.stalePartition; !p.repartitioned {
		p.partition = source
	}
	return "", nil
}

// partitionsOf returns 0 for a missing topic, and an error for one that may not be written to.
func (t *kafkaTarget) partitionsOf(ctx context.Context, topic string) (int, error) {
	if n, ok := t.partitions[topic]; ok {
		return n, nil
	}
	if t.queue != nil && topic == stateTopic(t.queue.topic) {
		return 0, configError("the destination %q is the topic of the letters' states", topic)
	}
	if t.sender == nil {
		if err := t.connect(ctx); err != nil {
			return 0, err
		}
	}
	metadata, err := t.cluster.describe(ctx, topic)
	n := len(metadata.Partitions)
	switch {
	case err == nil:
		err = t.sender.CheckTopic(ctx, topic)
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		n, err = 0, nil
	}
	if isDenied(err) && t.warn != nil {
		t.warn(fmt.Errorf("you may not write to topic %q, so somebody else must run this replay", topic))
		n, err = cmp.Or(n, math.MaxInt32), nil // A topic that cannot be seen is taken to be as the letters say.
	}
	if err == nil {
		t.partitions[topic] = n
	}
	return n, err
}

func (t *kafkaTarget) send(ctx context.Context, batch []*outgoing) error {
	acked := make([]atomic.Bool, len(batch))
	elements := make([]alo.Alo[*outgoing], len(batch))
	for i, p := range batch {
		elements[i] = alo.New(p, func() { acked[i].Store(true) }, func(error) {})
	}
	err := kafka.Send(stream.FromAlos(elements...), t.sender, toRecord).
		Run(ctx, stream.WithLogger(slog.New(slog.DiscardHandler)), stream.WithGrace(time.Second))
	if step, ok := errors.AsType[*stream.StepError](err); ok {
		err = step.Err
	}
	for i, p := range batch {
		p.confirmed = acked[i].Load()
	}
	return err
}

func toRecord(p *outgoing) (*kafka.Record, error) {
	r := &kafka.Record{Topic: p.topic, Key: p.letter.Key, Value: p.letter.Value}
	for _, h := range p.headers() {
		r.Headers = append(r.Headers, kgo.RecordHeader(h))
	}
	if p.partition >= 0 {
		r = kafka.ToPartition(r, p.partition)
	}
	return r, nil
}
