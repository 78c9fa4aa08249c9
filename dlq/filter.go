package dlq

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloestream/aloe/dlq/internal/stamp"
)

// Filter selects the letters that meet all of its conditions. The zero Filter selects all.
type Filter struct {
	// Reason and Error are text that the letter's field must contain, in either case.
	Reason, Error string
	// Source is the topic that the letter first came from.
	Source string
	// UnknownSource selects the letters that name none.
	UnknownSource bool
	// Key, unless nil, is the letter's whole key. With [Queue.Registry] it may also be the key's
	// JSON, or the text of a key that is a string.
	Key []byte
	// Value is text that the letter's value must contain, in either case. With [Queue.Registry],
	// a value that has a schema is searched as JSON.
	Value string
	// Since and Until bound the letter's Time. Since is included, and Until is not.
	Since, Until Moment
	// Partitions are partitions of the dead-letter topic.
	Partitions []int32
	// FromOffset and BeforeOffset bound the offset in each of them. FromOffset is included,
	// and BeforeOffset is not. Zero is no bound.
	FromOffset, BeforeOffset int64
}

// Moment is a time, either absolute or counted back from the start of each call that uses it.
// The zero Moment is no bound.
type Moment struct {
	At  time.Time
	Ago time.Duration
}

var days = regexp.MustCompile(`^(\d{1,5})d(.*)$`)

// ParseMoment reads a duration such as "90m", "2h" or "1d12h", a date, or a date and time as
// in RFC 3339. A time without a zone is in UTC.
func ParseMoment(text string) (Moment, error) {
	text = strings.TrimSpace(text)
	duration := strings.ToLower(text)
	if match := days.FindStringSubmatch(duration); match != nil {
		n, _ := strconv.Atoi(match[1])
		duration = strconv.Itoa(24*n) + "h" + match[2]
	}
	if ago, err := time.ParseDuration(duration); err == nil && ago > 0 {
		return Moment{Ago: ago}, nil
	}
	if at, ok := stamp.Parse(text); ok {
		return Moment{At: at}, nil
	}
	return Moment{}, fmt.Errorf("%q is neither an age such as 2h or 7d, nor a time such as 2026-03-01 or 2026-03-01T14:30:00Z", text)
}

func (m Moment) resolve(now time.Time) time.Time {
	if m.Ago != 0 {
		return now.Add(-m.Ago).Truncate(time.Millisecond) // as precise as Kafka's times
	}
	return m.At
}

// canonical is the same for every way of writing one moment.
func (m Moment) canonical() string {
	switch {
	case m.Ago != 0:
		return m.Ago.String()
	case m.At.IsZero():
		return ""
	}
	return m.At.UTC().Format(time.RFC3339Nano)
}

// matcher is a Filter that has been checked, with its times resolved.
type matcher struct {
	Filter
	since, until time.Time
	// decodes is set if a letter's JSON has a say in whether it matches.
	decodes bool
}

func (q *Queue) matcher(f Filter) (*matcher, error) {
	m, err := f.matcher(time.Now())
	if err == nil {
		m.decodes = q.Registry != nil && (f.Key != nil || f.Value != "")
	}
	return m, err
}

func (f Filter) matcher(now time.Time) (*matcher, error) {
	f.Reason, f.Error, f.Value = strings.ToLower(f.Reason), strings.ToLower(f.Error), strings.ToLower(f.Value)
	f.Partitions = slices.Compact(slices.Sorted(slices.Values(f.Partitions)))
	m := &matcher{Filter: f, since: f.Since.resolve(now), until: f.Until.resolve(now)}
	switch {
	case f.Source != "" && f.UnknownSource:
		return nil, configError("no letter has both the source %q and an unknown one", f.Source)
	case f.FromOffset < 0 || f.BeforeOffset < 0:
		return nil, configError("an offset is negative")
	case f.FromOffset >= m.endOffset():
		return nil, configError("the range of offsets ends before it begins")
	case f.Since.Ago < 0 || f.Until.Ago < 0:
		return nil, configError("an age is negative")
	case !m.until.IsZero() && !m.since.Before(m.until):
		return nil, configError("the range of time ends (%s) before it begins (%s)",
			m.until.UTC().Format(time.RFC3339), m.since.UTC().Format(time.RFC3339))
	}
	return m, nil
}

func (m *matcher) endOffset() int64 {
	if m.BeforeOffset == 0 {
		return math.MaxInt64
	}
	return m.BeforeOffset
}

func (m *matcher) hasPartition(p int32) bool {
	return len(m.Partitions) == 0 || slices.Contains(m.Partitions, p)
}

func (m *matcher) matches(l *Letter) bool {
	return !l.Time.Before(m.since) && !m.tooNew(l) && m.matchesAtAnyTime(l)
}

func (m *matcher) tooNew(l *Letter) bool { return !m.until.IsZero() && !l.Time.Before(m.until) }

func (m *matcher) matchesAtAnyTime(l *Letter) bool {
	return m.matchesEnvelope(l) && m.matchesKey(l) && m.matchesValue(l)
}

func (m *matcher) matchesKey(l *Letter) bool {
	if m.Key == nil || l.Key != nil && bytes.Equal(l.Key, m.Key) {
		return true
	}
	if l.KeyJSON == nil {
		return false
	}
	var text *string
	return sameJSON(l.KeyJSON, m.Key) || json.Unmarshal(l.KeyJSON, &text) == nil && text != nil && *text == string(m.Key)
}

func (m *matcher) matchesValue(l *Letter) bool {
	if m.Value == "" {
		return true
	}
	if l.ValueJSON != nil {
		return containsFold(string(l.ValueJSON), m.Value)
	}
	return containsFold(string(l.Value), m.Value)
}

// matchesEnvelope checks what is neither the letter's time, nor its key or value.
func (m *matcher) matchesEnvelope(l *Letter) bool {
	return m.hasPartition(l.Partition) && l.Offset >= m.FromOffset && l.Offset < m.endOffset() &&
		(m.Source == "" || l.Source.Topic == m.Source) &&
		(!m.UnknownSource || l.Source.Topic == "") &&
		containsFold(l.Reason, m.Reason) && containsFold(l.Error, m.Error)
}

func containsFold(text, lower string) bool {
	return lower == "" || strings.Contains(strings.ToLower(text), lower)
}
