package kafkaprops

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/aloestream/aloe/stream/broker"
)

// file is a properties file that is being turned into a Config.
type file struct {
	unread   map[string]string
	lines    map[string]int // by the word that a line begins with
	mistakes []error
}

// setting is one line of a file. Its name is empty if the file does not have it.
type setting struct{ name, value string }

var (
	lineEnd     = regexp.MustCompile(`[ \t]*(\r\n?|\n)`)
	settingName = regexp.MustCompile(`^[a-z][a-z0-9_-]*(\.[a-zA-Z0-9_-]+)+$|^(acks|retries|debug|partitioner|log_level)$`)

	// A value in quotes or with a comment after it is a mistake, unless the setting can hold any text.
	decorated = regexp.MustCompile(`^".*"$|^'.*'$|\s[#;]`)
	freeText  = regexp.MustCompile(`\.(password|jaas\.config|pem|key|chain|certificates)$`)

	// A file is librdkafka's if it has a setting that Java lacks. Backslashes are then plain text.
	librdkafkaLine = regexp.MustCompile(`(?m)^\s*(sasl\.(username|password|mechanisms)|ssl\.(ca|certificate|key)\.location|metadata\.broker\.list)\s*=`)
	literalLine    = regexp.MustCompile(`(?m)^\s*(sasl|ssl)\.[a-z.]*(username|password|location)\s*=.*`)
)

func readFile(name string) (*file, error) {
	data, err := broker.ReadSettings(name)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, err
	}
	// A backslash continues a line only if a bare line feed follows it at once.
	text := lineEnd.ReplaceAllString(string(data)+"\n", "\n")
	if librdkafkaLine.MatchString(text) {
		text = literalLine.ReplaceAllStringFunc(text, strings.NewReplacer(`\`, `\\`).Replace)
	}
	parsed, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes([]byte(text))
	if err != nil {
		// The parser's message may quote a value, so only its line number is kept.
		var line int
		_, _ = fmt.Sscanf(err.Error(), "properties: Line %d", &line)
		return nil, fmt.Errorf(`%s: line %d is not name=value, or has a backslash that must be written \\`, name, line)
	}
	f := &file{unread: parsed.Map(), lines: map[string]int{}}
	if len(f.unread) == 0 {
		return nil, errors.New(name + " has no settings")
	}
	for i, line := range strings.Split(text, "\n") {
		if words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\f=:", r) }); len(words) > 0 {
			f.lines[words[0]] = i + 1
		}
	}
	return f, nil
}

func (f *file) has(name string) bool {
	_, found := f.unread[name]
	return found
}

// take returns the setting that has one of the names, and counts it as read.
func (f *file) take(names ...string) (found setting) {
	for _, name := range names {
		if !f.has(name) {
			continue
		}
		value := strings.TrimSpace(f.unread[name])
		delete(f.unread, name)
		if strings.ContainsRune(value, utf8.RuneError) {
			f.refuse(name, "has a character that cannot be read; save the file as UTF-8")
		}
		if decorated.MatchString(value) && !freeText.MatchString(name) {
			f.refuse(name, "has quotes around its value or a comment after it, which a properties file takes as part of the value")
		}
		if found.name != "" && found.value != value {
			f.refuse(name, "contradicts %s", found.name)
		}
		found = setting{name, value}
	}
	return found
}

// unreadWith returns the names of the unread settings that begin with one of the prefixes.
func (f *file) unreadWith(prefixes ...string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.unread)), func(name string) bool { return !hasPrefix(name, prefixes...) })
}

// skip counts the settings that begin with one of the prefixes as read.
func (f *file) skip(prefixes ...string) {
	maps.DeleteFunc(f.unread, func(name, _ string) bool { return hasPrefix(name, prefixes...) })
}

func hasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// refuseUnread refuses the settings that matter among those that nothing has read.
func (f *file) refuseUnread(matters func(name string) bool) {
	for _, name := range f.unreadWith("") {
		switch {
		case !matters(name):
		case !settingName.MatchString(name):
			// It may be the rest of a secret, so it is known only by its place.
			place := "a line"
			if line, known := f.lines[name]; known {
				place = fmt.Sprint("line ", line)
			}
			f.refuse(place, `does not begin with the name of a Kafka setting; if it continues a value, the line before must end with \`)
		case strings.TrimSpace(f.unread[name]) != "":
			f.refuse(name, "cannot be honoured; %s", adviceOn(name))
		}
	}
}
