package fetch

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
)

func TestTrimCopiesOnlyTheRecordsOfPollsThatHavePartlyLeft(t *testing.T) {
	b := NewBuffer(1 << 20)
	open := func(partition int32) *Queue {
		return b.Open(cluster.PartitionID{Topic: "in", Partition: partition}, 0, func() int { return 0 })
	}
	arrival := func(q *Queue, offset int64) Arrival {
		return Arrival{q, []*kgo.Record{{Offset: offset, Value: make([]byte, 100<<10)}}}
	}
	quick, slow := open(0), open(1)
	shared, own := arrival(slow, 0), arrival(slow, 1)
	b.Add([]Arrival{arrival(quick, 0), shared})
	b.Add([]Arrival{own})
	_, ok := b.Take(quick, nil, func() {})
	require.True(t, ok)

	assert.Empty(t, b.Trim(false))
	assert.Equal(t, slow.bytes, b.queued)
	assert.NotSame(t, shared.Records[0], slow.fetches[0].records[0])
	assert.Equal(t, shared.Records, slow.fetches[0].records)
	assert.Same(t, own.Records[0], slow.fetches[1].records[0])
}
