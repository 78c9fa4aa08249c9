// Package display writes what the terminal and the browser both show, so that they say it alike.
package display

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq"
)

// EscapeLines is [dlq.Printable] that keeps line breaks and tabs, and indents each line after the first.
func EscapeLines(text, indent string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		cells := strings.Split(line, "\t")
		for j, cell := range cells {
			cells[j] = dlq.Printable(cell)
		}
		lines[i] = strings.Join(cells, "\t")
	}
	return strings.Join(lines, "\n"+indent)
}

// Shorten cuts text to n characters, if n is positive.
func Shorten(text string, n int) string {
	if n <= 0 || utf8.RuneCountInString(text) <= n {
		return text
	}
	return string([]rune(text)[:n-1]) + "…"
}

// Count writes n with thousands separators.
func Count(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Plural writes n and the thing that it counts.
func Plural(n int64, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return Count(n) + " " + thing + "s"
}

// TopicName names a topic, with its system unless that is Kafka.
func TopicName(system, topic string) string {
	switch {
	case topic == "":
		return "(unknown)"
	case system == "kafka":
		return dlq.Printable(topic)
	}
	return dlq.Printable(system + ":" + topic)
}

// SourceName is topic/partition:offset, as far as they are known.
func SourceName(p alo.Position) string {
	name := TopicName(p.System, p.Topic)
	if p.Partition >= 0 {
		name += fmt.Sprintf("/%d", p.Partition)
		if p.Offset >= 0 {
			name += fmt.Sprintf(":%d", p.Offset)
		}
	}
	return name
}

// Readable returns a payload's JSON, if it has any, and else its bytes.
func Readable(payload, json []byte) []byte {
	if json != nil {
		return json
	}
	return payload
}
