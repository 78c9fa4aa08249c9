package streamenv

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"
	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"
)

// parsers read a value, or one item of a list or a map, as people type it.
var parsers = map[reflect.Type]env.ParserFunc{
	reflect.TypeFor[string]():        trimmed(func(s string) (string, error) { return s, nil }),
	reflect.TypeFor[bool]():          trimmed(parseBool),
	reflect.TypeFor[time.Duration](): trimmed(parseDuration),
	reflect.TypeFor[int]():           trimmed(parseInteger[int]),
	reflect.TypeFor[int32]():         trimmed(parseInteger[int32]),
	reflect.TypeFor[int64]():         trimmed(parseInteger[int64]),
}

// timeType cannot be among the parsers, since the env package prefers a type's own UnmarshalText.
var timeType = reflect.TypeFor[time.Time]()

func trimmed[T any](parse func(string) (T, error)) env.ParserFunc {
	return func(s string) (any, error) { return parse(strings.TrimSpace(s)) }
}

func parseBool(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "t", "yes", "on", "1":
		return true, nil
	case "false", "f", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", s)
}

func parseDuration(s string) (time.Duration, error) {
	d, err := str2duration.ParseDuration(s)
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration such as 500ms, 90s, 2h30m or 7d", s)
	}
	return d, nil
}

// size matches a number with a unit that can only mean bytes. A bare "5m" could be minutes.
var size = regexp.MustCompile(`(?i)^\d+(\.\d+)? ?(b|[kmgt](b|i|ib))$`)

func parseInteger[T int | int32 | int64](s string) (T, error) {
	digits := s
	if size.MatchString(s) {
		bytes, err := humanize.ParseBytes(s)
		if err != nil {
			return 0, fmt.Errorf("%q is out of range", s)
		}
		digits = strconv.FormatUint(bytes, 10)
	}
	n, err := strconv.ParseInt(digits, 10, reflect.TypeFor[T]().Bits())
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%q is out of range", s)
	case err != nil:
		return 0, fmt.Errorf("%q is neither a whole number nor a size such as 64MiB", s)
	}
	return T(n), nil
}

var (
	// These match the space after a number or a duration, up to the start of the next item.
	spaceInList = regexp.MustCompile(`([^\s,])\s+([-+.\d])`)
	spaceInMap  = regexp.MustCompile(`(:\s*[-+.\d][^\s,]*)\s+([^\s,:]+:)`)
)

// rewrite puts the variables of t's fields into the forms that the env package reads.
func rewrite(t reflect.Type, prefix string, variables map[string]string) {
	if t.Kind() != reflect.Struct {
		return
	}
	for field := range t.Fields() {
		rewrite(field.Type, prefix+field.Tag.Get("envPrefix"), variables)
		key, options, _ := strings.Cut(field.Tag.Get("env"), ",")
		switch value, set := variables[prefix+key]; {
		case !set || strings.Contains(options, "file"):
		case field.Type == timeType:
			if date, err := time.Parse(time.DateOnly, value); err == nil {
				variables[prefix+key] = date.Format(time.RFC3339)
			}
		default:
			variables[prefix+key] = separateByCommas(field, value)
		}
	}
}

// separateByCommas lets spaces part the items of a list or a map of numbers or durations too.
// Text is left alone, since a space can belong to it, as it can to an MQTT filter.
func separateByCommas(field reflect.StructField, value string) string {
	space := map[reflect.Kind]*regexp.Regexp{reflect.Slice: spaceInList, reflect.Map: spaceInMap}[field.Type.Kind()]
	if space == nil || field.Tag.Get("envSeparator") != "" {
		return value
	}
	if item := reflect.Zero(field.Type.Elem()); !item.CanInt() && !item.CanFloat() {
		return value
	}
	// Neighbouring matches overlap, so one pass finds only every other one.
	for range 2 {
		value = space.ReplaceAllString(value, "$1,$2")
	}
	return value
}
