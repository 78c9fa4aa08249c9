package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/aloestream/aloe/internal/engine"
)

// Guard calls a function of the user's, and returns its error, or its panic as a *stream.PanicError.
func Guard(f func() error) error { return engine.Safely(f) }

// Nacknowledge does what a nack means on a broker that has none of its own. It returns the error
// to give to [Outlet.Fail], which is cause unless the user has set a nacknowledger.
//
// The nacknowledger gets the message that received returns. If it succeeds the result is nil,
// and the message stays unfinished. If it fails or panics, the result has both errors.
func Nacknowledge[M any](ctx context.Context, nacknowledger func(context.Context, M, error) error, received func() M, cause error) error {
	if nacknowledger == nil {
		return cause
	}
	err := Guard(func() error { return nacknowledger(ctx, received(), cause) })
	if err == nil || errors.Is(err, cause) {
		return err
	}
	return fmt.Errorf("%w; then the nacknowledger failed: %w", cause, err)
}
