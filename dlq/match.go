package dlq

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/alo"
)

// lookBack is how many offsets before the first letter at Since are read too. Letters that keep
// their source's time may have died since and still lie there, between transaction markers.
const lookBack = 100

// matcher is a Filter that has been checked, with its times resolved.
type matcher struct {
	Filter
	since, until time.Time
	// decodes is set if a letter's JSON has a say in whether it matches.
	decodes bool
	// sources has the items of Source.
	sources, kafkaSources []string
}

func (q *Queue) matcher(f Filter) (*matcher, error) {
	m, err := f.matcher(f.Scope.now())
	if err == nil {
		m.decodes = q.Registry != nil && (f.Key != nil || f.Value != "" || len(f.Fields) > 0)
	}
	return m, err
}

func (f Filter) matcher(now time.Time) (*matcher, error) {
	f.Reason, f.Error, f.Value = strings.ToLower(f.Reason), strings.ToLower(f.Error), strings.ToLower(f.Value)
	f.Partitions = slices.Compact(slices.Sorted(slices.Values(f.Partitions)))
	m := &matcher{Filter: f, since: f.Since.resolve(now), until: f.Until.resolve(now)}
	m.sources, m.kafkaSources = splitSources(f.Source)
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
	return !l.Time.Before(m.since) && !m.tooNew(l) && m.matchesEnvelope(l) && m.matchesKey(l) && m.matchesValue(l)
}

func (m *matcher) tooNew(l *Letter) bool { return !m.until.IsZero() && !l.Time.Before(m.until) }

// checkTime fails if l keeps the time of its source, and that does not settle whether it died
// within the range. It cannot have died before that time.
func (m *matcher) checkTime(l *Letter) error {
	if m.SourceTime || !l.Time.Before(m.since) && (m.until.IsZero() || m.tooNew(l)) || !l.KeepsSourceTime() || !m.hasPosition(l) {
		return nil
	}
	return configError("the letter at %d:%d is from Kafka %s, which gives it the time of its source record, so nothing says when it died; "+
		"select by offset, or by the source's time with Filter.SourceTime; "+
		"with message.timestamp.type=LogAppendTime on the topic, later letters have their own time",
		l.Partition, l.Offset, strings.ToUpper(l.Dialect[:1])+l.Dialect[1:])
}

// matchesEnvelope checks what is neither the letter's time, nor its key or value.
func (m *matcher) matchesEnvelope(l *Letter) bool {
	return m.hasPosition(l) && m.matchesSource(l.Source) && containsFold(l.Reason, m.Reason) && m.matchesError(l) && m.matchesHeaders(l) &&
		m.Scope.includes(l)
}

func (m *matcher) hasPosition(l *Letter) bool {
	return m.hasPartition(l.Partition) && l.Offset >= m.FromOffset && l.Offset < m.endOffset()
}

// splitSources returns the topics of a list. Spaces and semicolons part only the names of Kafka
// topics, which cannot have them. An MQTT topic may even have a comma, so the whole text counts too.
func splitSources(list string) (all, kafka []string) {
	all = append(all, list)
	for item := range strings.SplitSeq(list, ",") {
		all = append(all, strings.TrimSpace(item))
	}
	return all, strings.FieldsFunc(list, isListSeparator)
}

func (m *matcher) matchesSource(source alo.Position) bool {
	switch {
	case m.Source == "":
		return !m.UnknownSource || source.Topic == ""
	case source.Topic == "":
		return false
	case source.System == systemKafka && slices.Contains(m.kafkaSources, source.Topic):
		return true
	}
	return slices.ContainsFunc(m.sources, func(name string) bool {
		// Reports write a topic with its system, as in mqtt:sensors/7.
		rest, hasSystem := strings.CutPrefix(name, source.System)
		return equalText(source.Topic, name) || hasSystem && strings.HasPrefix(rest, ":") && equalText(source.Topic, rest[1:])
	})
}

func (m *matcher) matchesError(l *Letter) bool {
	if containsFold(l.Error, m.Error) {
		return true
	}
	for text := range l.Causes() {
		if containsFold(text, m.Error) {
			return true
		}
	}
	return false
}

func (m *matcher) matchesHeaders(l *Letter) bool {
	for name, values := range m.Headers {
		matches := func(h alo.Header) bool {
			return equalText(h.Key, name) &&
				(len(values) == 0 || slices.ContainsFunc(values, func(want string) bool { return equalText(string(h.Value), want) }))
		}
		if !slices.ContainsFunc(l.Headers, matches) && !slices.ContainsFunc(l.FailureHeaders, matches) {
			return false
		}
	}
	return true
}

func (m *matcher) matchesKey(l *Letter) bool {
	return m.Key == nil || m.hasKey(l) ||
		l.Key != nil && printsAs(string(l.Key), string(m.Key)) || l.KeyJSON != nil && printsAs(string(l.KeyJSON), string(m.Key))
}

// hasKey reports whether Key is the letter's key, its JSON, or the text of that.
func (m *matcher) hasKey(l *Letter) bool {
	if l.Key != nil && bytes.Equal(l.Key, m.Key) {
		return true
	}
	if l.KeyJSON == nil {
		return false
	}
	var text *string
	return sameJSON(l.KeyJSON, m.Key) || json.Unmarshal(l.KeyJSON, &text) == nil && text != nil && *text == string(m.Key)
}

func (m *matcher) matchesValue(l *Letter) bool {
	return (m.Value == "" || containsFold(string(searchedValue(l)), m.Value)) && hasFields(searchedValue(l), m.Fields)
}

func searchedValue(l *Letter) []byte {
	if l.ValueJSON != nil {
		return l.ValueJSON
	}
	return l.Value
}

func equalText(text, want string) bool { return text == want || printsAs(text, want) }

// printsAs reports whether want is text with some of its bytes escaped.
func printsAs(text, want string) bool {
	return len(text) < len(want) && strings.Contains(want, `\`) && Printable(text) == want
}

func containsFold(text, lower string) bool {
	return lower == "" || strings.Contains(strings.ToLower(text), lower) ||
		strings.Contains(lower, `\`) && strings.Contains(strings.ToLower(Printable(text)), lower)
}
