package changelog

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/lane"
)

const (
	format = 1
	// The keys that begin with ownPrefix are not an operator's.
	ownPrefix, descriptionPrefix, positionKey = "!", "!store:", "!position"

	// segmentBytes is far below Kafka's default, since the newest segment is never compacted, and each load reads it.
	segmentBytes = 64 << 20
	// defaultBatchBytes is Kafka's default, for a topic whose settings may not be read.
	defaultBatchBytes = 1 << 20
	// batchOverhead is more than a batch takes besides the key and the value of its one record.
	batchOverhead = 1 << 10
	// creationWait is how long a new topic may take to become known to every broker.
	creationWait = 5 * time.Second
)

// description is the first record of partition 0. Its key has a random ending, so that compaction never
// replaces it with that of a member which has started at the same time.
type description struct {
	Format     int    `json:"format"`
	Input      string `json:"input"`
	Partitions int    `json:"partitions"`
	Layout     string `json:"layout"`
}

// Topic is the changelog of one store. Each of its partitions has the state of the input's with the same number.
type Topic struct {
	Name string
	// BatchBytes is the most that the topic takes in one batch.
	BatchBytes int32

	store  string
	wanted description
	id     [16]byte
	first  string // the key of its description
}

// MaxBytes is the most that a key and its value may take together.
func (t *Topic) MaxBytes() int { return int(t.BatchBytes) - batchOverhead }

func (t *Topic) errorf(format string, args ...any) error {
	return fault.ConfigError("topic %q, the changelog of store %q, %s", t.Name, t.store, fmt.Sprintf(format, args...))
}

const startAfresh = "to start afresh, give the store another name"

// Prepare creates the changelog of a store, or checks the one that is there. input is the topic that the
// stream reads. known is what an earlier call in this Run has returned, if any: that topic must still be there.
func (r *Reader) Prepare(ctx context.Context, group string, store lane.Store, input kmsg.MetadataResponseTopic, known *Topic) (_ *Topic, created bool, err error) {
	t := &Topic{
		Name: group + "." + store.Name + ".changelog", store: store.Name,
		wanted: description{format, cluster.Text(input.Topic), len(input.Partitions), store.Layout},
	}
	if err := cluster.CheckTopicName(t.Name); err != nil {
		return nil, false, fmt.Errorf("the changelog of store %q is named after its group: %w", store.Name, err)
	}
	var refusal error
	if known == nil {
		refusal = r.create(ctx, t, input)
		created = refusal == nil
	}
	patience := cluster.TopicWait
	if created || errors.Is(refusal, kerr.TopicAlreadyExists) {
		patience = creationWait
	}
	metadata, err := cluster.Describe(ctx, r.client, []string{t.Name}, patience)
	switch missing := errors.Is(err, fault.ErrMissingTopic); {
	case missing && known != nil:
		return nil, false, t.deleted()
	case missing && fault.Has[*kerr.Error](refusal) && !kerr.IsRetriable(refusal) && patience != creationWait:
		return nil, false, t.errorf("could not be created (%v); create it with %d partitions and cleanup.policy=compact", refusal, t.wanted.Partitions)
	case missing:
		return nil, false, fmt.Errorf("kafka: topic %q has not been created yet: %w", t.Name, cmp.Or[error](refusal, kerr.LeaderNotAvailable))
	case err != nil:
		return nil, false, err
	}
	if err := cmp.Or(r.checkSettings(ctx, t, metadata.Topics[0]), ctx.Err()); err != nil {
		return nil, false, err
	}
	err = wait.Persist(ctx, kerr.IsRetriable, func() error { return r.checkDescription(ctx, t, cluster.PartitionsOf(metadata), known == nil) })
	if err == nil && known != nil && known.first != t.first {
		err = t.deleted()
	}
	return t, created, err
}

func (t *Topic) deleted() error {
	return t.errorf("has been deleted while the stream was running; the next Run starts with an empty store")
}

// create gives the topic as many replicas as the input has.
func (r *Reader) create(ctx context.Context, t *Topic, input kmsg.MetadataResponseTopic) error {
	replicas := math.MaxInt16
	for _, p := range input.Partitions {
		replicas = min(replicas, len(p.Replicas)) // a partition that is being moved has more
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: t.Name, NumPartitions: int32(t.wanted.Partitions), ReplicationFactor: int16(max(replicas, 1)),
		Configs: []kmsg.CreateTopicsRequestTopicConfig{
			{Name: cluster.CleanupPolicyKey, Value: new("compact")}, {Name: "segment.bytes", Value: new(strconv.Itoa(segmentBytes))},
		},
	}}
	response, err := request.RequestWith(ctx, r.client)
	if err != nil || len(response.Topics) == 0 {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

func (r *Reader) checkSettings(ctx context.Context, t *Topic, found kmsg.MetadataResponseTopic) error {
	if err := cmp.Or(cluster.CheckRight(found, kmsg.ACLOperationRead), cluster.CheckRight(found, kmsg.ACLOperationWrite)); err != nil {
		return err
	}
	if t.id = found.TopicID; len(found.Partitions) != t.wanted.Partitions {
		return t.errorf("has %d partitions, and topic %q has %d, so keys would not find their state; %s",
			len(found.Partitions), t.wanted.Input, t.wanted.Partitions, startAfresh)
	}
	configs, err := cluster.ReadTopicConfig(ctx, r.client, t.Name)
	if policy, known := configs[cluster.CleanupPolicyKey]; known && policy != "compact" {
		return t.errorf("has cleanup.policy=%s, which would delete state; set it to compact", policy)
	}
	limit, _ := strconv.ParseInt(configs[cluster.MaxMessageBytesKey], 10, 32)
	t.BatchBytes = min(cmp.Or(int32(limit), defaultBatchBytes), r.options.MaxBatchBytes(t.Name), r.client.OptValue(kgo.BrokerMaxWriteBytes).(int32))
	return err
}

// checkDescription compares the topic's description with the stream's. mayWrite lets it describe an empty topic.
func (r *Reader) checkDescription(ctx context.Context, t *Topic, partitions []cluster.PartitionID, mayWrite bool) error {
	ends, err := r.options.ListOffsets(ctx, r.client, partitions, cluster.AtEnd)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(partitions, func(id cluster.PartitionID) bool { return ends[id] > 0 }) {
		if !mayWrite {
			return t.deleted()
		}
		value, _ := json.Marshal(t.wanted) // it has only strings and integers
		if err := r.client.ProduceSync(ctx, &kgo.Record{Topic: t.Name, Key: []byte(descriptionPrefix + rand.Text()), Value: value}).FirstErr(); err != nil {
			return fault.AboutTopic(t.Name, fault.Explain(fmt.Sprintf("write to topic %q", t.Name), err))
		}
	}
	first, err := r.first(ctx, t)
	if err != nil {
		return err
	}
	var found description
	if first == nil || !bytes.HasPrefix(first.Key, []byte(descriptionPrefix)) || json.Unmarshal(first.Value, &found) != nil {
		return t.errorf("has records of something else, or has lost its first ones; %s", startAfresh)
	}
	switch t.first = string(first.Key); {
	case found.Format != format:
		return t.errorf("has format %d, and this release reads %d", found.Format, format)
	case found.Input != t.wanted.Input:
		return t.errorf("has the state of topic %q, and the stream reads %q; %s", found.Input, t.wanted.Input, startAfresh)
	case found.Partitions != t.wanted.Partitions:
		return t.errorf("has state from when topic %q had %d partitions, and it now has %d, so keys would not find their state; %s",
			found.Input, found.Partitions, t.wanted.Partitions, startAfresh)
	case found.Layout != t.wanted.Layout:
		return t.errorf("holds %.200s, and cannot be used for %s; %s", found.Layout, t.wanted.Layout, startAfresh)
	}
	return nil
}

// Position returns the key and the value of the record which says that a partition's state has
// all input before the offset.
func Position(offset int64) (key, value []byte) {
	return []byte(positionKey), strconv.AppendInt(nil, offset, 10)
}
