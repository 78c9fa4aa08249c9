package letter

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxLineBytes is the length of the longest line of an export, with its line break.
const MaxLineBytes = 128 << 20

// LineError says why a line of an export is not a letter.
type LineError struct {
	Line int
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// Read yields the letters of an export. It accepts a byte order mark, CRLF, blank lines and a
// last line without a break. For a bad line it yields a [*LineError], and goes on unless the line
// was too long. Any other error comes from r, and ends the sequence.
func Read(r io.Reader) iter.Seq2[Letter, error] {
	return func(yield func(Letter, error) bool) {
		lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		lines.Buffer(nil, MaxLineBytes)
		lines.Split(splitLines())
		number := 1
		for ; lines.Scan(); number++ {
			// Joining two files leaves the second one's mark at the start of a line.
			text := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
			if len(text) == 0 {
				continue
			}
			var l Letter
			err := l.UnmarshalJSON(text)
			if err != nil && lines.Err() != nil { // The line was cut short.
				break
			}
			if err != nil {
				err = &LineError{number, err}
			}
			if !yield(l, err) {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(Letter{}, &LineError{number, fmt.Errorf("it is longer than %d MiB", MaxLineBytes>>20)})
		} else if err != nil {
			yield(Letter{}, err)
		}
	}
}

// splitLines is bufio.ScanLines, except that it does not search a long line again after each read.
func splitLines() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		searched = 0
		return bufio.ScanLines(data, atEOF)
	}
}
