package segment

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

const (
	statesName     = "states.jsonl"
	statesLockName = "states.lock"
	maxChangeBytes = 4 << 20
)

// States reads and extends the file of the letters' states, which has a change on each line. It has
// a lock of its own, so that a replay never holds up the writers of letters.
type States struct {
	Dir Dir
	// Apply is given each change, and may be given the last one twice.
	Apply func(change []byte) error

	// size and lines count what has been read, up to the last line break.
	size   int64
	lines  int
	probed bool
}

// Read passes on the changes that are new since the last call. It passes over a torn last line,
// which is still being written or was never confirmed.
func (s *States) Read(ctx context.Context) error {
	path := s.Dir.join(statesName)
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.Seek(s.size, io.SeekStart); err != nil {
		return err
	}
	lines := bufio.NewScanner(f)
	lines.Buffer(nil, maxChangeBytes)
	lines.Split(scanWithBreak)
	for ctx.Err() == nil && lines.Scan() {
		whole := bytes.HasSuffix(lines.Bytes(), []byte("\n"))
		text := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
		if len(text) > 0 && (whole || !isTorn(lines.Bytes())) {
			if err := s.Apply(text); err != nil {
				return fmt.Errorf("%s: line %d: %w", path, s.lines+1, err)
			}
		}
		if whole {
			s.size, s.lines = s.size+int64(len(lines.Bytes())), s.lines+1
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("%s: line %d: %w", path, s.lines+1, err)
	}
	return ctx.Err()
}

// scanWithBreak is bufio.ScanLines, except that a line keeps its break.
func scanWithBreak(data []byte, atEOF bool) (int, []byte, error) {
	n, _, err := bufio.ScanLines(data, atEOF)
	if n == 0 {
		return 0, nil, err
	}
	return n, data[:n], err
}

// Lock waits until nobody else is changing states, and then reads. The first call fails unless
// there is the room and the right to append.
func (s *States) Lock(ctx context.Context) (unlock func(), _ error) {
	if err := s.Dir.touch(statesLockName); err != nil {
		return nil, err
	}
	unlock, err := s.Dir.lockFile(ctx, statesLockName, true)
	if err != nil {
		return nil, err
	}
	if !s.probed {
		const probe = ".states-probe"
		// Writing the probe also syncs the directory, and so makes the name of a new file durable.
		err = cmp.Or(s.Dir.touch(statesName), s.Dir.WriteFile(probe, []byte("\n")), os.Remove(s.Dir.join(probe)))
		s.probed = err == nil
	}
	if err = cmp.Or(err, s.Read(ctx)); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// Append writes and syncs changes, after it has cut off a torn last line. The caller holds the lock.
func (s *States) Append(changes [][]byte) error {
	f, err := s.Dir.openOrCreate(statesName)
	if err != nil {
		return err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	last, err := lineBefore(f, size)
	if err != nil {
		return err
	}
	text := append(bytes.Join(changes, []byte("\n")), '\n')
	if isTorn(last) {
		size -= int64(len(last))
	} else {
		text = append([]byte("\n"), text...)
	}
	if err := f.Truncate(size); err != nil {
		return err
	}
	_, err = f.WriteAt(text, size)
	return cmp.Or(err, f.Sync())
}
