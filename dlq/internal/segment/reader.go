package segment

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"

	"github.com/aloestream/aloe/dlq/letter"
)

// Segments returns the segments as they are now, and the offset that the next letter will have.
// It needs only the right to read.
func (d Dir) Segments(ctx context.Context) (_ []Segment, next int64, _ error) {
	// A copy of the segments alone has no lock file, and no writer either.
	if unlock, err := d.lock(ctx, false); err == nil {
		defer unlock()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, 0, err
	}
	segments, err := d.list()
	if err != nil {
		return nil, 0, err
	}
	for i := range segments {
		s := &segments[i]
		if i < len(segments)-1 {
			s.End = segments[i+1].First
			s.Size, err = fileSize(s.Path)
		} else {
			err = s.measure()
		}
		if err != nil {
			return nil, 0, err
		}
		next = s.End
	}
	return segments, max(next, d.nextOffset()), nil
}

func fileSize(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// measure sets Size and End from the segment's last letter.
func (s *Segment) measure() error {
	f, err := os.Open(s.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	// A writer may have died before its sync. If a power cut then took letters that a replay had
	// counted, new letters would get their offsets and pass for sent. Not every system lets a reader sync.
	_ = f.Sync()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	t, err := readTail(f, size, s.First)
	s.Size, s.End = t.size, t.next
	return err
}

// DamageError says that a segment holds something that no writer put there.
type DamageError struct {
	Path string
	Err  error
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("%s: %v; stop the writers and repair or delete that line, or select offsets on one side of it", e.Path, e.Err)
}

func (e *DamageError) Unwrap() error { return e.Err }

// Letters yields the segment's letters from offset start up to but not including end. An error
// ends the sequence. It is a [*DamageError] for a bad line that may stand for one of those letters.
// A segment that has been removed meanwhile has no letters.
func (s Segment) Letters(start, end int64) iter.Seq2[letter.Letter, error] {
	return func(yield func(letter.Letter, error) bool) {
		if err := s.read(start, end, func(l letter.Letter) bool { return yield(l, nil) }); err != nil {
			yield(letter.Letter{}, err)
		}
	}
}

func (s Segment) read(start, end int64, yield func(letter.Letter) bool) error {
	f, err := os.Open(s.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	var damage error // of a line since the last letter
	next := s.First
	lines, bytes := s.seek(f, start)
	for l, err := range letter.Read(io.NewSectionReader(f, bytes, s.Size-bytes)) {
		line, badLine := errors.AsType[*letter.LineError](err)
		switch {
		case badLine && damage == nil:
			line.Line += lines
			damage = &DamageError{s.Path, err}
		case badLine:
		case err != nil:
			return err
		case l.Partition != 0 || l.Offset < next || l.Offset >= s.End:
			return &DamageError{s.Path, fmt.Errorf("the letter %d:%d is out of order", l.Partition, l.Offset)}
		case l.Offset > start && damage != nil:
			return damage
		case l.Offset >= end || l.Offset >= start && !yield(l) || l.Offset == end-1 && end < s.End:
			return nil
		default:
			next, damage = l.Offset+1, nil
		}
	}
	return damage
}

// seek returns how many lines and bytes come before the letter at offset. It counts line breaks,
// which is far quicker than parsing, and returns zeros if an editor has moved the letter to another line.
func (s Segment) seek(f io.ReaderAt, offset int64) (lines int, bytes int64) {
	in := bufio.NewReaderSize(io.NewSectionReader(f, 0, s.Size), 64<<10)
	for int64(lines) < offset-s.First {
		piece, err := in.ReadSlice('\n')
		if bytes += int64(len(piece)); err == nil {
			lines++
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return 0, 0
		}
	}
	for l, err := range letter.Read(in) {
		if err == nil && l.Offset == offset {
			return lines, bytes
		}
		break
	}
	return 0, 0
}

// Remove deletes a segment, unless letters have been added to it since it was listed. It needs no
// room on the disk.
func (d Dir) Remove(ctx context.Context, s Segment) (removed bool, _ error) {
	unlock, err := d.lockToWrite(ctx)
	if err != nil {
		return false, err
	}
	defer unlock()
	now := s
	if err := now.measure(); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil || now.Size > s.Size {
		return false, err
	}
	segments, err := d.list()
	if err != nil {
		return false, err
	}
	if n := len(segments); n > 0 && segments[n-1].First == s.First {
		if err := d.noteNextOffset(max(now.End, d.nextOffset()), true); err != nil {
			return false, err
		}
	}
	if err := os.Remove(s.Path); err != nil {
		return false, err
	}
	return true, syncDir(string(d))
}
