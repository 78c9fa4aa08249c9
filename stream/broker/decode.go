package broker

import (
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
