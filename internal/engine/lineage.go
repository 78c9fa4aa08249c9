package engine

import (
	"context"

	"github.com/aloestream/aloe/alo"
)

// lineage is alo.LineageOf.
func (el *Element) lineage() alo.Lineage {
	if el.root {
		if outer := el.outer(); outer != nil {
			return alo.LineageOf(outer.Context())
		}
		return alo.Lineage{}
	}
	l := el.origin.(Layer).parents()[0].lineage()
	switch layer := el.origin.(type) {
	case *child:
		l.Children = append(l.Children, layer.index)
	case *group:
		l.Joins++
	}
	return l
}

// MessageOutcome is stream.Stage.MessageOutcome.
func (el *Element) MessageOutcome() (worst alo.Outcome) {
	if el.root {
		return el.Outcome()
	}
	for _, parent := range el.origin.(Layer).parents() {
		o := parent.MessageOutcome()
		if o == 0 {
			return 0
		}
		worst = max(worst, o)
	}
	return worst
}

// outer returns the element of another stream that this root stands for, or nil.
func (el *Element) outer() alo.Handle {
	if relay, ok := el.source().(interface{ Outer() alo.Handle }); ok {
		return relay.Outer()
	}
	return nil
}

// source returns the origin that this root was pushed with.
func (el *Element) source() Origin {
	if w, ok := el.origin.(*watch); ok {
		return w.Origin
	}
	return el.origin
}

// memberContexts is alo.MembersOf.
func (el *Element) memberContexts() []context.Context {
	for at := el; !at.root; at = at.origin.(Layer).parents()[0] {
		if g, ok := at.origin.(*group); ok {
			contexts := make([]context.Context, len(g.members))
			for i, member := range g.members {
				contexts[i] = member.Context()
			}
			return contexts
		}
	}
	return nil
}
