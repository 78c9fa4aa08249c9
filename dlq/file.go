package dlq

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"

	"github.com/aloestream/aloe/dlq/letter"
)

// File is letters to replay in place of a queue's own. A program may change them first.
type File struct {
	Letters []Letter
}

// ReadFile reads a whole export: JSON Lines, each a [Letter]. It accepts the layouts that
// [letter.Read] does. The error for a bad line names it by its number, and wraps stream.ErrConfig.
func ReadFile(r io.Reader) (*File, error) {
	file := new(File)
	if err := readExport(r, func(l Letter) { file.Letters = append(file.Letters, l) }); err != nil {
		return nil, err
	}
	return file, nil
}

func readExport(r io.Reader, each func(Letter)) error {
	for l, err := range letter.Read(r) {
		if _, bad := errors.AsType[*letter.LineError](err); bad {
			return configError("%w", err)
		} else if err != nil {
			return err
		}
		each(l)
	}
	return nil
}

// digest identifies the letters, however their file was laid out.
func (f *File) digest() string {
	hash := sha256.New()
	for _, l := range f.Letters {
		text, _ := l.MarshalJSON()
		hash.Write(text)
	}
	return hex.EncodeToString(hash.Sum(nil))
}
