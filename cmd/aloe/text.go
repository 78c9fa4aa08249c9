package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq"
)

// escape makes text safe for a terminal, and one line long.
func escape(text string) string { return dlq.Printable(text) }

// escapeLines is escape that keeps line breaks and tabs, and indents each line after the first.
func escapeLines(text, indent string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		cells := strings.Split(line, "\t")
		for j, cell := range cells {
			cells[j] = escape(cell)
		}
		lines[i] = strings.Join(cells, "\t")
	}
	return strings.Join(lines, "\n"+indent)
}

// writeJSON writes v on one line. It also escapes the controls that JSON allows in a string.
func writeJSON(w io.Writer, v any) error {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	safe := make([]byte, 0, b.Len())
	for _, r := range b.String() {
		if r < 0x7F || unicode.IsGraphic(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	_, err := w.Write(safe)
	return err
}

// shorten cuts text to n characters, if n is positive.
func shorten(text string, n int) string {
	if n <= 0 || utf8.RuneCountInString(text) <= n {
		return text
	}
	return string([]rune(text)[:n-1]) + "…"
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// cell is text for a table, where an empty one would hide a column from awk.
func cell(text string) string { return cmp.Or(escape(text), "-") }

// count writes n with thousands separators.
func count(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// plural writes n and the thing that it counts.
func plural(n int64, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return count(n) + " " + thing + "s"
}

func letters(n int64) string { return plural(n, "dead letter") }

// topicName names a topic, with its system unless that is Kafka.
func topicName(system, topic string) string {
	switch {
	case topic == "":
		return "(unknown)"
	case system == "kafka":
		return escape(topic)
	}
	return escape(system + ":" + topic)
}

// sourceName is topic/partition:offset, as far as they are known.
func sourceName(p alo.Position) string {
	name := topicName(p.System, p.Topic)
	if p.Partition >= 0 {
		name += fmt.Sprintf("/%d", p.Partition)
		if p.Offset >= 0 {
			name += fmt.Sprintf(":%d", p.Offset)
		}
	}
	return name
}
