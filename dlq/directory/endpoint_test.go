package directory

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/dlq/internal/segment"
	"github.com/aloestream/aloe/dlq/letter"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestAMovedMessageIsStoredWhole(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing", "dead-letters")
	own := []alo.Header{{Key: "trace", Value: []byte{0xFF}}, {Key: "null"}}
	source := streamtest.NewOpenSource[int]()
	source.AddMessages(streamtest.Message[int]{Key: []byte{}, Payload: []byte("a\n\x00"), Headers: own})
	source.Close()
	require.NoError(t, moveAll(t.Context(), source.Stream(), New(path)))
	streamtest.AssertOutcome(t, source, alo.Moved)

	letters := stored(t, path)
	require.Len(t, letters, 1)
	l := letters[0]
	assert.Equal(t, []any{"dead-letters", streamtest.Topic, "no reading", 1}, []any{l.Topic, l.Source.Topic, l.Error, l.Attempts})
	assert.Equal(t, []any{[]byte{}, []byte("a\n\x00"), own}, []any{l.Key, l.Value, l.Headers})
	assert.WithinDuration(t, time.Now(), l.Time, time.Minute)

	text, err := os.ReadFile(filepath.Join(path, "letters-0000000000000000000.jsonl"))
	require.NoError(t, err)
	export, err := dlq.ReadFile(bytes.NewReader(text))
	require.NoError(t, err)
	assert.NotEmpty(t, l.QueueID)
	letters[0].QueueID, letters[0].KeyChecksum = "", "" // Reading the queue adds these.
	assert.Equal(t, letters, export.Letters, "a segment is an export")
}

func TestPropagatedHeadersAreStored(t *testing.T) {
	path, trace := t.TempDir(), []alo.Header{{Key: "traceparent", Value: []byte("00-1")}}
	ctx := alo.WithPropagator(t.Context(), func(context.Context) []alo.Header { return trace })
	require.NoError(t, sendMessage(ctx, New(path), alo.Message{}))
	assert.Equal(t, trace, stored(t, path)[0].Headers)
}

func TestABadSettingStopsTheStreamAtItsStart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for _, e := range []*Endpoint{New(""), New(file), New(filepath.Join(file, "below")), New(t.TempDir(), WithMaxBytes(0))} {
		source := streamtest.NewSource(1)
		assert.ErrorIs(t, moveAll(t.Context(), source.Stream(), e), stream.ErrConfig, e.dir)
		assert.Zero(t, source.Elements()[0].Deliveries)
	}
}

func TestAWriterGoesOnAfterAnyTornLine(t *testing.T) {
	path := t.TempDir()
	require.NoError(t, send(t, New(path), "a"))
	name := segments(t, path)[0]
	first, err := os.ReadFile(name)
	require.NoError(t, err)
	second := letter.Letter{Offset: 1, Value: []byte("é\n\"b"), Headers: []alo.Header{{Key: "k"}}}.AppendLine(nil)
	for n := range len(second) {
		require.NoError(t, os.WriteFile(name, slices.Concat(first, second[:n], make([]byte, n%2*(len(second)-1-n))), 0o600))
		require.NoError(t, os.Remove(filepath.Join(path, "next-offset")))
		before, after := []string{"0:a"}, "1:c"
		if n == len(second)-1 { // Only the line break is missing, as an editor may leave it.
			before, after = append(before, "1:é\n\"b"), "2:c"
		}
		require.Equal(t, before, rows(t, path), "torn after %d bytes", n)
		require.NoError(t, send(t, New(path), "c"))
		require.Equal(t, append(before, after), rows(t, path), "torn after %d bytes", n)
	}
}

// disk is a segment whose calls a test can watch, or make fail.
type disk struct {
	segment.File
	failWrite, failTruncate bool
	sync                    func() error
}

func (d disk) attach(e *Endpoint) {
	e.queue.writer.Wrap = func(f segment.File) segment.File { d.File = f; return d }
}

func (d disk) WriteAt(text []byte, at int64) (int, error) {
	if d.failWrite {
		n, _ := d.File.WriteAt(text[:len(text)/2], at)
		return n, syscall.ENOSPC
	}
	return d.File.WriteAt(text, at)
}

func (d disk) Sync() error {
	if d.sync != nil {
		return d.sync()
	}
	return d.File.Sync()
}

func (d disk) Truncate(size int64) error {
	if d.failTruncate {
		return syscall.EIO
	}
	return d.File.Truncate(size)
}

func TestAFailedWriteIsUnavailableAndLeavesNothing(t *testing.T) {
	for name, failing := range map[string]disk{
		"write":              {failWrite: true},
		"write and truncate": {failWrite: true, failTruncate: true},
		"sync":               {sync: func() error { return syscall.EIO }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := t.TempDir()
				e := New(path)
				require.NoError(t, send(t, e, "a"))
				failing.attach(e)
				require.ErrorIs(t, send(t, e, strings.Repeat("b", 1000)), delegate.ErrUnavailable)
				assert.Equal(t, []string{"0:a"}, rows(t, path))

				disk{}.attach(e)
				require.ErrorIs(t, send(t, e, "overtaking"), delegate.ErrUnavailable)
				time.Sleep(failurePause)
				require.NoError(t, send(t, e, "c"))
				assert.Equal(t, []string{"0:a", "1:c"}, rows(t, path))
			})
		})
	}
}

func TestLettersWaitForASyncAndShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, synced := New(t.TempDir()), make(chan error)
		disk{sync: func() error { return <-synced }}.attach(e)
		var confirmed atomic.Int64
		for range 100 {
			e.Send(t.Context(), alo.Message{}, func(err error) { assert.NoError(t, err); confirmed.Add(1) })
			synctest.Wait()
		}
		for _, before := range []int64{0, 1} {
			assert.Equal(t, before, confirmed.Load())
			synced <- nil
			synctest.Wait()
		}
		assert.EqualValues(t, 100, confirmed.Load())
	})
}

func TestSendWaitsWhileTooMuchIsQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, synced := New(t.TempDir()), make(chan error)
		defer close(synced)
		disk{sync: func() error { return <-synced }}.attach(e)
		e.Send(t.Context(), alo.Message{Value: bytes.Repeat([]byte("a"), maxQueuedBytes)}, func(error) {})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, sendMessage(ctx, e, alo.Message{}), context.DeadlineExceeded)
		synced <- nil
		synctest.Wait()
	})
}

func TestTheLimitHoldsTheStreamUntilRoomIsMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const total, limit = 150, 64 << 10
		path := t.TempDir()
		e := New(path, WithMaxBytes(limit))
		source := streamtest.NewSource(numbers(total)...)
		result := make(chan error, 1)
		go func() { result <- moveAll(t.Context(), source.Stream(), e) }()
		time.Sleep(time.Minute)
		require.Empty(t, result)
		letters := stored(t, path)
		streamtest.AssertAcked(t, source, numbers(len(letters))...)
		streamtest.AssertUnacked(t, source, numbers(total)[len(letters):]...)
		var size int64
		for _, name := range segments(t, path) {
			info, err := os.Stat(name)
			require.NoError(t, err)
			size += info.Size()
		}
		assert.True(t, limit-1000 < size && size <= limit, size)
		require.NoError(t, e.Check(t.Context()), "a full directory lets a stream start")
		assert.ErrorIs(t, send(t, e, strings.Repeat("a", 1000)), ErrFull)

		queue, err := dlq.OpenDirectory(path)
		require.NoError(t, err)
		_, err = queue.Purge(t.Context(), dlq.Purge{Unreplayed: true})
		require.NoError(t, err)
		require.NoError(t, <-result)
		letters = append(letters, stored(t, path)...)
		require.Len(t, letters, total)
		for i, l := range letters {
			require.Equal(t, fmt.Sprint(i, i), fmt.Sprint(l.Offset, " ", string(l.Value)))
		}
	})
}

func TestALetterThatCanNeverFitIsRefused(t *testing.T) {
	path := t.TempDir()
	e := New(path, WithMaxBytes(4000))
	err := send(t, e, strings.Repeat("\x01", 1000))
	assert.ErrorIs(t, err, ErrTooLarge)
	assert.ErrorIs(t, err, delegate.ErrBadData)

	failure := delegate.Failure{Err: errors.New(strings.Repeat("e", 1000)), Source: &alo.Message{Value: bytes.Repeat([]byte("v"), 2500)}}
	require.NoError(t, sendMessage(t.Context(), e, delegate.Letter(failure, "dead", 0)))
	assert.Len(t, stored(t, path)[0].Error, 64, "the diagnostics shrink first")

	err = send(t, New(path), strings.Repeat("\x01", letter.MaxLineBytes/6))
	assert.ErrorIs(t, err, ErrTooLarge)
	assert.ErrorContains(t, err, "takes at most 134217728")
}

func TestFilesMayBeRemovedOrReplacedUnderAWriter(t *testing.T) {
	path := t.TempDir()
	e := New(path)
	require.NoError(t, send(t, e, "a"))
	name := segments(t, path)[0]
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(name+".new", append(text, "\r\n"...), 0o600))
	require.NoError(t, os.Rename(name+".new", name))
	require.NoError(t, send(t, e, "b"))
	assert.Equal(t, []string{"0:a", "1:b"}, rows(t, path))

	require.NoError(t, os.Remove(name))
	require.NoError(t, send(t, e, "c"))
	assert.Equal(t, []string{"2:c"}, rows(t, path), "no offset is used twice")

	require.NoError(t, os.RemoveAll(path))
	require.NoError(t, send(t, e, "d"))
	assert.Equal(t, []string{"0:d"}, rows(t, path))
}

func TestSIGKILLLosesNoConfirmedLetter(t *testing.T) {
	const writers, lives = 3, 4
	path := t.TempDir()
	require.NoError(t, New(path).Check(t.Context()))
	confirmed := make([]int, writers*lives)
	var running errgroup.Group
	running.SetLimit(writers)
	finished := make(chan error, 1)
	go func() {
		for i := range confirmed {
			running.Go(func() (err error) {
				confirmed[i], err = killWriter(t.Context(), path, i, 100+37*i)
				return err
			})
		}
		finished <- running.Wait()
	}()

	// Whatever a reader sees meanwhile stays as it is.
	var letters []letter.Letter
	for last := false; !last; {
		last = len(finished) > 0
		now := stored(t, path)
		require.True(t, len(letters) == 0 || reflect.DeepEqual(letters, now[:len(letters)]))
		letters = now
	}
	require.NoError(t, <-finished)
	counts := make([]int, len(confirmed))
	for offset, l := range letters {
		var writer, n int
		_, err := fmt.Sscan(string(l.Value), &writer, &n)
		require.NoError(t, err)
		require.EqualValues(t, offset, l.Offset)
		require.Equal(t, counts[writer], n, "the letters of writer %d are in order, without a gap", writer)
		counts[writer]++
	}
	for i := range counts {
		assert.GreaterOrEqual(t, counts[i], confirmed[i])
	}
}

// killWriter starts a writer, kills it after some letters, and returns how many it had confirmed.
func killWriter(ctx context.Context, path string, name, after int) (confirmed int, _ error) {
	ctx, kill := context.WithTimeout(ctx, time.Minute)
	defer kill()
	cmd := exec.CommandContext(ctx, os.Args[0], fmt.Sprint(name))
	cmd.Env, cmd.Stderr = append(os.Environ(), writerDirEnv+"="+path), os.Stderr
	out, err := cmd.StdoutPipe()
	if err = cmp.Or(err, cmd.Start()); err != nil {
		return 0, err
	}
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if confirmed++; confirmed == after {
			kill()
		}
	}
	if err := cmd.Wait(); confirmed < after {
		return 0, fmt.Errorf("writer %d ended after %d letters: %w", name, confirmed, err)
	}
	return confirmed, nil
}

// BenchmarkMove moves messages of 200 bytes through a stream, with Production.
func BenchmarkMove(b *testing.B) {
	payload := []byte(`{"sensor":"kitchen","note":"` + strings.Repeat("x", 170) + `"}`)
	source := streamtest.NewSource(slices.Repeat([][]byte{payload}, b.N)...)
	e := New(b.TempDir(), WithMaxBytes(math.MaxInt64))
	b.ReportAllocs()
	b.ResetTimer()
	require.NoError(b, moveAll(b.Context(), source.Stream(), e))
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "letters/s")
	streamtest.AssertOutcome(b, source, alo.Moved)
}
