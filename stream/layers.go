package stream

import (
	"sync"

	"github.com/aloestream/aloe/alo"
)

// link is the part of a layer that has one parent.
type link struct{ parent [1]*element }

func (l *link) parents() []*element              { return l.parent[:] }
func (l *link) Message() (alo.Message, bool)     { return l.parent[0].message() }
func (l *link) Settled(o alo.Outcome, err error) { l.parent[0].Settle(o, err) }

// group is one element made of several, all of which it settles.
type group struct {
	element element
	members []*element
}

// join returns the state of an element made of members, of which there is at least one.
// Members of different lanes give it the scope of the subscription that has them all, so that
// revoking one lane does not strand the members of another.
func join(members []*element) *element {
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

func (g *group) parents() []*element { return g.members }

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

// family settles a parent after the last of its children, with the worst of their outcomes.
type family struct {
	link
	seq *sequence

	mu      sync.Mutex
	pending int
	worst   alo.Outcome
	err     error
}

// families makes the families and the children of one operator.
type families struct {
	families slab[family]
	children slab[element]
}

// begin starts a family, which stays open until the caller has called its Settled too.
func (fs *families) begin(seq *sequence, parent *element) *family {
	f := fs.families.next()
	f.parent[0], f.seq, f.pending = parent, seq, 1
	return f
}

func (fs *families) child(f *family) *element {
	f.mu.Lock()
	f.pending++
	f.mu.Unlock()
	return fs.children.next().over(f.parent[0], f)
}

func (f *family) Settled(o alo.Outcome, err error) {
	f.mu.Lock()
	if o > f.worst {
		f.worst, f.err = o, err
	}
	f.pending--
	last := f.pending == 0
	f.mu.Unlock()
	if last {
		f.seq.settle(f.parent[0], f.worst, f.err)
	}
}

// slab hands out zero values that were allocated together. None is ever reused, because
// user code may keep an element's context or ack for as long as it likes.
type slab[T any] struct{ pool sync.Pool }

const slabSize = 32

type slabBlock[T any] struct {
	items [slabSize]T
	used  int
}

func (s *slab[T]) next() *T {
	block, ok := s.pool.Get().(*slabBlock[T])
	if !ok {
		block = new(slabBlock[T])
	}
	item := &block.items[block.used]
	if block.used++; block.used < slabSize {
		s.pool.Put(block)
	}
	return item
}
