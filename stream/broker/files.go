package broker

import "context"

// Files are small files that outlast the process. A source whose broker cannot keep crash notes keeps them there.
type Files interface {
	// ReadFile returns an error that matches fs.ErrNotExist if there is no such file.
	ReadFile(name string) ([]byte, error)
	// WriteFile durably replaces the file. After a crash it has either its old content or the new.
	WriteFile(name string, content []byte) error
}

type filesKey struct{}

// SeekFiles returns a context for [Outlet.Start], under which found gets the files of each endpoint that has some.
func SeekFiles(ctx context.Context, found func(Files)) context.Context {
	return context.WithValue(ctx, filesKey{}, found)
}

// OfferFiles is what such an endpoint calls in its Check.
func OfferFiles(ctx context.Context, files Files) {
	if found, ok := ctx.Value(filesKey{}).(func(Files)); ok {
		found(files)
	}
}
