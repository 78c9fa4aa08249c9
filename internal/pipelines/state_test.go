package pipelines

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/state"
)

// tally is what the operators with state keep: the inputs that they have folded, and the last item.
type tally struct {
	Inputs                 map[int]bool
	Input, Key             int
	Path                   string
	StandsFor, SettledWith set
}

func (t tally) inputs() (all set) {
	for id := range t.Inputs {
		all |= only(id)
	}
	return all
}

func (u *use) store() string { return strings.ReplaceAll(u.id, "#", "-") }

// stateKey names the lane too, so that the history can tell the values of two lanes apart.
func (u *use) stateKey(it item) string {
	in := u.plan.inputs[it.input]
	return fmt.Sprintf("%d/%d/%d/%s", in.source, in.lane, it.key, it.path)
}

// fold writes to its map before it can fail.
func (u *use) fold(ctx context.Context, name string, t tally, it item) (tally, error) {
	before := t.inputs()
	if t.Inputs == nil {
		t.Inputs = map[int]bool{}
	}
	t.Inputs[it.input] = true
	if err := u.do(ctx, it); err != nil {
		return t, err
	}
	if ctx.Err() == nil { // otherwise the lane has a new owner, who may have come further
		u.record(event{kind: folded, stage: u.stage, items: []item{it}, inputs: before, text: name})
	}
	return tally{t.Inputs, it.input, it.key, it.path, it.standsFor, it.settledWith}, nil
}

func aggregated(s items, u *use) items {
	tallies := state.Aggregate(s, u.store(), u.stateKey, func(ctx context.Context, t tally, it item) (tally, error) {
		return u.fold(ctx, u.stateKey(it), t, it)
	})
	return stream.Map(tallies, func(_ context.Context, k state.Keyed[tally]) (item, error) {
		t := k.Value
		return item{input: t.Input, key: t.Key, path: t.Path, standsFor: t.StandsFor, settledWith: t.SettledWith}, nil
	}, stream.Pure())
}

// besideWindows passes the items on, and also folds them into windows of n inputs. Their times are in order, so
// none may be late.
func besideWindows(s items, u *use) items {
	at := func(it item) time.Time { return time.Unix(int64(it.input), 0) }
	size := time.Duration(u.n) * time.Second
	name := func(key string, at time.Time) string { return fmt.Sprint(key, "@", at.Unix()/int64(u.n)) }
	return stream.Tee(s, func(s items) items { return s }, func(s items) items {
		windows := state.Window(s, u.store(), state.Windows{Size: size}, u.stateKey, at, func(ctx context.Context, t tally, it item) (tally, error) {
			return u.fold(ctx, name(u.stateKey(it), at(it)), t, it)
		})
		return stream.FilterMap(windows, func(ctx context.Context, w state.Windowed[tally]) (item, bool, error) {
			if ctx.Err() == nil {
				u.record(event{kind: windowed, stage: u.stage, inputs: w.Value.inputs(), text: name(w.Key, w.Start)})
			}
			return item{}, false, nil
		})
	})
}

// dropUnfitState puts a plain step in the place of each operator with state that the manual refuses there, or
// that might never get a checkpoint.
func (p *plan) dropUnfitState() {
	cutShort := slices.ContainsFunc(p.allStages(), func(st *stage) bool { return st.cutsShort })
	for st, at := range promises(p) {
		joined := slices.ContainsFunc(at.upstream, func(before *stage) bool { return before.joins })
		mixed := slices.ContainsFunc(at.upstream, func(before *stage) bool { return before.limit != nil })
		if st.keepsState && (cutShort || p.requeues() || joined && mixed) {
			st.operator = named("Consume")
		}
	}
}
