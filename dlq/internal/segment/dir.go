// Package segment is the layout of a dead-letter directory, which its writers and its tools share.
//
//	letters-<first offset>.jsonl   the segments: lines of an export, in the order of their offsets
//	id                             random text that tells the directory from others of its name
//	lock                           locked by whoever changes the segments, or looks for their end
//	next-offset                    keeps offsets from being used again when the last segment is removed
//	states.jsonl, states.lock      the letters' states, and the lock of whoever changes them
//
// Only the last segment is appended to. A writer holds the lock until its lines are synced or have
// been cut off again, so whatever a reader finds while it holds the lock stays as it is.
// Files with other names are left alone.
package segment

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
)

const (
	idName         = "id"
	lockName       = "lock"
	nextOffsetName = "next-offset"
	prefix, suffix = "letters-", ".jsonl"
)

// Dir is the path of a dead-letter directory.
type Dir string

// Segment is one file of letters.
type Segment struct {
	Path string
	// First and End bound its offsets. First is included, and End is not.
	First, End int64
	// Size is how many of its bytes hold letters.
	Size int64
}

// Open returns the directory at path, and fails unless letters are kept there.
func Open(path string) (Dir, error) {
	d := Dir(path)
	segments, err := d.list()
	if err != nil {
		return d, err
	}
	if _, err := os.Stat(d.join(nextOffsetName)); len(segments) == 0 && err != nil {
		return d, fmt.Errorf("%s is not a dead-letter directory: it has no file %s, and no %s*%s", path, nextOffsetName, prefix, suffix)
	}
	return d, nil
}

func (d Dir) join(name string) string { return filepath.Join(string(d), name) }

func (d Dir) segment(first int64) Segment {
	return Segment{Path: d.join(fmt.Sprintf("%s%019d%s", prefix, first, suffix)), First: first}
}

// Names returns the names of the directory's files, in order.
func (d Dir) Names() (names []string, _ error) {
	entries, err := os.ReadDir(string(d))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// list returns the segments in order, with only their Path and First.
func (d Dir) list() (segments []Segment, _ error) {
	names, err := d.Names()
	for _, name := range names {
		first, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(name, prefix), suffix), 10, 63)
		if s := d.segment(int64(first)); err == nil && filepath.Base(s.Path) == name {
			segments = append(segments, s)
		}
	}
	return segments, err
}

// lock waits for the directory's lock, or until ctx ends. The system releases it if the process
// dies. The lock file must exist.
func (d Dir) lock(ctx context.Context, exclusive bool) (unlock func(), _ error) {
	return d.lockFile(ctx, lockName, exclusive)
}

func (d Dir) lockFile(ctx context.Context, name string, exclusive bool) (unlock func(), _ error) {
	flag, acquire := os.O_RDONLY, (*flock.Flock).RLock
	if exclusive {
		flag, acquire = os.O_RDWR, (*flock.Flock).Lock
	}
	lock := flock.New(d.join(name), flock.SetFlag(flag))
	release := func() { _ = lock.Unlock() }
	// Polling with TryLock would starve beside a busy writer.
	acquired := make(chan error)
	go func() {
		select {
		case acquired <- acquire(lock):
		case <-ctx.Done():
			release()
		}
	}()
	select {
	case err := <-acquired:
		return release, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// lockToWrite takes the exclusive lock, and makes the directory and its lock file if they are missing.
func (d Dir) lockToWrite(ctx context.Context) (unlock func(), _ error) {
	unlock, err := d.lock(ctx, true)
	if !errors.Is(err, fs.ErrNotExist) {
		return unlock, err
	}
	if err := makeDir(string(d)); err != nil {
		return nil, err
	}
	if err := d.touch(lockName); err != nil {
		return nil, err
	}
	return d.lock(ctx, true)
}

// ID returns the directory's ID, which stays when it is moved, or "" if it has none.
func (d Dir) ID() (string, error) {
	text, err := d.ReadFile(idName)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(bytes.TrimSpace(text)), err
}

// noteID gives the directory an ID if it has none. The caller holds the lock.
func (d Dir) noteID() error {
	if id, err := d.ID(); id != "" || err != nil {
		return err
	}
	return d.WriteFile(idName, []byte(rand.Text()+"\n"))
}

// nextOffset returns the last offset that was noted as unused, or 0. The segments may show a later one.
func (d Dir) nextOffset() int64 {
	text, _ := os.ReadFile(d.join(nextOffsetName))
	next, _ := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64)
	return max(next, 0)
}

// noteNextOffset overwrites the note in place, which needs no room on the disk after the first time.
func (d Dir) noteNextOffset(next int64, sync bool) error {
	f, err := d.openOrCreate(nextOffsetName)
	if err != nil {
		return err
	}
	if _, err = fmt.Fprintf(f, "%019d\n", next); err == nil && sync {
		err = f.Sync()
	}
	return cmp.Or(err, f.Close())
}
