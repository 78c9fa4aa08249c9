package segment

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// makeDir makes a private directory and its parents, each synced into the one above.
func makeDir(path string) error {
	parent := filepath.Dir(path)
	err := os.Mkdir(path, 0o700)
	if errors.Is(err, fs.ErrNotExist) && parent != path {
		if err = makeDir(parent); err == nil {
			err = os.Mkdir(path, 0o700)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncDir(parent)
}

// openOrCreate opens a file of the directory to read and write. A new one is private, unless the
// directory says otherwise; see inheritAccess.
func (d Dir) openOrCreate(name string) (*os.File, error) {
	f, err := os.OpenFile(d.join(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return os.OpenFile(d.join(name), os.O_RDWR, 0)
	} else if err == nil {
		inheritAccess(f, string(d))
	}
	return f, err
}

func (d Dir) touch(name string) error {
	f, err := d.openOrCreate(name)
	if err != nil {
		return err
	}
	return f.Close()
}

// ReadFile returns the content of a file that is kept beside the letters.
func (d Dir) ReadFile(name string) ([]byte, error) { return os.ReadFile(d.join(name)) }

// WriteFile durably replaces a file that is kept beside the letters. After a crash the file has
// either its old content or the new.
func (d Dir) WriteFile(name string, content []byte) error {
	f, err := d.openOrCreate("." + name + "." + rand.Text())
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = cmp.Or(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), d.join(name))
	}
	if err != nil {
		_ = os.Remove(f.Name())
		return err
	}
	return syncDir(string(d))
}
