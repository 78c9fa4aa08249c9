package engine

import (
	"context"

	"github.com/aloestream/aloe/alo"
)

// lineage is alo.LineageOf.
func (el *Element) lineage() alo.Lineage {
	if el.root {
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
