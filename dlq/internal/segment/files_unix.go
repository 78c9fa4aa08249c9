//go:build unix

package segment

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// syncDir makes the names in a directory durable.
func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}

// inheritAccess gives a new file to the directory's owner if root made it, so that a tool run with
// sudo does not lock the service out. In a setgid directory the file also gets the group's rights.
// A file system that has no owners refuses both, and needs neither.
func inheritAccess(f *os.File, dir string) {
	info, err := os.Stat(dir)
	if err != nil {
		return
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 {
		_ = f.Chown(int(owner.Uid), int(owner.Gid))
	}
	if info.Mode()&fs.ModeSetgid != 0 {
		_ = f.Chmod(0o600 | info.Mode()&0o060)
	}
}

// IsDiskFull reports whether err means that the disk, or the user's quota on it, is used up.
func IsDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
