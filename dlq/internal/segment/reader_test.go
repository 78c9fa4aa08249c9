package segment

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/dlq/letter"
)

func TestReadingBeginsAtAnyLetter(t *testing.T) {
	var lines []string
	for offset := range int64(5) {
		lines = append(lines, string(letter.Letter{Offset: 10 + offset, Value: []byte(strings.Repeat("x", 100<<10))}.AppendLine(nil)))
	}
	read := func(lines []string) (offsets []int64, _ error) {
		text := strings.Join(lines, "")
		s := Segment{Path: filepath.Join(t.TempDir(), "segment"), First: 10, End: 15, Size: int64(len(text))}
		require.NoError(t, os.WriteFile(s.Path, []byte(text), 0o600))
		for l, err := range s.Letters(12, 15) {
			if err != nil {
				return offsets, err
			}
			offsets = append(offsets, l.Offset)
		}
		return offsets, nil
	}
	for name, edited := range map[string][]string{"whole": lines, "deleted": lines[1:], "blank": slices.Concat([]string{"\n"}, lines)} {
		offsets, err := read(edited)
		require.NoError(t, err, name)
		assert.Equal(t, []int64{12, 13, 14}, offsets, name)
	}
	lines[3] = "junk\n"
	_, err := read(lines)
	assert.ErrorContains(t, err, "line 4: ")
}
