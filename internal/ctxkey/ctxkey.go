// Package ctxkey holds the context keys that the engine answers and other packages ask for.
package ctxkey

// Source asks for the element's source message, an alo.Message.
type Source struct{}

// Propagator asks for a func(context.Context) []alo.Header.
type Propagator struct{}

// Lane is the key of an element's lane.Lane.
type Lane struct{}

// Lineage asks for the element's alo.Lineage.
type Lineage struct{}

// Members asks for the contexts of a batch's members, a []context.Context.
type Members struct{}

// Once is set, to true, in the context of a call that a redelivery may not repeat.
type Once struct{}
