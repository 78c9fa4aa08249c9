package state_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/state"
	"github.com/aloestream/aloe/stream/streamtest"
)

// replayOf returns what a replay sends for the letter of the message at an offset.
func replayOf[T any](offset int, value T) streamtest.Message[T] {
	return streamtest.Message[T]{Value: value, Headers: []alo.Header{
		{Key: delegate.HeaderReplayedFrom, Value: fmt.Appendf(nil, "%s/0:%d", streamtest.Topic, offset)},
		{Key: delegate.HeaderReplayedTo, Value: []byte(streamtest.Topic)},
	}}
}

// failingOnce returns a check that fails the first time that it sees each of the values.
func failingOnce(values ...string) func(string) error {
	failures := map[string]error{}
	for _, value := range values {
		failures[value] = errBoom
	}
	return func(value string) error {
		defer delete(failures, value)
		return failures[value]
	}
}

// deadLettering runs the stream to its end.
func deadLettering[T any](t *testing.T, s stream.Stream[T]) []T {
	t.Helper()
	got, err := s.OnError(delegate.MoveTo(streamtest.NewEndpoint("dead"))).Collect(t.Context(), quiet)
	require.NoError(t, err)
	return got
}

func TestAReplayIsFoldedOnlyIfItsRecordWasNot(t *testing.T) {
	for _, restart := range []bool{false, true} {
		source, inFold := streamtest.NewSource("before", "within", "after", "after"), failingOnce("within")
		counted := state.Aggregate(source.Stream().Check(failingOnce("before")), "counts", itself,
			func(_ context.Context, n int, word string) (int, error) { return n + 1, inFold(word) })
		s := stream.Map(counted, func(_ context.Context, k state.Keyed[int]) (string, error) {
			return fmt.Sprint(k.Key, "=", k.Value), nil
		}).
			Check(failingOnce("after=1"))
		var got []string
		if restart {
			got = deadLettering(t, s)
		}
		source.AddMessages(replayOf(0, "before"), replayOf(1, "within"), replayOf(2, "after"), replayOf(2, "corrected"))
		source.Add("after")
		assert.Equal(t, []string{"after=2", "before=1", "within=1", "after=2", "corrected=1", "after=3"}, append(got, deadLettering(t, s)...))
	}
}

func TestAReplayFoldsOnlyThePartsOfItsRecordThatWereNot(t *testing.T) {
	source := streamtest.NewSource("a b a")
	parts := stream.FlatMap(source.Stream(), func(_ context.Context, text string) ([]string, error) { return strings.Fields(text), nil })
	s := counts(parts.Check(failingOnce("b")))
	assert.Equal(t, []string{"a=1", "a=2"}, deadLettering(t, s))
	source.AddMessages(replayOf(0, "a b a"))
	assert.Equal(t, []string{"a=2", "b=1", "a=2"}, deadLettering(t, s))
}

func TestAReplayThatFailsAfterItsFoldIsNotFoldedAgain(t *testing.T) {
	source := streamtest.NewSource("a")
	source.AddMessages(replayOf(0, "a"), replayOf(0, "a"))
	assert.Equal(t, []string{"a=1"}, deadLettering(t, counts(source.Stream().Check(failingOnce("a"))).Check(failingOnce("a=1"))))
}

func TestTheReplayOfADeletionHasTheDeletedValue(t *testing.T) {
	source, paying := streamtest.NewSource("add", "add", "pay"), failingOnce("pay")
	s := state.Aggregate(source.Stream(), "cart", func(string) string { return "cart" }, func(_ context.Context, n int, word string) (int, error) {
		return n + 1, map[string]error{"pay": state.ErrDelete}[word]
	}).Check(func(k state.Keyed[int]) error { return paying(map[bool]string{true: "pay"}[k.Deleted]) })
	require.Len(t, deadLettering(t, s), 2)
	source.AddMessages(replayOf(2, "pay"))
	assert.Equal(t, []state.Keyed[int]{{"cart", 3, true}}, deadLettering(t, s))
}

func TestAWindowDoesNotFoldTheReplayOfWhatAnotherBranchGaveUp(t *testing.T) {
	source, check := streamtest.NewSource(sale{"a", 0, 1}, sale{"b", 1, 2}), failingOnce("b")
	source.AddMessages(replayOf(1, sale{"b", 1, 2}))
	source.Add(sale{"c", 60, 4})
	source.AddMessages(replayOf(1, sale{"b", 1, 2})) // nor is it late
	s := stream.Tee(source.Stream(), func(in stream.Stream[sale]) stream.Stream[string] {
		return stream.FilterMap(in, func(_ context.Context, s sale) (string, bool, error) { return "", false, check(s.Shop) })
	}, func(in stream.Stream[sale]) stream.Stream[string] { return sums(in, minutes) })
	assert.Equal(t, []string{"a@0=1", "b@0=2", "c@60=4"}, deadLettering(t, s))
	assert.NoError(t, source.Elements()[4].Err)
}

func TestDeduplicatePassesOnTheReplayOfItsFirstRecord(t *testing.T) {
	source := streamtest.NewSource("a first", "a repeat")
	source.AddMessages(replayOf(1, "a repeat, replayed"), replayOf(0, "a first, replayed"))
	source.Add("a repeat")
	unique := state.Deduplicate(source.Stream(), "ids", func(s string) string { return s[:1] }, time.Hour)
	assert.Equal(t, []string{"a first, replayed"}, deadLettering(t, unique.Check(failingOnce("a first"))))
}

func TestTheMemoryOfDeadLettersIsFreedInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource[string]()
		refused := counts(source.Stream(), state.MaxBytes(2000)).Check(func(string) error { return errBoom })
		r := start(t, refused.OnError(delegate.MoveTo(streamtest.NewEndpoint("dead"))))
		for i := range 50 {
			source.Add(fmt.Sprint(i / 49)) // the last one needs room
			r.after(30 * 24 * time.Hour)
		}
		r.stop()
	})
}

func TestDeadLettersCannotFillAStoreBeyondItsLimit(t *testing.T) {
	words := streamtest.NewSource(slices.Repeat([]string{"a"}, 100)...)
	aggregated := counts(words.Stream(), state.MaxBytes(2000)).Check(func(string) error { return errBoom })
	assert.ErrorIs(t, aggregated.OnError(delegate.MoveTo(streamtest.NewEndpoint("dead"))).Run(t.Context(), quiet), state.ErrFull)
}

func TestMovedMessagesOfOneOriginAreNotTakenForReplays(t *testing.T) {
	moved := streamtest.Message[string]{Value: "a", Headers: []alo.Header{ // as from MQTT, which has no offsets
		{Key: delegate.HeaderMovedTo, Value: []byte(streamtest.Topic)},
		{Key: delegate.HeaderSourceTopic, Value: []byte("sensors")},
		{Key: delegate.HeaderFailedAttempts, Value: []byte("1")},
	}}
	source := streamtest.NewSource[string]()
	source.AddMessages(moved, moved, moved)
	assert.Equal(t, []string{"a=2", "a=3"}, deadLettering(t, counts(source.Stream()).Check(failingOnce("a=1"))))
}

func TestAReplayThatFailsAgainIsRememberedAnew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource("a")
		refused := counts(source.Stream()).Check(failingOnce("a=1")).Check(failingOnce("a=1"))
		r := start(t, refused.OnError(delegate.MoveTo(streamtest.NewEndpoint("dead"))))
		for range 2 {
			assert.Empty(t, r.after(60*24*time.Hour))
			source.AddMessages(replayOf(0, "a"))
		}
		assert.Equal(t, []string{"a=1"}, r.after(0))
		r.stop()
	})
}
