package engine

import (
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/syncx"
)

// over makes el a layer whose first parent is parent.
func (el *Element) over(parent *Element, layer Layer) *Element {
	el.lane, el.origin, el.valued = parent.lane, layer, parent.valued
	return el
}

// Link is the part of a [Layer] that has one parent.
type Link struct{ parent [1]*Element }

// Cover puts el over parent and returns it. layer is what embeds the link, and is told how el ends.
func (l *Link) Cover(parent, el *Element, layer Layer) *Element {
	l.parent[0] = parent
	return el.over(parent, layer)
}

// Parent returns the element beneath the layer.
func (l *Link) Parent() *Element { return l.parent[0] }

// Message implements [Origin].
func (l *Link) Message() (alo.Message, bool) { return l.parent[0].message() }

// Settled implements [Origin], by settling the parent.
func (l *Link) Settled(o alo.Outcome, err error) { l.parent[0].Settle(o, err) }

func (l *Link) parents() []*Element { return l.parent[:] }

// group is one element made of several, all of which it settles.
type group struct {
	element Element
	members []*Element
}

// Join returns an element made of members, of which there is at least one. If they are of
// different lanes, it runs under the subscription that has them all, so that revoking one lane
// does not cancel the work on the members of another.
func Join(members []*Element) *Element {
	g := &group{members: members}
	el := g.element.over(members[0], g)
	for _, member := range members[1:] {
		if member.lane != el.lane {
			sub := el.lane.sub
			for !sub.contains(member.lane.sub) {
				sub = sub.parent
			}
			el.lane = sub.all
		}
	}
	return el
}

func (g *group) parents() []*Element { return g.members }

func (g *group) Message() (alo.Message, bool) {
	for _, member := range g.members {
		if m, ok := member.message(); ok {
			return m, true
		}
	}
	return alo.Message{}, false
}

func (g *group) Settled(o alo.Outcome, err error) {
	// When one lane's stop has cost the whole group, the members of the others must come again.
	if el := &g.element; o == alo.Abandoned && el.spansLanes() && el.anyLane((*Lane).stopping) {
		el.rewind()
	}
	for _, member := range g.members {
		member.Settle(o, err)
	}
}

// Family settles a parent after the last of its children, with the worst of their outcomes.
type Family struct {
	Link
	seq      *Sequence
	families *Families

	mu      sync.Mutex
	pending int
	index   int // of the next child
	worst   alo.Outcome
	err     error
}

// child is the layer of one of a family's children.
type child struct {
	*Family
	element Element
	index   int
}

// Families makes the families and the children of one operator.
type Families struct {
	families syncx.Slab[Family]
	children syncx.Slab[child]
}

// Begin starts a family, which stays open until [Family.End].
func (fs *Families) Begin(seq *Sequence, parent *Element) *Family {
	f := fs.families.Next()
	f.parent[0], f.seq, f.families, f.pending = parent, seq, fs, 1
	return f
}

// Child returns one more child.
func (f *Family) Child() *Element {
	c := f.families.children.Next()
	f.mu.Lock()
	c.Family, c.index = f, f.index
	f.pending++
	f.index++
	f.mu.Unlock()
	return c.element.over(f.parent[0], c)
}

// Restart numbers the next children from 0 again, as they repeat the earlier ones.
func (f *Family) Restart() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.index = 0
}

// End says that there are no more children. A parent that has had none is acked.
func (f *Family) End() { f.Settled(alo.Dropped, nil) }

// Settled implements [Origin].
func (f *Family) Settled(o alo.Outcome, err error) {
	f.mu.Lock()
	if o > f.worst {
		f.worst, f.err = o, err
	}
	f.pending--
	last := f.pending == 0
	f.mu.Unlock()
	if last {
		f.seq.Settle(f.parent[0], f.worst, f.err)
	}
}
