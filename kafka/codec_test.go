package kafka_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestEncodeAddsHeaders(t *testing.T) {
	named := func(key string) func(string) []kafka.Header {
		return func(v string) []kafka.Header { return []kafka.Header{{Key: key, Value: []byte(v)}} }
	}
	r, err := kafka.Encode("out", codec.ToJSON[string], nil, named("a"), named("b"))("tea")
	require.NoError(t, err)
	assert.Equal(t, []kafka.Header{{Key: "a", Value: []byte("tea")}, {Key: "b", Value: []byte("tea")}}, r.Headers)
	assert.Nil(t, kafka.Encode("out", codec.ToJSON[string], nil, named("a"), nil))
}

func TestKeyOrdersByTheRecordsOwnKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewSource(
			&kafka.Record{Key: []byte("a"), Value: []byte("3")},
			&kafka.Record{Key: []byte("a"), Value: []byte("1")},
			&kafka.Record{Key: []byte("b"), Value: []byte("2")},
		)
		byKey := stream.ConcurrentByKey(kafka.Decode(source.Stream(), codec.JSON[time.Duration]()), 3, kafka.Key)
		got, err := stream.Map(byKey, func(_ context.Context, d kafka.Decoded[time.Duration]) (int, error) {
			time.Sleep(d.Value)
			return int(d.Value), nil
		}).Collect(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []int{2, 3, 1}, got)
	})
}

func TestStepsThatCannotSeeATimeoutRefuseIt(t *testing.T) {
	records, timeout := streamtest.NewSource[*kafka.Record]().Stream(), stream.Timeout(time.Second)
	assert.ErrorContains(t, kafka.Decode(records, codec.JSON[int](), timeout).Run(t.Context()), "step Decode(int): Timeout needs")
	assert.ErrorContains(t, kafka.JoinChunks(records, kafka.ChunkLimits{}, timeout).Run(t.Context()), "step JoinChunks: Timeout needs")
}
