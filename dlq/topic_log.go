package dlq

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	stateTopicSuffix = ".aloe-state"
	// changePrefix begins the key of a change. The rest is random, so compaction keeps every change.
	changePrefix = "change/"
)

// stateTopic returns the name of the topic that has the states of a dead-letter topic.
func stateTopic(topic string) string {
	if len(topic+stateTopicSuffix) > maxTopicBytes {
		sum := sha256.Sum256([]byte(topic))
		topic = fmt.Sprintf("%s-%x", topic[:200], sum[:8])
	}
	return topic + stateTopicSuffix
}

// topicLog keeps the changes, and the tickets of its lock, in partition 0 of a compacted topic.
type topicLog struct {
	fetcher
	letters *topicStore
	apply   func([]byte) error
	// exists is set once the topic has been seen, and prepared once it is known to be fit for writing.
	exists, prepared bool
	next             int64
	tickets          tickets
}

func (t *topicStore) openLog(apply func([]byte) error) stateLog {
	log := &topicStore{cluster: t.cluster, topic: stateTopic(t.topic)}
	return &topicLog{fetcher: fetcher{topicStore: log, bytes: minFetchBytes}, letters: t, apply: apply}
}

func (l *topicLog) read(ctx context.Context) error {
	if !l.exists {
		if _, err := l.describe(ctx, l.topic); errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the letters' states: %w", err)
		}
		l.exists = true
	}
	ends, err := l.offsets(ctx, l.admin.ListCommittedOffsets)
	if err != nil {
		return err
	}
	for end := ends[0].Offset; l.next < end; {
		records, next, err := l.fetchBefore(ctx, 0, l.next, end)
		if err != nil {
			return err
		}
		for _, r := range records {
			if err := l.take(r); err != nil {
				return fmt.Errorf("the record at offset %d of topic %q: %w", r.Offset, l.topic, err)
			}
		}
		l.next = next
	}
	return nil
}

func (l *topicLog) take(r *kgo.Record) error {
	switch key := string(r.Key); {
	case strings.HasPrefix(key, ticketPrefix):
		l.tickets.observe(key, r.Value != nil)
	case r.Value != nil:
		return l.apply(r.Value)
	}
	return nil
}

func (l *topicLog) append(ctx context.Context, changes [][]byte) error {
	keys := make([]string, len(changes))
	for i := range keys {
		keys[i] = changePrefix + rand.Text()
	}
	return l.produce(ctx, keys, changes)
}

// produce writes a record for each key. A retry may write one twice, which changes nothing.
func (l *topicLog) produce(ctx context.Context, keys []string, values [][]byte) error {
	err := persist(ctx, func(ctx context.Context) error {
		records := make([]*kgo.Record, len(keys))
		for i, key := range keys {
			records[i] = &kgo.Record{Topic: l.topic, Key: []byte(key), Value: values[i]}
		}
		return l.client.ProduceSync(ctx, records...).FirstErr()
	})
	if err != nil {
		return fmt.Errorf("store the letters' states in topic %q: %w", l.topic, err)
	}
	return nil
}

// prepare creates the topic if it is missing, and refuses one in which states would expire.
func (l *topicLog) prepare(ctx context.Context) (err error) {
	switch {
	case l.prepared:
	case l.exists:
		err = l.checkCompacted(ctx)
	default:
		err = l.create(ctx)
	}
	l.prepared = err == nil
	return err
}

// create makes the topic with as many replicas as the letters have.
func (l *topicLog) create(ctx context.Context) error {
	letters, err := l.describe(ctx, l.letters.topic)
	if err != nil {
		return err
	}
	replicas := int16(-1) // the cluster's default
	for _, p := range letters.Partitions {
		replicas = max(replicas, int16(len(p.Replicas)))
	}
	// Compaction keeps only a ticket's last record, and so must leave those of running commands alone.
	configs := map[string]*string{"cleanup.policy": new("compact"), "min.compaction.lag.ms": new("3600000")}
	err = persist(ctx, func(ctx context.Context) error {
		_, err := l.admin.CreateTopic(ctx, 1, replicas, configs, l.topic)
		return err
	})
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("create the topic %q for the letters' states: %w; have it created with one partition and cleanup.policy=compact", l.topic, err)
	}
	l.exists = true
	return nil
}

// checkCompacted passes if the topic's settings may not be read.
func (l *topicLog) checkCompacted(ctx context.Context) error {
	described, _ := l.admin.DescribeTopicConfigs(ctx, l.topic)
	topic, _ := described.On(l.topic, func(*kadm.ResourceConfig) error { return nil })
	for _, c := range topic.Configs {
		if c.Key == "cleanup.policy" && c.MaybeValue() != "compact" {
			return configError("the topic %q has cleanup.policy=%s, so the letters' states would expire; set it to compact", l.topic, c.MaybeValue())
		}
	}
	return nil
}
