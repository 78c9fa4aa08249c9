package state_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errBoom = errors.New("boom")
	quiet   = stream.WithLogger(slog.New(slog.DiscardHandler))
	minutes = state.Windows{Size: time.Minute}
)

// sale has its time in seconds since the epoch.
type sale struct {
	Shop           string
	Second, Amount int64
}

func shopOf(s sale) string    { return s.Shop }
func timeOf(s sale) time.Time { return time.Unix(s.Second, 0) }
func itself(s string) string  { return s }

func sum(_ context.Context, total int64, s sale) (int64, error) { return total + s.Amount, nil }

func count[T any](_ context.Context, n int, _ T) (int, error) { return n + 1, nil }

// sums returns the windows of the sales, each as "shop@start=sum".
func sums(sales stream.Stream[sale], w state.Windows, opts ...state.Option) stream.Stream[string] {
	return stream.Map(state.Window(sales, "sums", w, shopOf, timeOf, sum, opts...), func(_ context.Context, w state.Windowed[int64]) (string, error) {
		return fmt.Sprintf("%s@%d=%d", w.Key, w.Start.Unix(), w.Value), nil
	})
}

func counts(words stream.Stream[string], opts ...state.Option) stream.Stream[string] {
	return stream.Map(state.Aggregate(words, "counts", itself, count[string], opts...), func(_ context.Context, k state.Keyed[int]) (string, error) {
		return fmt.Sprint(k.Key, "=", k.Value), nil
	})
}

// running is a stream in the background of a synctest bubble.
type running[T any] struct {
	t      *testing.T
	cancel context.CancelFunc
	ended  chan error

	mu  sync.Mutex
	got []T
}

func start[T any](t *testing.T, s stream.Stream[T]) *running[T] {
	ctx, cancel := context.WithCancel(t.Context())
	r := &running[T]{t: t, cancel: cancel, ended: make(chan error, 1)}
	go func() {
		r.ended <- s.Consume(func(_ context.Context, v T) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.got = append(r.got, v)
			return nil
		}).Run(ctx, quiet)
	}()
	synctest.Wait()
	return r
}

// after returns what has been emitted since the last call, once d has passed.
func (r *running[T]) after(d time.Duration) (got []T) {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	got, r.got = r.got, nil
	return got
}

func (r *running[T]) stop() {
	r.cancel()
	require.NoError(r.t, <-r.ended)
}

// setClock moves the clock of a bubble on from the year 2000, and returns it in seconds, at the start of an hour.
func setClock() int64 {
	time.Sleep(time.Until(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)))
	return time.Now().Unix()
}
