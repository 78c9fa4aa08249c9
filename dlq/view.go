package dlq

import (
	"context"
	"iter"
	"slices"
)

// view is one call's look at a queue: which letters it selects, where they are, and their states.
type view struct {
	*Queue
	matcher *matcher
	ids     map[ID]bool // nil unless the filter names letters
	spans   []span
	states  *states
}

// view returns a view for reading the letters that f selects.
func (q *Queue) view(ctx context.Context, f Filter) (*view, error) {
	v, err := q.locate(ctx, f)
	if err != nil {
		return nil, err
	}
	v.states = &states{spans: v.spans}
	return v, v.loadStates(ctx, Replay{Filter: f})
}

// locate returns a view that has no states yet.
func (q *Queue) locate(ctx context.Context, f Filter) (_ *view, err error) {
	if f.State > AnyState {
		return nil, configError("%v is not a state", f.State)
	}
	v := &view{Queue: q}
	if v.matcher, err = q.matcher(f); err != nil {
		return nil, err
	}
	if v.spans, err = q.store.spans(ctx, v.matcher, v.matcher.since); err != nil {
		return nil, err
	}
	if v.spans = f.Scope.narrow(v.spans); len(f.IDs) == 0 {
		return v, nil
	}
	v.ids = map[ID]bool{}
	for _, id := range f.IDs {
		v.ids[id] = true
	}
	v.spans = spansAround(slices.Values(f.IDs), v.spans)
	return v, nil
}

// spansAround returns the part of each span from the first to the last of the IDs that it has.
func spansAround(ids iter.Seq[ID], spans []span) (around []span) {
	for _, s := range spans {
		first, last := s.end, s.start-1
		for id := range ids {
			if id.Partition == s.partition && id.Offset >= s.start && id.Offset < s.end {
				first, last = min(first, id.Offset), max(last, id.Offset)
			}
		}
		if first <= last {
			around = append(around, span{s.partition, first, last + 1})
		}
	}
	return around
}

// extent returns a span for each partition, from offset 0 to its end.
func (q *Queue) extent(ctx context.Context) ([]span, error) {
	v, err := q.locate(ctx, Filter{})
	if err != nil {
		return nil, err
	}
	for i := range v.spans {
		v.spans[i].start = 0
	}
	return v.spans, nil
}

// loadStates reads the states, and any progress of version 1 for a replay like r.
func (v *view) loadStates(ctx context.Context, r Replay) error {
	if err := v.states.load(ctx, v.Queue); err != nil {
		return err
	}
	return v.findProgress(ctx, r)
}

// each calls visit with the letters of the spans that the filter selects, whatever their states.
// It must not keep the pointer.
func (v *view) each(ctx context.Context, spans []span, visit func(*Letter) error) error {
	meter := v.meter(spans)
	var l Letter
	return v.store.scan(ctx, spans, func(c chunk) error {
		for l = range c.letters {
			if ok, err := v.selects(ctx, &l); err != nil {
				return err
			} else if !ok {
				continue
			}
			v.states.fill(&l)
			if err := visit(&l); err != nil {
				return err
			}
		}
		meter(c.span, c.next)
		return nil
	})
}

// selects reports whether l meets the filter, apart from its State.
func (v *view) selects(ctx context.Context, l *Letter) (bool, error) {
	if v.ids != nil && !v.ids[IDOf(*l)] || v.dismissedLater(l) {
		return false, nil
	}
	err := v.decodeToMatch(ctx, v.matcher, l)
	return err == nil && v.matcher.matches(l), err
}

// viewToChange returns a view for the letters of r, with states that it can change. It first turns
// any progress of version 1 into states.
func (q *Queue) viewToChange(ctx context.Context, r Replay, s *states) (*view, error) {
	v, err := q.locate(ctx, r.Filter)
	if err != nil {
		return nil, err
	}
	if s.spans, err = q.extent(ctx); err != nil {
		return nil, err
	}
	v.states = s
	if err := v.loadStates(ctx, r); err != nil {
		return nil, err
	}
	return v, v.migrate(ctx)
}

// closed reports how many letters a call that writes has closed so far.
func (v *view) closed(letters int64) {
	if v.OnClosed != nil && v.states.purpose == toWrite {
		v.OnClosed(letters)
	}
}
