package streamsql

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/ctxkey"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func ids[T any](ctx context.Context, s stream.Stream[T]) ([]string, error) {
	return stream.Map(s, func(ctx context.Context, _ T) (string, error) { return idOf(ctx) }).Collect(ctx)
}

func twice(_ context.Context, n int) ([]int, error) { return []int{n, n}, nil }

func order() alo.Message {
	return alo.Message{
		Position: alo.Position{System: "kafka", Topic: "orders", Partition: 3, Offset: 41}, Group: "billing",
		Timestamp: time.UnixMilli(1777896121123), Key: []byte("k"), Value: []byte("tea"),
	}
}

// These IDs are stored, so every later version must make the same ones.
func TestTheTextOfIDs(t *testing.T) {
	assert.Equal(t, "orders/3:41#9143d37841838a3640875265029353e7", positionID(order()))

	given := Identify(stream.FlatMap(streamtest.NewSource(7).Stream(), twice), func(n int) string { return "pay " + strconv.Itoa(n) + ",é\x00" })
	got, err := ids(t.Context(), stream.FlatMap(given, twice))
	require.NoError(t, err)
	const id = "=pay+7%2C%C3%A9%00"
	assert.Equal(t, []string{id + ",0", id + ",1", id + ",0", id + ",1"}, got)

	got, err = ids(t.Context(), Identify(streamtest.NewSource(7).Stream(), func(int) string { return strings.Repeat("x", 9000) }))
	require.NoError(t, err)
	assert.Equal(t, []string{"=#565e112687af1700bc486f6916f06409"}, got)
}

func TestOtherMessagesAtOnePositionHaveOtherIDs(t *testing.T) {
	for name, change := range map[string]func(*alo.Message){
		"group":    func(m *alo.Message) { m.Group = "audit" },
		"time":     func(m *alo.Message) { m.Timestamp = m.Timestamp.Add(time.Millisecond) },
		"key":      func(m *alo.Message) { m.Key = nil },
		"value":    func(m *alo.Message) { m.Value = []byte("tee") },
		"boundary": func(m *alo.Message) { m.Key, m.Value = []byte("kt"), []byte("ea") },
	} {
		other := order()
		change(&other)
		assert.NotEqual(t, positionID(order()), positionID(other), name)
	}
}

func TestElementsWithoutAnIDAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := func() stream.Stream[int] { return streamtest.NewSource(1, 1).Stream() }
		_, err := ids(t.Context(), stream.Batch(source(), 2, time.Second))
		assert.ErrorIs(t, err, stream.ErrConfig)
		_, err = ids(t.Context(), stream.Batch(Identify(source(), strconv.Itoa), 2, time.Second))
		assert.ErrorContains(t, err, "made of several messages")

		survivors := stream.Deduplicate(source(), stream.Deduplication[int, string]{Key: strconv.Itoa, Window: time.Second})
		got, err := ids(t.Context(), Identify(survivors, strconv.Itoa))
		assert.NoError(t, err)
		assert.Equal(t, []string{"=1"}, got)

		_, err = ids(t.Context(), Identify(source(), func(int) string { return "" }))
		assert.ErrorIs(t, err, delegate.ErrBadData)

		_, err = ids(t.Context(), stream.FromAlos(alo.New(1, nil, nil)))
		assert.ErrorContains(t, err, "put Identify before this step")
		assert.Empty(t, positionID(alo.Message{Position: alo.Position{System: "mqtt", Topic: "a/b", Partition: -1, Offset: -1}}))
	})
}

func TestAStreamInsideAStepDoesNotInheritItsID(t *testing.T) {
	inner, err := stream.FlatMap(Identify(streamtest.NewSource(1).Stream(), strconv.Itoa), func(ctx context.Context, _ int) ([]string, error) {
		return ids(ctx, streamtest.NewSource(2, 3).Stream())
	}).Collect(t.Context())
	require.NoError(t, err)
	assert.Regexp(t, `^source/0:0#\w+ source/0:1#\w+$`, strings.Join(inner, " "))
}

func TestChildrenKeepTheirIDsInAnotherStream(t *testing.T) {
	children := make(chan alo.Alo[int])
	go func() {
		defer close(children)
		assert.NoError(t, stream.FlatMap(streamtest.NewSource(7).Stream(), twice).Subscribe(t.Context(), func(a alo.Alo[int]) { children <- a }))
	}()
	got, err := ids(t.Context(), stream.FromAloChannel(children))
	require.NoError(t, err)
	assert.Regexp(t, `^source/0:0#\w+,0 source/0:0#\w+,1$`, strings.Join(got, " "))
}

func TestOnlyAllTheChunksOfAMessageAreOneMessage(t *testing.T) {
	for indexes, whole := range map[string]bool{"0 1 2": true, "0 1": false, "1 2": false, "0 1 2 0": false} {
		var chunks []alo.Alo[int]
		for index := range strings.FieldsSeq(indexes) {
			m := order()
			m.Headers = []alo.Header{{Key: "x-chunk-index", Value: []byte(index)}, {Key: "x-chunk-count", Value: []byte("3")}}
			chunks = append(chunks, alo.Of[int](0, sourced{context.WithValue(t.Context(), ctxkey.Source{}, m)}))
		}
		_, err := ids(t.Context(), stream.Batch(stream.FromAlos(chunks...), 4, time.Hour))
		assert.Equal(t, whole, err == nil, "%s: %v", indexes, err)
	}
}

// sourced is the handle of an element that only has a context.
type sourced struct{ ctx context.Context }

func (s sourced) Context() context.Context { return s.ctx }
func (sourced) Settle(alo.Outcome, error)  {}

func TestATimestampThatNoHeaderCanCarryIsLeftOut(t *testing.T) {
	m := order()
	m.Timestamp = time.UnixMilli(m.Timestamp.UnixMicro())
	moved := delegate.Letter(delegate.Failure{Err: errEmptyID, Source: &m}, "retry", 0)
	moved.Position, moved.Group = alo.Position{System: "kafka", Topic: "retry"}, m.Group
	assert.Equal(t, positionID(m), positionID(moved))
}
