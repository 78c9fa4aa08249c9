package engine

import (
	"slices"

	"github.com/aloestream/aloe/alo"
)

// Members is several elements, with their values apart from their states.
type Members[T any] struct {
	Values   []T
	Elements []*Element
}

func (p *Members[T]) Add(v T, el *Element) {
	p.Values, p.Elements = append(p.Values, v), append(p.Elements, el)
}

// Remove takes the unwanted elements out of the pile, and returns their states.
func (p *Members[T]) Remove(unwanted func(*Element) bool) (removed []*Element) {
	if !slices.ContainsFunc(p.Elements, unwanted) {
		return nil
	}
	var kept Members[T]
	for i, el := range p.Elements {
		if unwanted(el) {
			removed = append(removed, el)
		} else {
			kept.Add(p.Values[i], el)
		}
	}
	*p = kept
	return removed
}

// KeepAdmitted abandons the elements that may no longer start on l, and reports whether any is left.
func (p *Members[T]) KeepAdmitted(seq *Sequence) bool {
	AbandonAll(p.Remove(func(el *Element) bool { return el.Lane.Gone() || seq.Blocked(el) }))
	return len(p.Elements) > 0
}

func IsGone(el *Element) bool { return el.Lane.Gone() }

func AbandonAll(states []*Element) {
	for _, el := range states {
		el.Settle(alo.Abandoned, nil)
	}
}
