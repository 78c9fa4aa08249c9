package engine

import (
	"context"
	"time"

	"github.com/aloestream/aloe/internal/ctxkey"
	"github.com/aloestream/aloe/internal/syncx"
)

// Context implements alo.Handle. The element is its own context, so that none is allocated.
func (el *Element) Context() context.Context { return (*elementContext)(el) }

type elementContext Element

type (
	elementKey  struct{}
	failuresKey struct{} // of the failures that came before a repeated attempt
)

// valuer is an origin that adds values to the element's context.
type valuer interface{ Value(key any) any }

func (c *elementContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (c *elementContext) Done() <-chan struct{}       { return c.lane.ctx.Done() }
func (c *elementContext) Err() error                  { return c.lane.ctx.Err() }

func (c *elementContext) Value(key any) any {
	el := (*Element)(c)
	switch key.(type) {
	case elementKey:
		return el
	case failuresKey: // those of an earlier step, whose context a layer of values has kept
		return nil
	case ctxkey.Lane:
		if el.spansLanes() {
			return nil
		}
		return el.lane
	case ctxkey.Source:
		if m, ok := el.message(); ok {
			return m
		}
		return nil
	case ctxkey.Lineage:
		return el.lineage()
	case ctxkey.Members:
		return el.memberContexts()
	case ctxkey.Propagator:
		if !el.valued { // every send asks, so spare it the walk
			return el.lane.sub.run.propagator
		}
	}
	for at := el; at.valued; at = at.origin.(Layer).parents()[0] {
		if v, ok := at.origin.(valuer); ok {
			if value := v.Value(key); value != nil {
				return value
			}
		}
		if at.root {
			break
		}
	}
	return el.lane.ctx.Value(key)
}

// FailedAttempts is stream.FailedAttempts.
func FailedAttempts(ctx context.Context) int {
	el, ok := ctx.Value(elementKey{}).(*Element)
	if !ok {
		return 0
	}
	failures, _ := ctx.Value(failuresKey{}).(int)
	return addSaturated(el.priorAttempts(), failures)
}

// ValueLayers makes the layers by which one operator adds values to the contexts of its elements.
type ValueLayers struct{ slab syncx.Slab[valueLayer] }

type valueLayer struct {
	Link
	element Element
	ctx     context.Context
}

func (v *valueLayer) Value(key any) any { return v.ctx.Value(key) }

// Add returns a layer over el whose context has the values of ctx.
func (vs *ValueLayers) Add(ctx context.Context, el *Element) *Element {
	layer := vs.slab.Next()
	layer.ctx = context.WithoutCancel(ctx)
	layer.Cover(el, &layer.element, layer).valued = true
	return &layer.element
}
