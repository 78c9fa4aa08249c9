package stream

import (
	"reflect"
	"slices"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/stream/broker"
)

// Needs keeps tables, such as a kafka.Table, current for as long as the stream runs. The sources before it
// start only once they are loaded. A table that fails ends the subscription, and a [Stream.ResubscribeOnError]
// after Needs loads it anew. Their lag is in the stream's status. It costs an element nothing.
func (s Stream[T]) Needs(tables ...broker.Table) Stream[T] {
	tables = slices.Clone(tables)
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		if e.Err == nil {
			defer engine.Need(e.Sub, tables)()
		}
		return s.subscribe(e, next)
	}).require(!slices.ContainsFunc(tables, func(t broker.Table) bool {
		v := reflect.ValueOf(t)
		return v.Kind() != reflect.Pointer || v.IsNil()
	}), "Needs was given a table that is nil, or is not a pointer")
}
