package dlq

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/dlq/internal/ledger"
)

// Scope narrows a [Filter] by what an earlier call has returned. The zero Scope narrows nothing.
type Scope struct {
	// Group is the ID of one [Group] of a summary.
	Group string
	// Ends, unless nil, leaves out the letters from those offsets on.
	Ends Ends
	// Now, unless zero, is the time from which the filter's ages count back. A letter that was
	// dismissed after that time is not selected as a dismissed one.
	Now time.Time
}

// Ends has an offset for each partition of a queue. A partition that it lacks ends at 0.
type Ends map[int32]int64

// String writes the ends as in "0:17,1:40".
func (e Ends) String() string {
	var items []string
	for _, p := range slices.Sorted(maps.Keys(e)) {
		items = append(items, ID{Partition: p, Offset: e[p]}.String())
	}
	return strings.Join(items, ",")
}

// ParseEnds is the reverse of [Ends.String].
func ParseEnds(text string) (Ends, error) {
	ends := Ends{}
	for item := range strings.SplitSeq(text, ",") {
		id, err := ParseID(item)
		if err != nil {
			return nil, err
		}
		ends[id.Partition] = id.Offset
	}
	return ends, nil
}

// Pin returns a filter that selects no letter beyond those that f selects now: it leaves out
// later arrivals and later dismissals, and its ages stand still. Give it to a plan and then to the
// replay, and the replay sends nothing that the plan did not see.
func (q *Queue) Pin(ctx context.Context, f Filter) (Filter, error) {
	f.Scope.Now = f.Scope.now()
	v, err := q.locate(ctx, f)
	if err != nil {
		return f, err
	}
	f.Scope.Ends = Ends{}
	for _, s := range v.spans {
		f.Scope.Ends[s.partition] = s.end
	}
	return f, nil
}

func (s Scope) now() time.Time {
	if s.Now.IsZero() {
		return time.Now()
	}
	return s.Now
}

// narrow cuts the spans at the scope's ends, in place.
func (s Scope) narrow(spans []span) []span {
	for i := range spans {
		if to := &spans[i]; s.Ends != nil {
			to.end = max(min(to.end, s.Ends[to.partition]), 0)
			to.start = min(to.start, to.end)
		}
	}
	return spans
}

func (s *Scope) includes(l *Letter) bool {
	return (s.Ends == nil || l.Offset < s.Ends[l.Partition]) && (s.Group == "" || isInGroup(l, s.Group))
}

// dismissedLater reports whether l is among the filter's dismissed letters only since the scope's time.
func (v *view) dismissedLater(l *Letter) bool {
	now := v.matcher.Scope.Now
	if now.IsZero() || !v.matcher.State.Includes(StateDismissed) {
		return false
	}
	status := v.states.table.Status(ledger.PlaceOf(l))
	return status.State == StateDismissed && status.Time.After(now)
}

func isInGroup(l *Letter, id string) bool {
	var room [1024]byte
	key, _ := appendGroupKey(room[:0], l)
	return groupID(key) == id
}

// groupID names a group by a hash that no error's text can be chosen to match.
func groupID(key []byte) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:12])
}
