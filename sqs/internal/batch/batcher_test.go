package batch_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/sqs/internal/batch"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

var errDown = errors.New("the broker is down")

// batched is a batcher whose requests take a second. An entry's size is its length.
type batched struct {
	*batch.Batcher[string, string]
	t *testing.T
	// whole and each, if set, give the errors of a request and of an entry.
	whole func([]string) error
	each  func(string) error

	mu       sync.Mutex
	requests []string
	answers  map[string]error
}

func withBatcher(t *testing.T, test func(*testing.T, *batched)) {
	synctest.Test(t, func(t *testing.T) {
		b := &batched{t: t, answers: map[string]error{}}
		b.Batcher = batch.New(batch.Limits{Entries: 3, Bytes: 10, Requests: 2, Timeout: 30 * time.Second}, b.request)
		defer b.Close()
		test(t, b)
	})
}

func (b *batched) request(ctx context.Context, entries []string, answer func(int, string, error)) error {
	b.mu.Lock()
	b.requests = append(b.requests, strings.Join(entries, " "))
	b.mu.Unlock()
	if !broker.Sleep(ctx.Done(), time.Second) {
		return ctx.Err()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.whole != nil && b.whole(entries) != nil {
		return b.whole(entries)
	}
	for i, e := range entries {
		if b.each == nil {
			answer(i, e, nil)
		} else if err := b.each(e); !errors.Is(err, errors.ErrUnsupported) {
			answer(i, e, err)
		}
	}
	return nil
}

func (b *batched) send(key string, series *broker.Series, entries ...string) {
	for _, e := range entries {
		b.Send(b.t.Context(), e, key, len(e), broker.NewPromise(func(result string, err error) {
			assert.True(b.t, err != nil || result == e)
			b.mu.Lock()
			defer b.mu.Unlock()
			assert.NotContains(b.t, b.answers, e, "answered twice")
			b.answers[e] = err
		}).In(series))
		synctest.Wait()
	}
}

// settle waits for every answer, and returns the entries that have failed.
func (b *batched) settle() (failed []string) {
	time.Sleep(time.Hour)
	b.mu.Lock()
	defer b.mu.Unlock()
	for e, err := range b.answers {
		if err != nil {
			failed = append(failed, e)
		}
	}
	slices.Sort(failed)
	return failed
}

// failOnce fails the first attempt of one entry.
func failOnce(entry string, err error) func(string) error {
	return func(e string) (failure error) {
		if e == entry {
			failure, err = err, nil
		}
		return failure
	}
}

func TestOnlyAFullRequestJoinsOneInFlight(t *testing.T) {
	withBatcher(t, func(t *testing.T, b *batched) {
		b.send("", nil, "a", "b", "c")
		assert.Equal(t, []string{"a"}, b.requests)
		b.send("", nil, "d", "e", "ffffffffff", "ggggggggggg")
		assert.Equal(t, []string{"a", "b c d"}, b.requests)
		assert.Empty(t, b.settle())
		assert.ElementsMatch(t, []string{"e", "ffffffffff", "ggggggggggg"}, b.requests[2:])
	})
}

func TestAKeyIsInOneRequestAtATime(t *testing.T) {
	withBatcher(t, func(t *testing.T, b *batched) {
		b.each = failOnce("a1", errDown)
		b.send("a", nil, "a1", "a2", "a3", "a4", "a5")
		b.send("b", nil, "b1", "b2", "b3")
		assert.Empty(t, b.settle())
		assert.Equal(t, []string{"a1", "b1 b2 b3", "a1", "a2 a3 a4", "a5"}, b.requests)
	})
}

func TestOnlyTheFailedEntriesAreTriedAgain(t *testing.T) {
	for name, failure := range map[string]error{"failed": errDown, "left out of the answer": errors.ErrUnsupported} {
		t.Run(name, func(t *testing.T) {
			withBatcher(t, func(t *testing.T, b *batched) {
				b.each = failOnce("c", failure)
				b.send("", new(broker.Series), "a", "b", "c", "d")
				assert.Empty(t, b.settle())
				assert.Equal(t, []string{"a", "b c d", "c"}, b.requests)
			})
		})
	}
}

func TestAnEntryThatWasOvertakenIsLeftToTheStream(t *testing.T) {
	withBatcher(t, func(t *testing.T, b *batched) {
		b.each = failOnce("b", errDown)
		b.send("key", new(broker.Series), "a", "b", "c", "d", "e")
		assert.Equal(t, []string{"b", "e"}, b.settle())
		assert.ErrorIs(t, b.answers["b"], broker.ErrSharedRefusal)
		assert.ErrorIs(t, b.answers["e"], broker.ErrUnsent)
		assert.Equal(t, []string{"a", "b c d"}, b.requests)
	})
}

func TestARefusedRequestBlamesOnlyItsCulprit(t *testing.T) {
	withBatcher(t, func(t *testing.T, b *batched) {
		b.whole = func(entries []string) error {
			if slices.Contains(entries, "bad") {
				return delegate.BadData(broker.ErrRefused)
			}
			return nil
		}
		b.send("", nil, "a", "b", "bad", "c")
		assert.Equal(t, []string{"bad"}, b.settle())
		assert.ErrorIs(t, b.answers["bad"], delegate.ErrBadData)
		assert.Len(t, b.answers, 4)
	})
}

func TestAnOutageEndsInATimeoutThatNamesItsCause(t *testing.T) {
	withBatcher(t, func(t *testing.T, b *batched) {
		b.whole = func([]string) error { return errDown }
		b.send("", nil, "a")
		time.Sleep(30*time.Second - 1)
		b.mu.Lock()
		assert.Empty(t, b.answers)
		b.mu.Unlock()
		require.Equal(t, []string{"a"}, b.settle())
		for _, want := range []error{broker.ErrUnconfirmed, delegate.ErrUnavailable, errDown} {
			assert.ErrorIs(t, b.answers["a"], want)
		}
	})
}

func TestABatcherPushesBackAndCloses(t *testing.T) {
	withBatcher(t, func(t *testing.T, b *batched) {
		b.whole = func([]string) error { return errDown }
		b.send("", nil, strings.Split("abcdefghijkl", "")...)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var refused error
		b.Send(ctx, "m", "", 1, broker.NewPromise(func(_ string, err error) { refused = err }))
		assert.ErrorIs(t, refused, context.DeadlineExceeded)

		began := time.Now()
		b.Close()
		assert.Equal(t, broker.CloseTimeout, time.Since(began))
		b.send("", nil, "late")
		assert.Len(t, b.answers, 13)
		for _, err := range b.answers {
			assert.ErrorIs(t, err, stream.ErrSenderClosed)
		}
	})
}

func TestAnEntryThatIsSentOnceFollowsNoneOfItsKey(t *testing.T) {
	withBatcher(t, func(t *testing.T, b *batched) {
		b.send("", nil, "a")
		b.send("k", nil, "b")
		b.SendOnce(t.Context(), "c", "k", 1, broker.NewPromise(func(string, error) {}))
		b.send("k", nil, "d")
		b.send("other", nil, "e")
		assert.Empty(t, b.settle())
		assert.Equal(t, []string{"a", "b e", "c d"}, b.requests)
	})
}

func TestNoMoreEntriesWaitThanCanLeaveInTime(t *testing.T) {
	withBatcher(t, func(t *testing.T, b *batched) {
		start := time.Now()
		for range 10 {
			b.SendOnce(t.Context(), "a", "k", 1, broker.NewPromise(func(_ string, err error) { assert.NoError(t, err) }))
		}
		assert.Equal(t, 6*time.Second, time.Since(start), "four requests are pending, as with full ones")
	})
}
