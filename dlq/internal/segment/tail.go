package segment

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/aloestream/aloe/dlq/letter"
)

// tail is the end of a segment.
type tail struct {
	// size leaves out a torn last line, and next is the offset after the last letter.
	size, next int64
	// unterminated is set if the last line is not torn, but lacks its line break.
	unterminated bool
}

// readTail finds the end of a segment of the given size, whose offsets begin at first. It reads
// backwards, and only as far as the last letter.
func readTail(f io.ReaderAt, size, first int64) (tail, error) {
	t := tail{size: size, next: first}
	var damaged int64 // Each such line may have been a letter, so it keeps an offset.
	for end := size; end >= 0; {
		line, err := lineBefore(f, end)
		if err != nil {
			return t, err
		}
		if end == size && isTorn(line) {
			t.size -= int64(len(line))
		} else {
			t.unterminated = t.unterminated || end == size
			for l, err := range letter.Read(bytes.NewReader(line)) {
				if err == nil {
					t.next = max(l.Offset+1, first) + damaged
					return t, nil
				}
				damaged++
			}
		}
		end -= int64(len(line)) + 1
	}
	t.next += damaged
	return t, nil
}

// lineBefore returns the bytes between end and the last line break before it.
func lineBefore(f io.ReaderAt, end int64) ([]byte, error) {
	for length := int64(4 << 10); ; length *= 4 {
		text := make([]byte, min(length, end))
		if n, err := f.ReadAt(text, end-int64(len(text))); n < len(text) {
			return nil, err
		}
		if i := bytes.LastIndexByte(text, '\n'); i >= 0 || length >= end {
			return text[i+1:], nil
		}
	}
}

// isTorn reports whether a last line without a break is what an interrupted write leaves: the
// start of a letter, and after a power cut perhaps zeros. Such a letter was never confirmed.
// Anything else may be the work of an editor, and is never cut off.
func isTorn(line []byte) bool {
	line = bytes.TrimRight(line, "\x00")
	return len(line) == 0 ||
		line[0] == '{' && errors.Is(json.NewDecoder(bytes.NewReader(line)).Decode(new(struct{})), io.ErrUnexpectedEOF)
}
