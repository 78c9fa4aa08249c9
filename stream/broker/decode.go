package broker

import (
	"reflect"

	"github.com/aloestream/aloe/internal/engine"
)

// DecodeOptions returns the stream.StepOptions of an adapter's Decode: the step is pure and is
// named after the type T that it yields, unless the user's options say otherwise.
func DecodeOptions[T any, StepOption ~func(*engine.StepConfig)](users []StepOption) []StepOption {
	return append([]StepOption{func(c *engine.StepConfig) {
		c.Name, c.Pure = "Decode("+reflect.TypeFor[T]().String()+")", true
	}}, users...)
}
