package engine

import (
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/syncx"
)

// Link is the part of a layer that has one parent.
type Link struct{ Parent [1]*Element }

func (l *Link) parents() []*Element { return l.Parent[:] }

func (l *Link) Message() (alo.Message, bool) { return l.Parent[0].message() }

func (l *Link) Settled(o alo.Outcome, err error) { l.Parent[0].Settle(o, err) }

// group is one element made of several, all of which it settles.
type group struct {
	element Element
	members []*Element
}

// Join returns the state of an element made of members, of which there is at least one.
// Members of different lanes give it the scope of the subscription that has them all, so that
// revoking one lane does not strand the members of another.
func Join(members []*Element) *Element {
	g := &group{members: members}
	el := g.element.Over(members[0], g)
	for _, member := range members[1:] {
		if member.Lane != el.Lane {
			sub := el.Lane.sub
			for !sub.contains(member.Lane.sub) {
				sub = sub.parent
			}
			el.Lane = sub.All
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
	for _, member := range g.members {
		member.Settle(o, err)
	}
}

// Family settles a parent after the last of its children, with the worst of their outcomes.
type Family struct {
	Link
	Seq *Sequence

	mu      sync.Mutex
	Pending int
	worst   alo.Outcome
	err     error
}

// Families makes the families and the children of one operator.
type Families struct {
	families syncx.Slab[Family]
	children syncx.Slab[Element]
}

// Begin starts a family, which stays open until the caller has called its Settled too.
func (fs *Families) Begin(seq *Sequence, parent *Element) *Family {
	f := fs.families.Next()
	f.Parent[0], f.Seq, f.Pending = parent, seq, 1
	return f
}

func (fs *Families) Child(f *Family) *Element {
	f.mu.Lock()
	f.Pending++
	f.mu.Unlock()
	return fs.children.Next().Over(f.Parent[0], f)
}

func (f *Family) Settled(o alo.Outcome, err error) {
	f.mu.Lock()
	if o > f.worst {
		f.worst, f.err = o, err
	}
	f.Pending--
	last := f.Pending == 0
	f.mu.Unlock()
	if last {
		f.Seq.Settle(f.Parent[0], f.worst, f.err)
	}
}
