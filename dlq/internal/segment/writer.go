package segment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/aloestream/aloe/dlq/letter"
)

// Room is made by removing whole segments, so a full directory has at least minSegments of them.
const (
	minSegments     = 16
	maxSegmentBytes = 16 << 20
	// maxKeptBuffer bounds the memory that a writer keeps after a large letter.
	maxKeptBuffer = 4 << 20
)

// ErrFull means that the segments have reached the writer's limit.
var ErrFull = errors.New("the dead-letter directory is full")

// File is what a writer needs of a segment, so that tests can make it fail.
type File interface {
	io.WriterAt
	Sync() error
	Truncate(size int64) error
}

// Writer appends letters to a directory. It is for one goroutine, and any number of writers may
// share a directory. It opens the files anew for each append, so it holds nothing that needs
// closing, and never writes to a file that has been removed or replaced.
type Writer struct {
	Dir Dir
	// MaxBytes bounds the size of all the segments together.
	MaxBytes int64
	// Wrap, if set, stands between the writer and each segment.
	Wrap func(File) File

	// last is the segment of the last append that succeeded, and earlierBytes the size of those before it.
	last         os.FileInfo
	earlierBytes int64
	buffer       []byte
}

// Prepare makes the directory if it is missing, and fails unless letters could be written to it.
func (d Dir) Prepare(ctx context.Context) error {
	unlock, err := d.lockToWrite(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	const probe = ".probe"
	if err := cmp.Or(d.touch(probe), os.Remove(d.join(probe))); err != nil {
		return err
	}
	segments, err := d.list()
	if err == nil && len(segments) > 0 {
		err = d.touch(filepath.Base(segments[len(segments)-1].Path))
	}
	if err != nil {
		return err
	}
	return d.noteNextOffset(d.nextOffset(), false)
}

// Append gives the first n letters their offsets, and writes and syncs them. It takes as many as
// fit in one segment. Either n is positive, or there is an error and no letter is confirmed.
func (w *Writer) Append(letters []letter.Letter) (n int, err error) {
	unlock, err := w.Dir.lockToWrite(context.Background())
	if err != nil {
		return 0, err
	}
	defer unlock()
	f, end, earlier, err := w.openLast()
	if err != nil {
		return 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	if w.last == nil || w.last.Name() != info.Name() || !os.SameFile(w.last, info) {
		_ = w.Dir.noteID() // The letters are safe without it, and the next segment tries again.
		// Whoever made this segment may have died before its name was durable.
		if err := cmp.Or(syncDir(string(w.Dir)), w.measure(earlier)); err != nil {
			return 0, err
		}
	}
	w.last = nil
	text, n := w.encode(letters, end)
	if n == 0 { // Room may have been made since the segments were measured.
		if err := w.measure(earlier); err != nil {
			return 0, err
		}
		if text, n = w.encode(letters, end); n == 0 {
			return 0, fmt.Errorf("%w: it holds %d of at most %d bytes", ErrFull, w.earlierBytes+end.size, w.MaxBytes)
		}
	}
	if err := w.write(f, text, end.size); err != nil {
		return 0, err
	}
	w.last = info
	// The letters are safe without the note, and Remove writes it again before it counts.
	_ = w.Dir.noteNextOffset(end.next+int64(n), false)
	return n, nil
}

func (w *Writer) segmentBytes() int64 { return max(min(w.MaxBytes/minSegments, maxSegmentBytes), 1) }

// openLast opens the segment to append to, which is a new one if the last is large enough.
// It also returns the segments before that one.
func (w *Writer) openLast() (_ *os.File, end tail, earlier []Segment, _ error) {
	segments, err := w.Dir.list()
	if err != nil {
		return nil, end, nil, err
	}
	next := w.Dir.nextOffset()
	if n := len(segments); n > 0 {
		last := segments[n-1]
		f, end, err := w.open(last)
		if err != nil {
			return nil, end, nil, err
		}
		end.next = max(end.next, next)
		if end.size < w.segmentBytes() || end.next == last.First {
			return f, end, segments[:n-1], nil
		}
		// Only the last segment may end in a torn line, so any repair must be durable first.
		if err := cmp.Or(f.Sync(), f.Close()); err != nil {
			return nil, end, nil, err
		}
		next = end.next
	}
	f, end, err := w.open(w.Dir.segment(next))
	return f, end, segments, err
}

// open opens or creates a segment, and cuts off a torn last line.
func (w *Writer) open(s Segment) (_ *os.File, end tail, _ error) {
	f, err := w.Dir.openOrCreate(filepath.Base(s.Path))
	if err != nil {
		return nil, end, err
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		end, err = readTail(f, size, s.First)
	}
	if err == nil && end.size < size {
		err = f.Truncate(end.size)
	}
	if err != nil {
		_ = f.Close()
		return nil, end, err
	}
	return f, end, nil
}

func (w *Writer) measure(earlier []Segment) error {
	w.earlierBytes = 0
	for _, s := range earlier {
		size, err := fileSize(s.Path)
		if err != nil {
			return err
		}
		w.earlierBytes += size
	}
	return nil
}

// encode returns the lines of the first n letters, which fit within the limit.
func (w *Writer) encode(letters []letter.Letter, end tail) (text []byte, n int) {
	if text = w.buffer[:0]; end.unterminated {
		text = append(text, '\n')
	}
	for n < len(letters) && (n == 0 || end.size+int64(len(text)) < w.segmentBytes()) {
		letters[n].Partition, letters[n].Offset = 0, end.next+int64(n)
		longer := letters[n].AppendLine(text)
		if w.earlierBytes+end.size+int64(len(longer)) > w.MaxBytes {
			break
		}
		text, n = longer, n+1
	}
	if cap(text) <= maxKeptBuffer {
		w.buffer = text
	}
	return text, n
}

// write appends text at the given position and syncs it, or else cuts it off again. A failed sync
// is never repeated, since the system may by then have dropped the pages and would report success.
// If the cut fails too, the next append finds a torn line, or whole letters that will be sent again.
func (w *Writer) write(f File, text []byte, at int64) error {
	if w.Wrap != nil {
		f = w.Wrap(f)
	}
	_, err := f.WriteAt(text, at)
	if err == nil {
		err = f.Sync()
	}
	if err != nil && f.Truncate(at) == nil {
		_ = f.Sync()
	}
	return err
}
