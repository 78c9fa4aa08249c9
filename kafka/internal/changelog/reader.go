package changelog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

const (
	// A reader has at most so many fetches in memory, of so many bytes or one batch.
	fetchesAtOnce, fetchBytes = 4, 1 << 20
	readCommitted             = 1
)

// Reader has the client with which a subscription reads its changelogs. It is safe for concurrent use.
//
// It makes the fetches itself. A consumer does not tell its position, and so would wait for ever where
// compaction or an abort has left nothing before the end.
type Reader struct {
	options      cluster.Options // which list the end of the log, and not of its finished transactions
	client       *kgo.Client
	decompressor kgo.Decompressor
	turns        chan struct{}
}

// NewReader returns a reader that has not connected yet. The caller must close it.
func NewReader(options *cluster.Options) (*Reader, error) {
	client, err := cluster.NewClient(options.Common, []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner())})
	if err != nil {
		return nil, err
	}
	r := &Reader{options: *options, client: client, decompressor: kgo.DefaultDecompressor(), turns: make(chan struct{}, fetchesAtOnce)}
	r.options.Isolation = 0
	return r, nil
}

// Close disconnects.
func (r *Reader) Close() { r.client.Close() }

// Load is the reading of one partition of a changelog.
type Load struct {
	Topic     *Topic
	Partition int32
	Apply     func(key, value []byte) error
	// Problem is told what keeps the load from going on, and with nil that it does again.
	Problem func(error)

	// Done of Total offsets have been read. They are for any goroutine.
	Done, Total atomic.Int64

	// Covered is the offset before which the loaded state has all input.
	Covered int64

	leader           *kgo.Broker
	start, next, end int64
	known            bool  // start and end are
	refusal          error // of Apply
}

// Run reads all that has been written to the partition, and waits for the outcome of any open transaction
// in it: the group's commit can be known before its state is. Run outlasts outages, until ctx ends.
func (r *Reader) Run(ctx context.Context, l *Load) error {
	t := l.Topic
	if int(l.Partition) >= t.wanted.Partitions {
		return t.errorf("has %d partitions, and topic %q has been given more, so keys would not find their state; %s", t.wanted.Partitions, t.wanted.Input, startAfresh)
	}
	defer l.Problem(nil)
	for backoff := (broker.Backoff{First: wait.RetryPause / 10, Longest: time.Second}); !l.known || l.next < l.end; {
		before, knew := l.next, l.known
		err := r.advance(ctx, l)
		if l.refusal != nil || ctx.Err() != nil {
			return cmp.Or(l.refusal, ctx.Err())
		}
		if err != nil {
			l.leader, err = nil, fault.AboutTopic(t.Name, fault.Explain(fmt.Sprintf("load partition %d of store %q", l.Partition, t.store), err))
		}
		if l.Problem(err); l.next > before || l.known != knew {
			backoff.Waits = 0
		} else if !broker.Sleep(ctx.Done(), backoff.Next()) {
			return ctx.Err()
		}
	}
	return nil
}

// MovedBack returns the error for a group whose commit is before what the state has.
func (l *Load) MovedBack(commit int64) error {
	return l.Topic.errorf("has counted partition %d up to offset %d, and the group is at %d, so records would be counted twice; "+
		"move the group to %[2]d, or, %[4]s", l.Partition, l.Covered, commit, startAfresh)
}

// advance makes one fetch.
func (r *Reader) advance(ctx context.Context, l *Load) (err error) {
	select {
	case r.turns <- struct{}{}:
		defer func() { <-r.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	if err := r.locate(ctx, l); err != nil || l.next >= l.end {
		return err
	}
	records, err := r.fetch(ctx, l, readCommitted)
	for _, record := range records {
		switch {
		case !bytes.HasPrefix(record.Key, []byte(ownPrefix)):
			if l.refusal = l.Apply(record.Key, record.Value); l.refusal != nil {
				return nil
			}
		case string(record.Key) == positionKey:
			l.Covered, _ = strconv.ParseInt(string(record.Value), 10, 64)
		}
	}
	l.Done.Store(min(l.next, l.end) - l.start)
	return err
}

// locate finds the partition's leader and its ends, unless they are known.
func (r *Reader) locate(ctx context.Context, l *Load) error {
	if l.leader == nil {
		metadata, err := cluster.Describe(ctx, r.client, []string{l.Topic.Name}, creationWait)
		if errors.Is(err, fault.ErrMissingTopic) || err == nil && metadata.Topics[0].TopicID != l.Topic.id {
			l.refusal = l.Topic.deleted()
		}
		if err = cmp.Or(l.refusal, err); err != nil {
			return err
		}
		partitions := metadata.Topics[0].Partitions
		i := slices.IndexFunc(partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition == l.Partition })
		if i < 0 || partitions[i].Leader < 0 {
			return kerr.LeaderNotAvailable
		}
		l.leader = r.client.Broker(int(partitions[i].Leader))
	}
	if l.known {
		return nil
	}
	id := cluster.PartitionID{Topic: l.Topic.Name, Partition: l.Partition}
	starts, err := r.options.ListOffsets(ctx, r.client, []cluster.PartitionID{id}, cluster.AtStart)
	if err != nil {
		return err
	}
	ends, err := r.options.ListOffsets(ctx, r.client, []cluster.PartitionID{id}, cluster.AtEnd)
	if err == nil {
		l.start, l.next, l.end, l.known = starts[id], starts[id], ends[id], true
		l.Total.Store(l.end - l.start)
	}
	return err
}

// fetch returns the next records, and moves past them.
func (r *Reader) fetch(ctx context.Context, l *Load, isolation int8) ([]*kgo.Record, error) {
	from := kmsg.NewFetchRequestTopicPartition()
	from.Partition, from.FetchOffset, from.PartitionMaxBytes = l.Partition, l.next, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = isolation
	request.Topics = []kmsg.FetchRequestTopic{{Topic: l.Topic.Name, TopicID: l.Topic.id, Partitions: []kmsg.FetchRequestTopicPartition{from}}}
	response, err := request.RequestWith(ctx, l.leader)
	if err != nil {
		return nil, err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return nil, kerr.ErrorForCode(response.ErrorCode)
	}
	opts := kgo.ProcessFetchPartitionOpts{Topic: l.Topic.Name, Partition: l.Partition, Offset: l.next}
	if isolation == readCommitted {
		opts.IsolationLevel = kgo.ReadCommitted()
	}
	fetched, next := kgo.ProcessFetchPartition(opts, &response.Topics[0].Partitions[0], r.decompressor, nil)
	if l.next = max(l.next, next); errors.Is(fetched.Err, kerr.OffsetOutOfRange) {
		l.refusal = l.Topic.errorf("has lost records of partition %d while it was being read", l.Partition)
	}
	return fetched.Records, fetched.Err
}

// first returns the first record of partition 0, or nil if it has none.
func (r *Reader) first(ctx context.Context, t *Topic) (*kgo.Record, error) {
	l := &Load{Topic: t}
	err := r.locate(ctx, l)
	for err == nil && l.next < l.end {
		before := l.next
		var records []*kgo.Record
		if records, err = r.fetch(ctx, l, 0); len(records) > 0 {
			return records[0], nil
		}
		if err == nil && l.next == before {
			err = kerr.OffsetNotAvailable
		}
	}
	return nil, err
}
