// Package ledger tracks messages that arrive in order and finish in any order. Broker
// adapters use it to learn how far they may commit or acknowledge.
package ledger

import (
	"iter"
	"slices"
	"sort"
)

// Range is the positions from From up to, but not including, To.
type Range struct{ From, To int64 }

// Ledger holds the unfinished positions of one ordered input. Its size depends on how
// scattered they are, and not on how many have finished. Positions that were never added,
// such as gaps between offsets, count as finished.
//
// The zero Ledger is empty and starts at position 0. It is not safe for concurrent use.
type Ledger struct {
	open    []Range // ascending and disjoint
	end     int64
	pending int64
}

// Add records the positions of r as unfinished, and those between the last range and r as
// finished. Positions below [Ledger.End] are ignored. An empty range only moves the end.
func (l *Ledger) Add(r Range) {
	r.From = max(r.From, l.end)
	if r.From < r.To {
		l.pending += r.To - r.From
		if last := len(l.open) - 1; last >= 0 && l.open[last].To == r.From {
			l.open[last].To = r.To
		} else {
			l.open = append(l.open, r)
		}
	}
	l.end = max(l.end, r.To)
}

// Finish marks one position as finished. It reports whether that moved the head.
func (l *Ledger) Finish(position int64) (advanced bool) {
	i := 0
	if len(l.open) > 0 && position >= l.open[0].To {
		i = sort.Search(len(l.open), func(i int) bool { return l.open[i].To > position })
	}
	if i == len(l.open) || position < l.open[i].From {
		return false
	}
	l.pending--
	r := &l.open[i]
	advanced = i == 0 && position == r.From
	switch {
	case r.To-r.From == 1 && i == 0 && len(l.open) > 1:
		l.open = l.open[1:]
	case r.To-r.From == 1:
		l.open = slices.Delete(l.open, i, i+1)
	case position == r.From:
		r.From++
	case position == r.To-1:
		r.To--
	default:
		rest := Range{From: position + 1, To: r.To}
		r.To = position
		l.open = slices.Insert(l.open, i+1, rest)
	}
	return advanced
}

// Clone returns a ledger that can be changed without changing l.
func (l *Ledger) Clone() Ledger {
	clone := *l
	clone.open = slices.Clone(l.open)
	return clone
}

// Head returns the first unfinished position, or [Ledger.End] if all have finished.
// Everything below it is safe to commit.
func (l *Ledger) Head() int64 {
	if len(l.open) == 0 {
		return l.end
	}
	return l.open[0].From
}

// End returns the position after the last one added.
func (l *Ledger) End() int64 { return l.end }

// Pending returns the number of unfinished positions.
func (l *Ledger) Pending() int64 { return l.pending }

// Finished returns the finished ranges beyond the head, in ascending order.
func (l *Ledger) Finished() iter.Seq[Range] {
	return func(yield func(Range) bool) {
		for i, r := range l.open {
			next := l.end
			if i+1 < len(l.open) {
				next = l.open[i+1].From
			}
			if r.To < next && !yield(Range{From: r.To, To: next}) {
				return
			}
		}
	}
}
