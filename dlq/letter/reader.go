package letter

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxLineBytes is the length of the longest letter of an export, with its line breaks.
const MaxLineBytes = 128 << 20

// LineError says why a line of an export is not a letter.
type LineError struct {
	Line int
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

var errTooLong = fmt.Errorf("it is longer than %d MiB", MaxLineBytes>>20)

// Read yields the letters of an export. It accepts a byte order mark, CRLF, blank lines, a last
// line without a break, and letters that are indented over several lines, as jq writes them. For
// a bad letter it yields a [*LineError], and goes on unless the letter was too long. Any other
// error comes from r, and ends the sequence.
func Read(r io.Reader) iter.Seq2[Letter, error] {
	return func(yield func(Letter, error) bool) {
		in := scanner{Reader: bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))}
		for more := true; more; {
			line := in.lines + 1
			text, err := in.next()
			switch more = err == nil; {
			case errors.Is(err, errTooLong):
				yield(Letter{}, &LineError{line, err})
			case err != nil && !errors.Is(err, io.EOF):
				yield(Letter{}, err)
			case len(text) > 0 && !yield(parseAt(line, text)):
				return
			}
		}
	}
}

// parseAt reads the letter that begins on the given line.
func parseAt(line int, text []byte) (l Letter, _ error) {
	err := l.UnmarshalJSON(text)
	if err == nil {
		return l, nil
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && bytes.ContainsRune(text, '\n') {
		line, err = line+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")), syntax
	}
	return l, &LineError{line, err}
}

// scanner cuts an export into the texts of its letters.
type scanner struct {
	*bufio.Reader
	lines int // that have been read

	// A text is kept in pieces until it is whole. One that is too long then costs no more memory
	// than the limit, where a growing buffer would take twice that.
	pieces [][]byte
	size   int
}

// next returns a line without the space around it. If that is a lone opening brace, the text goes
// on to the brace at the start of a line that closes it. With io.EOF it returns the last text.
func (s *scanner) next() ([]byte, error) {
	s.size = 0
	err := s.readLine()
	if len(s.pieces) == 1 && string(trim(s.pieces[0])) == "{" {
		for closed := false; err == nil && !closed; {
			var start []byte
			if start, err = s.Peek(1); err != nil || start[0] == '{' { // The next letter begins.
				break
			}
			closed = start[0] == '}'
			err = s.readLine()
		}
	}
	pieces := s.pieces
	s.pieces = nil
	switch {
	case errors.Is(err, errTooLong):
		return nil, err
	case len(pieces) == 1:
		return trim(pieces[0]), err
	}
	return trim(bytes.Join(pieces, nil)), err
}

func (s *scanner) readLine() error {
	s.lines++
	for {
		piece, err := s.ReadSlice('\n')
		if s.size += len(piece); s.size > MaxLineBytes {
			return errTooLong
		}
		// Short lines share a piece, or millions of them would cost more than their bytes.
		if last := len(s.pieces) - 1; last >= 0 && len(s.pieces[last]) < s.Size() {
			s.pieces[last] = append(s.pieces[last], piece...)
		} else {
			s.pieces = append(s.pieces, bytes.Clone(piece))
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

// trim also removes a byte order mark, which joining two files leaves at the start of a line.
func trim(text []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF"))) }
