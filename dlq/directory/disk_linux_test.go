package directory

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

// smallDisk mounts a tmpfs of 256 KiB, or skips the test.
func smallDisk(t *testing.T) string {
	path := t.TempDir()
	if err := syscall.Mount("tmpfs", path, "tmpfs", 0, "size=256k"); err != nil {
		t.Skip("cannot mount a tmpfs:", err)
	}
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(path, 0)) })
	return path
}

func TestAFullDiskHoldsTheStreamUntilRoomIsMade(t *testing.T) {
	mount := smallDisk(t)
	synctest.Test(t, func(t *testing.T) {
		const total = 200
		path, filler := filepath.Join(mount, "dead"), filepath.Join(mount, "filler")
		require.NoError(t, os.WriteFile(filler, make([]byte, 220<<10), 0o600))
		source := streamtest.NewSource(numbers(total)...)
		result := make(chan error, 1)
		go func() { result <- moveAll(t.Context(), source.Stream(), New(path)) }()
		time.Sleep(time.Minute)
		require.Empty(t, result)
		streamtest.AssertUnacked(t, source, numbers(total)[len(stored(t, path)):]...)

		require.NoError(t, os.Remove(filler))
		require.NoError(t, <-result)
		var values []int
		for _, l := range stored(t, path) {
			values = append(values, int(l.Source.Offset))
		}
		assert.Equal(t, numbers(total), values)
	})
}

func TestAFullDiskCanBePurged(t *testing.T) {
	mount := smallDisk(t)
	require.NoError(t, send(t, New(mount), "a"))
	require.ErrorIs(t, os.WriteFile(filepath.Join(mount, "filler"), make([]byte, 1<<20), 0o600), syscall.ENOSPC)
	require.NoError(t, New(filepath.Join(mount, "new")).Check(t.Context()))
	queue, err := dlq.OpenDirectory(mount)
	require.NoError(t, err)
	_, err = queue.Purge(t.Context(), dlq.Purge{Unreplayed: true})
	require.NoError(t, err)
	require.NoError(t, send(t, New(mount), "b"))
	assert.Equal(t, []string{"1:b"}, rows(t, mount))
}

func TestAReadOnlyDiskCanOnlyBeRead(t *testing.T) {
	mount := smallDisk(t)
	require.NoError(t, send(t, New(mount), "a"))
	require.NoError(t, syscall.Mount("", mount, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	assert.ErrorIs(t, New(mount).Check(t.Context()), stream.ErrConfig)
	assert.ErrorIs(t, send(t, New(mount), "b"), delegate.ErrUnavailable)
	assert.Equal(t, []string{"0:a"}, rows(t, mount))
}

func TestWhoMayReadTheFiles(t *testing.T) {
	requireAll := func(path string, mode fs.FileMode, owner int) {
		require.NoError(t, send(t, New(path), "a"))
		for _, name := range []string{"id", "lock", "next-offset", filepath.Base(segments(t, path)[0])} {
			info, err := os.Stat(filepath.Join(path, name))
			require.NoError(t, err)
			require.Equal(t, mode, info.Mode(), name)
			require.EqualValues(t, owner, info.Sys().(*syscall.Stat_t).Uid, name)
		}
	}
	made := filepath.Join(t.TempDir(), "made")
	requireAll(made, 0o600, os.Geteuid())
	info, err := os.Stat(made)
	require.NoError(t, err)
	assert.EqualValues(t, 0o700, info.Mode().Perm())

	for dirMode, fileMode := range map[fs.FileMode]fs.FileMode{0o777: 0o600, fs.ModeSetgid | 0o755: 0o640} {
		path := t.TempDir()
		require.NoError(t, os.Chmod(path, dirMode))
		requireAll(path, fileMode, os.Geteuid())
	}
	if path := t.TempDir(); os.Chown(path, 1234, 1234) == nil {
		requireAll(path, 0o600, 1234)
	}
}
