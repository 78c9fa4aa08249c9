package dlq

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Fetches are sized to take about chunkBytes once decoded, however well they compress.
const (
	chunkBytes    = 4 << 20
	minFetchBytes = 64 << 10
	recordBytes   = 512 // a decoded record and its list of headers, without their bytes
)

// topicStore keeps letters in a Kafka topic, and their states in another.
type topicStore struct {
	*cluster
	topic string
}

func (t *topicStore) identify(ctx context.Context) (name, id string, _ error) {
	metadata, err := t.describe(ctx, t.topic)
	if metadata.TopicID != [16]byte{} {
		id = base64.RawURLEncoding.EncodeToString(metadata.TopicID[:]) // as Kafka's own tools print it
	}
	return t.topic, id, err
}

func (t *topicStore) spans(ctx context.Context, m *matcher, since time.Time) ([]span, error) {
	ends, err := t.offsets(ctx, t.admin.ListCommittedOffsets)
	if err != nil {
		return nil, err
	}
	first := t.admin.ListStartOffsets
	var earlier int64
	if since.UnixMilli() > 0 {
		earlier = lookBack
		first = func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
			return t.admin.ListOffsetsAfterMilli(ctx, since.UnixMilli(), topics...)
		}
	}
	starts, err := t.offsets(ctx, first)
	if err != nil {
		return nil, err
	}
	for _, p := range m.Partitions {
		if _, ok := ends[p]; !ok {
			return nil, configError("topic %q has no partition %d; its last is %d", t.topic, p, len(ends)-1)
		}
	}
	var spans []span
	for p, last := range ends {
		if m.hasPartition(p) {
			end := min(last.Offset, m.endOffset())
			spans = append(spans, span{p, min(max(min(starts[p].Offset, end)-earlier, m.FromOffset), end), end})
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.partition, b.partition) })
	return spans, nil
}

func (t *topicStore) offsets(ctx context.Context, list func(context.Context, ...string) (kadm.ListedOffsets, error)) (map[int32]kadm.ListedOffset, error) {
	var listed kadm.ListedOffsets
	err := persist(ctx, func(ctx context.Context) (err error) {
		listed, err = list(ctx, t.topic)
		return cmp.Or(err, listed.Error())
	})
	if err != nil {
		return nil, fmt.Errorf("list the offsets of topic %q: %w", t.topic, err)
	}
	return listed[t.topic], nil
}

// scan calls visit with each chunk of the spans in turn, while it fetches the next.
//
// It sends its own fetch requests. A consumer is not told of offsets that hold no record for
// it, so it would wait for ever where aborted records or a transaction's marker end a span.
func (t *topicStore) scan(ctx context.Context, spans []span, visit func(chunk) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	chunks := make(chan chunk)
	var readErr, visitErr error
	go func() {
		defer close(chunks)
		readErr = (&fetcher{topicStore: t, bytes: minFetchBytes}).run(ctx, spans, chunks)
	}()
	for c := range chunks {
		if visitErr == nil {
			if visitErr = visit(c); visitErr != nil {
				cancel()
			}
		}
	}
	return cmp.Or(visitErr, readErr)
}

type fetcher struct {
	*topicStore
	metadata kmsg.MetadataResponseTopic // without partitions if it must be asked for again
	bytes    int
}

func (f *fetcher) run(ctx context.Context, spans []span, chunks chan<- chunk) error {
	for i, s := range spans {
		for offset := s.start; offset < s.end; {
			records, next, err := f.fetchBefore(ctx, s.partition, offset, s.end)
			if err != nil {
				return err
			}
			c := chunk{span: i, letters: parseAll(records), next: next}
			select {
			case chunks <- c:
				offset = c.next
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

// fetchBefore is fetch that outlasts passing failures, and returns nothing from the offset end on.
func (f *fetcher) fetchBefore(ctx context.Context, partition int32, offset, end int64) (records []*kgo.Record, next int64, _ error) {
	err := persist(ctx, func(ctx context.Context) (err error) {
		if records, next, err = f.fetch(ctx, partition, offset); err != nil {
			f.metadata.Partitions = nil
		}
		return err
	})
	if err != nil {
		return nil, 0, fmt.Errorf("read topic %q partition %d offset %d: %w", f.topic, partition, offset, err)
	}
	return slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Offset >= end }), min(next, end), nil
}

func parseAll(records []*kgo.Record) iter.Seq[Letter] {
	return func(yield func(Letter) bool) {
		var p parser
		for _, r := range records {
			if !yield(p.parse(r)) {
				return
			}
		}
	}
}

var (
	errNoData    = errors.New("the broker returns nothing")
	decompressor = kgo.DefaultDecompressor()
)

// fetch returns the records from offset on, and a later offset to go on from.
func (f *fetcher) fetch(ctx context.Context, partition int32, offset int64) (_ []*kgo.Record, next int64, err error) {
	if f.metadata.Partitions == nil {
		if f.metadata, err = f.describe(ctx, f.topic); err != nil {
			return nil, 0, err
		}
	}
	i := slices.IndexFunc(f.metadata.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition == partition })
	if i < 0 || f.metadata.Partitions[i].Leader < 0 {
		return nil, 0, kerr.LeaderNotAvailable
	}
	from := kmsg.NewFetchRequestTopicPartition()
	from.Partition, from.FetchOffset, from.PartitionMaxBytes = partition, offset, int32(f.bytes)
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = 1 // read committed
	request.Topics = []kmsg.FetchRequestTopic{{Topic: f.topic, TopicID: f.metadata.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{from}}}
	response, err := request.RequestWith(ctx, f.client.Broker(int(f.metadata.Partitions[i].Leader)))
	if err != nil {
		return nil, 0, err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return nil, 0, cmp.Or(kerr.ErrorForCode(response.ErrorCode), errNoData)
	}
	raw := &response.Topics[0].Partitions[0]
	options := kgo.ProcessFetchPartitionOpts{Topic: f.topic, Partition: partition, Offset: offset, IsolationLevel: kgo.ReadCommitted()}
	decoded := 0
	fetched, next := kgo.ProcessFetchPartition(options, raw, decompressor, func(m kgo.FetchBatchMetrics) {
		decoded += m.UncompressedBytes + m.NumRecords*recordBytes
	})
	switch {
	case errors.Is(fetched.Err, kerr.OffsetOutOfRange):
		// Retention may have deleted the records since the scan began.
		if starts, err := f.offsets(ctx, f.admin.ListStartOffsets); err != nil || starts[partition].Offset > offset {
			return nil, starts[partition].Offset, err
		}
		return nil, 0, fetched.Err
	case fetched.Err != nil || next <= offset:
		return nil, 0, cmp.Or(fetched.Err, errNoData)
	}
	fits := int64(len(raw.RecordBatches)) * chunkBytes / int64(max(decoded, 1))
	f.bytes = int(max(min(fits, 2*int64(f.bytes), chunkBytes), minFetchBytes))
	return fetched.Records, next, nil
}
