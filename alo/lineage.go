package alo

import (
	"context"

	"github.com/aloestream/aloe/internal/ctxkey"
)

// Lineage says how an element was made of its source message. The zero Lineage is that of an
// element which stands for one whole message.
type Lineage struct {
	// Children has the element's index among its siblings at each operator that made several
	// elements of one, such as FlatMap or Tee, in the order of the stream.
	Children []int
	// Joins counts the operators that made one element of several, such as Batch. Before each,
	// the lineage is that of the first member.
	Joins int
}

// LineageOf returns the lineage of the element that ctx belongs to. It tells apart the elements
// for which [SourceOf] returns the same message.
func LineageOf(ctx context.Context) Lineage {
	l, _ := ctx.Value(ctxkey.Lineage{}).(Lineage)
	return l
}

// MembersOf returns the contexts of the members of the batch that ctx belongs to, in the order of
// the batch's values. It returns nil for an element that was not made of several.
func MembersOf(ctx context.Context) []context.Context {
	members, _ := ctx.Value(ctxkey.Members{}).([]context.Context)
	return members
}
