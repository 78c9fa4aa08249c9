package fetch

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/record"
)

const (
	// InitialBytes is the size of the first fetches.
	InitialBytes        = 32 << 10
	minFetchBytes       = 1 << 10
	partitionFetchBytes = 1 << 20
	// minFetchBatches is how many batches a partition's fetch has room for at least. A broker fills the
	// room with a part of one more batch, which is wasted.
	minFetchBatches = 4
	// crowdedParts is how many times smaller a fetch is while the queues are crowded.
	crowdedParts = 8
)

// ErrFull is the error of a batch that was not decompressed, for lack of room. franz-go fetches it
// again.
var ErrFull = errors.New("the fetch has expanded to its limit")

// Sizer bounds what franz-go decodes ahead of the poll loop. Kafka's limits count compressed
// bytes, so it scales them by the expansion that it sees. In case the data changes suddenly,
// it also refuses to decompress far past the target; such batches are fetched again.
type Sizer struct {
	target       int64 // decoded bytes of one broker's fetch
	limit        int64 // decoded bytes between two polls
	decompressor kgo.Decompressor
	pool         *Pool

	wire, decoded, records, largestBatch atomic.Int64 // since the last poll
	headerBytes                          atomic.Int64 // what a record's headers cost besides their bytes, on average in the last poll

	client *kgo.Client // nil if the user has chosen the sizes
	size   int64
}

// NewSizer returns a sizer for a member that may use budget bytes, and fetches from that many
// brokers.
func NewSizer(budget, brokers int, decompressor kgo.Decompressor, pool *Pool) *Sizer {
	return &Sizer{
		target: int64(budget / 16 * 3 / max(brokers, 1)), limit: int64(budget / 16 * 5),
		decompressor: decompressor, pool: pool, size: InitialBytes,
	}
}

// Options returns the options that connect a client to the sizer. The first sizes are odd numbers,
// so that Attach can tell them from sizes that the user has chosen.
func (s *Sizer) Options() []kgo.Opt {
	return []kgo.Opt{
		kgo.FetchMaxBytes(InitialBytes + 1), kgo.FetchMaxPartitionBytes(InitialBytes + 1),
		kgo.WithHooks(s), kgo.WithDecompressor(s), kgo.WithPools(s.pool),
	}
}

// Attach lets the sizer change the client's fetch sizes, unless the user has chosen them.
func (s *Sizer) Attach(client *kgo.Client) {
	const first = int32(InitialBytes + 1)
	if client.OptValue(kgo.FetchMaxBytes) == first && client.OptValue(kgo.FetchMaxPartitionBytes) == first {
		s.client = client
	}
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (s *Sizer) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	if batch.NumRecords > 0 {
		wire := int64(batch.CompressedBytes + record.BatchHeaderBytes)
		s.wire.Add(wire)
		s.largestBatch.Store(max(s.largestBatch.Load(), wire)) // a lost update only makes one fetch smaller
		s.records.Add(int64(batch.NumRecords))
		s.decoded.Add(int64(batch.UncompressedBytes + batch.NumRecords*record.Overhead))
	}
}

// Decompress implements kgo.Decompressor.
func (s *Sizer) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if s.client != nil && s.decoded.Load()+s.records.Load()*s.headerBytes.Load() > s.limit {
		return nil, ErrFull
	}
	data, err := s.decompressor.Decompress(src, codec)
	s.pool.expansion.Store(256 * int64(len(data)) / int64(max(len(src), 1)))
	return data, err
}

// Polled sizes the coming fetches. They shrink at once and grow by steps. It must see the records before they are queued.
func (s *Sizer) Polled(fetches kgo.Fetches, demand Demand) {
	s.measureHeaders(fetches)
	wire, batch := s.wire.Swap(0), s.largestBatch.Swap(0)
	decoded := s.decoded.Swap(0) + s.records.Swap(0)*s.headerBytes.Load()
	if s.client == nil || wire == 0 || decoded == 0 {
		return
	}
	onWire := func(memory int64) int64 { return int64(float64(memory) * float64(wire) / float64(decoded)) }
	// batches returns the size on the wire for some memory, in whole batches.
	batches := func(memory int64) int64 { return max(onWire(memory)/batch, minFetchBatches) * batch }
	if s.size = max(min(onWire(s.target), 8*s.size, 32<<20), minFetchBytes); demand.crowded && batch > 0 {
		s.size = min(s.size, batches(s.target/crowdedParts))
	}
	partition := min(s.size, partitionFetchBytes)
	if demand.share > 0 && batch > 0 {
		if partition = min(partition, batches(int64(demand.share))); partition > batch {
			partition -= partition % batch
		}
	}
	s.client.UpdateFetchMaxBytes(int32(s.size), int32(partition))
}

// measureHeaders looks at the records, since franz-go's hook does not say how many headers a batch has.
func (s *Sizer) measureHeaders(fetches kgo.Fetches) {
	var records, headers int
	fetches.EachPartition(func(f kgo.FetchTopicPartition) {
		records += len(f.Records)
		for _, r := range f.Records {
			headers += len(r.Headers)
		}
	})
	if records > 0 {
		s.headerBytes.Store(int64(headers * record.HeaderOverhead / records))
	}
}
