package segment

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// syncDir does nothing: Windows cannot sync a directory, and NTFS journals a file's name with the file.
func syncDir(string) error { return nil }

// inheritAccess does nothing: a new file has the access list of its directory.
func inheritAccess(*os.File, string) {}

// IsDiskFull reports whether err means that the disk, or the user's quota on it, is used up.
func IsDiskFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL) ||
		errors.Is(err, windows.ERROR_DISK_QUOTA_EXCEEDED)
}
