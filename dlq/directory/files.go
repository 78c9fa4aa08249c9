package directory

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/aloestream/aloe/stream/broker"
)

var _ broker.Files = (*Endpoint)(nil)

// sideFile returns the name of a source's file in the directory, which none of the letters' files can have.
func sideFile(name string) string { return filepath.Base(name) + ".state" }

// ReadFile implements [broker.Files], by which a source keeps its crash notes beside the letters.
func (e *Endpoint) ReadFile(name string) ([]byte, error) {
	if e.invalid != nil {
		return nil, e.invalid
	}
	return e.dir.ReadFile(sideFile(name))
}

// WriteFile implements [broker.Files].
func (e *Endpoint) WriteFile(name string, content []byte) error {
	if e.invalid != nil {
		return e.invalid
	}
	err := e.dir.WriteFile(sideFile(name), content)
	if errors.Is(err, fs.ErrNotExist) {
		if err = e.dir.Prepare(context.Background()); err == nil {
			err = e.dir.WriteFile(sideFile(name), content)
		}
	}
	return err
}
