package streamtest_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream/streamtest"
)

// letterOf returns the dead letter of a message whose step calls spoil and fails.
func letterOf[T any](t *testing.T, m streamtest.Message[T], spoil func(T)) alo.Message {
	src, dlq := streamtest.NewSource[T](), streamtest.NewEndpoint("dlq")
	src.AddMessages(m)
	failing := src.Stream().Consume(func(_ context.Context, v T) error { spoil(v); return errBad })
	require.NoError(t, failing.OnError(delegate.MoveTo(dlq)).Run(t.Context(), quiet))
	require.Len(t, dlq.Sent(), 1)
	return dlq.Sent()[0]
}

func TestRecordIsDeadLetteredAsItWasAdded(t *testing.T) {
	type message = streamtest.Message[*kafka.Record]
	record := &kafka.Record{Key: []byte("k"), Value: []byte("{"), Headers: []kgo.RecordHeader{{Key: "tenant", Value: []byte("acme")}}}
	letter := letterOf(t, message{Value: record}, func(r *kafka.Record) { r.Key[0], r.Value[0], r.Headers[0].Value[0] = 0, 0, 0 })
	assert.Equal(t, "k", string(letter.Key))
	assert.Equal(t, "{", string(letter.Value))
	assert.Equal(t, alo.Header{Key: "tenant", Value: []byte("acme")}, letter.Headers[0])

	keep := func(*kafka.Record) {}
	assert.Nil(t, letterOf(t, message{Value: &kafka.Record{}}, keep).Value, "a tombstone")
	assert.Equal(t, "<nil>", string(letterOf(t, message{}, keep).Value))
	letter = letterOf(t, message{Value: record, Key: []byte("given"), Payload: []byte("too")}, keep)
	assert.Equal(t, "given too", string(letter.Key)+" "+string(letter.Value))
}
