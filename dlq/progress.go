package dlq

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	progressVersion = 1
	// maxNoteBytes is below the 4,096 bytes of metadata that Kafka takes with an offset.
	maxNoteBytes = 3500
	maxHeld      = 100
	maxWindows   = 8
)

// progress is what a selection has done in one partition. Every selected letter before Next has
// been sent, apart from the exceptions in its other fields. It is stored as a committed offset,
// Next, with the rest as its metadata: change that only with progressVersion.
type progress struct {
	Next    int64 `json:"-"`
	Version int   `json:"aloe_replay"`
	// Held has, for each class of letters that was skipped, the offset from which it is unsent.
	Held map[string]int64 `json:"held,omitempty"`
	// Young says that from its offset on, letters at or after its time are unsent. They were
	// too new for a relative Until.
	Young *mark `json:"young,omitempty"`
	// Windows keep the time that a relative Since meant to an earlier run, for the letters
	// before that run's end. They are in the order of their offsets.
	Windows []mark `json:"windows,omitempty"`
}

type mark struct {
	Offset int64 `json:"offset"`
	Millis int64 `json:"time"`
}

func (m mark) time() time.Time { return time.UnixMilli(m.Millis) }

var errNotProgress = configError("it is not replay progress of version %d; use the program that wrote it, or start over", progressVersion)

func parseProgress(offset int64, metadata string) (progress, error) {
	p := progress{Next: offset}
	if err := json.Unmarshal([]byte(metadata), &p); err != nil || p.Version != progressVersion {
		return p, errNotProgress
	}
	return p, nil
}

// first returns the first offset that may hold an unsent letter.
func (p progress) first() int64 {
	first := p.Next
	for _, offset := range p.Held {
		first = min(first, offset)
	}
	if p.Young != nil {
		first = min(first, p.Young.Offset)
	}
	return first
}

func (p progress) unsent(l *Letter, offset int64) bool {
	if offset >= p.Next || p.Young != nil && offset >= p.Young.Offset && !l.Time.Before(p.Young.time()) {
		return true
	}
	from, held := p.Held[class(l)]
	return held && offset >= from
}

// class names the letters that any one run either can send, or skips, all alike.
func class(l *Letter) string {
	topic := ""
	if l.Source.System == systemKafka {
		topic = clip(l.Source.Topic, 250)
	}
	return fmt.Sprintf("%s:%s:%d", clip(l.Source.System, 50), topic, l.Replays)
}

// cursor follows one run through one partition.
type cursor struct {
	span
	old progress
	// at is the offset before which every letter has been sent, skipped or passed over.
	at      int64
	held    map[string]int64
	young   *mark
	windows []mark
}

func newCursor(s span, old progress, m *matcher) *cursor {
	s.start = min(max(s.start, old.first()), s.end)
	c := &cursor{span: s, old: old, at: s.start, held: map[string]int64{}}
	if m.Since.Ago != 0 {
		c.windows = slices.DeleteFunc(slices.Clone(old.Windows), func(w mark) bool { return w.Offset <= s.start })
		if n := len(c.windows); n == 0 || c.windows[n-1].Offset < s.end {
			c.windows = append(c.windows, mark{s.end, m.since.UnixMilli()})
		}
		if len(c.windows) > maxWindows { // the oldest widens to take in the next
			c.windows[1].Millis = min(c.windows[0].Millis, c.windows[1].Millis)
			c.windows = c.windows[1:]
		}
	}
	return c
}

// selects reports whether l is for this run to send, and notes it if it is for a later one.
func (c *cursor) selects(l *Letter, offset int64, m *matcher) bool {
	since := m.since
	if i := slices.IndexFunc(c.windows, func(w mark) bool { return offset < w.Offset }); i >= 0 {
		since = c.windows[i].time()
	}
	if l.Time.Before(since) || !m.matchesAtAnyTime(l) || !c.old.unsent(l, offset) {
		return false
	}
	if !m.tooNew(l) {
		return true
	}
	if m.Until.Ago != 0 && c.young == nil {
		c.young = &mark{offset, m.until.UnixMilli()}
	}
	return false
}

// hold notes that l was skipped. One class past the limit is enough to show where to stop.
func (c *cursor) hold(l *Letter, offset int64) {
	name := class(l)
	if _, ok := c.held[name]; !ok && len(c.held) <= maxHeld {
		c.held[name] = offset
	}
}

// progress returns what has been done so far, by this run and the earlier ones.
func (c *cursor) progress() progress {
	p := progress{Version: progressVersion, Next: max(c.old.Next, c.at), Held: maps.Clone(c.held), Young: c.young, Windows: c.windows}
	// The old exceptions stand in the part that this run has not reached.
	if c.at < c.old.Next {
		for name, from := range c.old.Held {
			from = max(from, c.at)
			if offset, ok := p.Held[name]; !ok || from < offset {
				p.Held[name] = from
			}
		}
		if old := c.old.Young; old != nil {
			young := mark{max(old.Offset, c.at), old.Millis}
			if p.Young != nil {
				young = mark{min(young.Offset, p.Young.Offset), min(young.Millis, p.Young.Millis)}
			}
			p.Young = &young
		}
	}
	// If the exceptions do not fit, Next falls back to the first that is left out.
	classes := slices.SortedFunc(maps.Keys(p.Held), func(a, b string) int { return cmp.Compare(p.Held[a], p.Held[b]) })
	for _, name := range slices.Backward(classes) {
		if p.Held[name] < p.Next && len(p.Held) <= maxHeld && len(marshal(p)) <= maxNoteBytes {
			break
		}
		p.Next = min(p.Next, p.Held[name])
		delete(p.Held, name)
	}
	if p.Young != nil && p.Young.Offset >= p.Next {
		p.Young = nil
	}
	return p
}
