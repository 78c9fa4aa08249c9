package dlq

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/dlq/internal/stamp"
)

const (
	maxGroups       = 1000
	maxPatternBytes = 512
	maxSampleBytes  = 1024
)

// Summary says why the letters of a topic died, and when.
type Summary struct {
	Letters int64 `json:"letters"`
	// States counts the letters that meet all of the filter but its State.
	States StateCounts `json:"states"`
	// Groups are ordered by size, the largest first.
	Groups []Group `json:"groups"`
	// Ungrouped counts the letters that are in no group, since there were too many groups.
	Ungrouped int64 `json:"ungrouped"`
	// Histogram has at most 24 buckets of equal length, from the first letter to the last.
	Histogram []Bucket `json:"histogram"`
}

// StateCounts counts letters by their states.
type StateCounts struct {
	Open      int64 `json:"open"`
	Replayed  int64 `json:"replayed"`
	Dismissed int64 `json:"dismissed"`
}

func (c *StateCounts) add(s State) {
	switch s {
	case StateReplayed:
		c.Replayed++
	case StateDismissed:
		c.Dismissed++
	default:
		c.Open++
	}
}

// Group is the letters with one reason and source whose errors differ only in ids and numbers.
type Group struct {
	// ID selects the group's letters, as [Scope.Group]. A mixed group has none.
	ID      string `json:"-"`
	Reason  string `json:"reason"`
	System  string `json:"system"`
	Source  string `json:"source"`
	Letters int64  `json:"letters"`
	// Sample is the error of the first letter that was read, cut to 1 KiB.
	Sample string `json:"sample"`
	// Mixed marks a group of errors that may differ in any way. Past 1,000 groups, a new
	// error joins such a group of its reason and source, of which there are up to 1,000 more.
	Mixed bool      `json:"mixed"`
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

// Summarize reads the letters that f selects. Its memory grows only by about a byte for each
// letter that is closed.
func (q *Queue) Summarize(ctx context.Context, f Filter) (Summary, error) {
	s := summarizer{groups: map[string]*Group{}}
	wanted := f.State
	f.State = max(f.State, AnyState)
	err := q.each(ctx, f, func(l *Letter) error {
		if s.States.add(l.Status.State); !wanted.Includes(l.Status.State) {
			return nil
		}
		return s.add(l)
	})
	if err != nil {
		return Summary{}, err
	}
	return s.finish(), nil
}

type summarizer struct {
	Summary
	groups    map[string]*Group
	histogram histogram
	key       []byte
}

func (s *summarizer) add(l *Letter) error {
	s.Letters++
	at := stamp.Writable(l.Time)
	s.histogram.add(at)
	g := s.group(l)
	if g == nil {
		s.Ungrouped++
		return nil
	}
	if g.Letters++; g.Letters == 1 || at.Before(g.First) {
		g.First = at
	}
	if g.Letters == 1 || at.After(g.Last) {
		g.Last = at
	}
	return nil
}

// group finds or makes the group of l, unless there is no room.
func (s *summarizer) group(l *Letter) *Group {
	var coarse int
	s.key, coarse = appendGroupKey(s.key[:0], l)
	if g := s.groups[string(s.key)]; g != nil {
		return g
	}
	mixed := len(s.groups) >= maxGroups
	if mixed {
		s.key = s.key[:coarse]
		if g := s.groups[string(s.key)]; g != nil || len(s.groups) >= 2*maxGroups {
			return g
		}
	}
	g := &Group{
		Reason: strings.Clone(clip(l.Reason, maxPatternBytes)), System: strings.Clone(clip(l.Source.System, maxPatternBytes)),
		Source: strings.Clone(clip(l.Source.Topic, maxPatternBytes)), Sample: strings.Clone(clip(l.Error, maxSampleBytes)), Mixed: mixed,
	}
	if !mixed {
		g.ID = groupID(s.key)
	}
	s.groups[string(s.key)] = g
	return g
}

// appendGroupKey appends what the letters of l's group have in common. Those of a mixed group share
// only the first coarse bytes.
func appendGroupKey(to []byte, l *Letter) (key []byte, coarse int) {
	const separator = 0xFF // in no valid UTF-8
	for _, part := range [...]string{l.Reason, l.Source.System, l.Source.Topic} {
		to = append(append(to, clip(part, maxPatternBytes)...), separator)
	}
	return appendPattern(to, l.Error), len(to) - 1
}

func (s *summarizer) finish() Summary {
	s.Groups = make([]Group, 0, len(s.groups))
	for _, g := range s.groups {
		s.Groups = append(s.Groups, *g)
	}
	slices.SortFunc(s.Groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Letters, a.Letters), cmp.Compare(a.Reason, b.Reason),
			cmp.Compare(a.Source, b.Source), cmp.Compare(a.Sample, b.Sample), cmp.Compare(a.System, b.System))
	})
	s.Histogram = s.histogram.buckets()
	return s.Summary
}

// appendPattern appends the start of an error with a mark in place of each id or number: a
// word with a digit in it, a long run of hexadecimal digits, or several of these with only
// punctuation between them, such as an address, a time or a list.
func appendPattern(to []byte, text string) []byte {
	const mark = 0xFE
	limit, afterMark := len(to)+maxPatternBytes, -1
	for i := 0; i < len(text) && len(to) < limit; {
		start, some, all := i, byte(0), byte(0xFF)
		for ; i < len(text) && classes[text[i]]&inWord != 0; i++ {
			some, all = some|classes[text[i]], all&classes[text[i]]
		}
		switch {
		case i == start:
			if to = append(to, text[i]); classes[text[i]]&joinsNumbers == 0 {
				afterMark = -1
			}
			i++
		case some&isDigit == 0 && (all&isHex == 0 || i-start < 8):
			to, afterMark = append(to, text[start:min(i, start+maxPatternBytes)]...), -1
		case afterMark >= 0:
			to = to[:afterMark]
		default:
			to = append(to, mark)
			afterMark = len(to)
		}
	}
	return to
}

const (
	inWord = 1 << iota
	isDigit
	isHex
	joinsNumbers
)

var classes = func() (table [256]byte) {
	for class, members := range map[byte]string{
		inWord:       "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-+\xC2\xB5", // and the µ of a duration
		isDigit:      "0123456789",
		isHex:        "0123456789abcdefABCDEF-",
		joinsNumbers: ".,:/ ",
	} {
		for _, b := range []byte(members) {
			table[b] |= class
		}
	}
	return table
}()

// clip cuts valid UTF-8 to at most n bytes.
func clip(s string, n int) string {
	if len(s) <= n {
		return s
	}
	return strings.ToValidUTF8(s[:n], "")
}
