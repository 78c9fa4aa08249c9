package directory

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/dlq/letter"
	"github.com/aloestream/aloe/stream"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(writerDirEnv); path != "" {
		writeUntilKilled(path, os.Args[1])
		return
	}
	goleak.VerifyTestMain(m)
}

const (
	writerDirEnv = "TEST_WRITER_DIR"
	// writerMaxBytes gives segments of 4 MiB.
	writerMaxBytes = 64 << 20
)

// writeUntilKilled sends the values "name 0", "name 1" and so on, and prints each once it is confirmed.
func writeUntilKilled(path, name string) {
	e := New(path, WithMaxBytes(writerMaxBytes))
	window := make(chan struct{}, 50)
	for i := range 10_000 {
		window <- struct{}{}
		value := fmt.Sprint(name, " ", i)
		e.Send(context.Background(), alo.Message{Key: make([]byte, 200), Value: []byte(value)}, func(err error) {
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println(value)
			<-window
		})
	}
	time.Sleep(time.Minute)
}

var quiet = stream.WithLogger(slog.New(slog.DiscardHandler))

func send(t *testing.T, e *Endpoint, value string) error {
	return sendMessage(t.Context(), e, alo.Message{Value: []byte(value)})
}

func sendMessage(ctx context.Context, e *Endpoint, m alo.Message) error {
	result := make(chan error, 1)
	e.Send(ctx, m, func(err error) { result <- err })
	return <-result
}

func stored(t testing.TB, path string) (letters []letter.Letter) {
	t.Helper()
	queue, err := dlq.OpenDirectory(path)
	require.NoError(t, err)
	defer queue.Close()
	for l, err := range queue.Letters(t.Context(), dlq.Filter{}) {
		require.NoError(t, err)
		letters = append(letters, l)
	}
	return letters
}

// rows returns each stored letter as "offset:value".
func rows(t *testing.T, path string) (rows []string) {
	t.Helper()
	for _, l := range stored(t, path) {
		rows = append(rows, fmt.Sprintf("%d:%s", l.Offset, l.Value))
	}
	return rows
}

func segments(t *testing.T, path string) []string {
	names, err := filepath.Glob(filepath.Join(path, "letters-*.jsonl"))
	require.NoError(t, err)
	return names
}

func numbers(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

// moveAll runs a stream in which every value is bad data.
func moveAll[T any](ctx context.Context, s stream.Stream[T], e *Endpoint) error {
	bad := delegate.BadData(errors.New("no reading"))
	return s.Consume(func(context.Context, T) error { return bad }).OnError(delegate.Production(e)).Run(ctx, quiet)
}
