package broker

import (
	"context"
	"reflect"

	"github.com/aloestream/aloe/internal/engine"
)

// DecodeOptions returns the stream.StepOptions of an adapter's Decode: the step is pure, refuses a
// timeout, which a decoder cannot see, and is named after the type T that it yields, unless the
// user's options give another name.
func DecodeOptions[T any, StepOption ~func(*engine.StepConfig)](users []StepOption) []StepOption {
	return append([]StepOption{func(c *engine.StepConfig) {
		c.Name, c.Pure, c.NoContext = "Decode("+reflect.TypeFor[T]().String()+")", true, true
	}}, users...)
}

// DecodeStep returns the function for that step, on a broker that cannot tell an empty payload from
// none. Such a payload is a tombstone. It returns nil if decode is nil, which the step then refuses.
func DecodeStep[M, T, Decoded any](decode func([]byte) (T, error), payloadOf func(M) []byte, pair func(T, M) Decoded) func(context.Context, M) (Decoded, error) {
	if decode == nil {
		return nil
	}
	return func(_ context.Context, m M) (Decoded, error) {
		payload := payloadOf(m)
		if len(payload) == 0 {
			payload = nil
		}
		value, err := decode(payload)
		return pair(value, m), err
	}
}
