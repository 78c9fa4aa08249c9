package ui

import (
	"cmp"
	"fmt"
	"html/template"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/cmd/aloe/internal/display"
	"github.com/aloestream/aloe/dlq"
)

// functions are those of the templates. html/template keeps users' text from becoming markup. It
// also goes through line or lines, which make visible what would hide or reorder other text.
var functions = template.FuncMap{
	"line":   line,
	"lines":  func(text string) string { return display.EscapeLines(cut(16<<10, text), "") },
	"text":   func(b []byte) string { return string(b) },
	"count":  display.Count,
	"plural": display.Plural,
	"length": func(n int) int64 { return int64(n) },
	"topic":  display.TopicName,
	"source": display.SourceName,
	"place":  func(p alo.Position) string { p.System = "kafka"; return display.SourceName(p) },
	"join":   strings.Join,
	"share":  func(part, whole int64) percent { return 100 * percent(part) / percent(max(whole, 1)) },

	"stamp":   func(t time.Time) string { return t.UTC().Format(time.DateTime) },
	"clock":   func(t time.Time) string { return t.UTC().Format(time.TimeOnly) },
	"since":   time.Since,
	"ago":     ago,
	"period":  period,
	"seconds": func(s float64) string { return period(time.Duration(s * float64(time.Second))) },

	"id":      dlq.IDOf,
	"key":     func(l dlq.Letter) string { return line(80, string(display.Readable(l.Key, l.KeyJSON))) },
	"cause":   func(l dlq.Letter) string { return line(300, cmp.Or(l.Error, l.Reason, "(no error)")) },
	"problem": problem,
	"remedy":  remedy,
	"finding": findingTitle,

	"systems":           func() []string { return slices.Sorted(maps.Keys(destinations)) },
	"defaultRate":       func() int { return dlq.DefaultRate },
	"defaultMaxReplays": func() int { return dlq.DefaultMaxReplays },
}

// line is at most n characters of a text, on one line.
func line(n int, text string) string {
	return display.Shorten(dlq.Printable(cut(utf8.UTFMax*(n+1), text)), n)
}

// cut keeps about n bytes of a text.
func cut(n int, text string) string {
	if len(text) <= n {
		return text
	}
	for i := 1; i < utf8.UTFMax && !utf8.RuneStart(text[n]); i++ {
		n--
	}
	return text[:n] + "…"
}

// period writes a duration in its largest unit that leaves two digits or so.
func period(d time.Duration) string {
	switch day := 24 * time.Hour; {
	case d < time.Second:
		return "<1 s"
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour && d != time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	default:
		return display.Count(int64(d/day)) + " days"
	}
}

func ago(t time.Time) string {
	age := time.Since(t)
	if age < 0 {
		return "in " + period(-age)
	}
	return period(age) + " ago"
}

// inForms rewords the fields that the library's errors name.
var inForms = strings.NewReplacer("Filter.SourceTime", `"Go by the source's time" under "More filters"`, "Queue.Registry", "--registry")

func problem(err error) string {
	return display.EscapeLines(cut(4<<10, inForms.Replace(err.Error())), "")
}
