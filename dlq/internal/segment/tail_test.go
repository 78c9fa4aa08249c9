package segment

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/dlq/letter"
)

// Whatever a segment holds, no letter in it is cut off, and a letter can be appended and found.
func FuzzReadTail(f *testing.F) {
	line := string(letter.Letter{Offset: 7}.AppendLine(nil))
	for _, text := range []string{"", "\n", line, line[:20], line + line[:20] + "\x00", line + "junk", strings.TrimSpace(line), line + strings.Repeat("x", 5000) + "\n"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		end, err := readTail(bytes.NewReader(text), int64(len(text)), 5)
		require.NoError(t, err)
		require.GreaterOrEqual(t, end.next, int64(5))
		require.NotContains(t, string(text[end.size:]), "\n")
		for _, err := range letter.Read(bytes.NewReader(text[end.size:])) {
			require.Error(t, err)
		}
		added, _ := (&Writer{MaxBytes: 1 << 30}).encode([]letter.Letter{{}}, end)
		text = slices.Concat(text[:end.size], added)
		after, err := readTail(bytes.NewReader(text), int64(len(text)), 5)
		require.NoError(t, err)
		require.Equal(t, tail{size: int64(len(text)), next: end.next + 1}, after)
	})
}

func TestASegmentThatHasGrownIsNotRemoved(t *testing.T) {
	w := &Writer{Dir: Dir(t.TempDir()), MaxBytes: 1 << 20}
	_, err := w.Append(make([]letter.Letter, 1))
	require.NoError(t, err)
	listed, _, err := w.Dir.Segments(t.Context())
	require.NoError(t, err)
	_, err = w.Append(make([]letter.Letter, 1))
	require.NoError(t, err)
	removed, err := w.Dir.Remove(t.Context(), listed[0])
	require.NoError(t, err)
	require.False(t, removed)
	require.FileExists(t, listed[0].Path)
}

func TestAReaderWaitsForTheWriterUntilItsContextEnds(t *testing.T) {
	d := Dir(t.TempDir())
	unlock, err := d.lockToWrite(t.Context())
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, _, err = d.Segments(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	unlock()
	require.NoError(t, d.Prepare(t.Context()), "the reader that gave up keeps no lock")
}
