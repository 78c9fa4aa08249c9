package dlq

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/xhit/go-str2duration/v2"

	"github.com/aloestream/aloe/dlq/internal/stamp"
)

// Set adds a condition as a person types it. The names are those of the flags of "aloe dlq":
//
//	reason, error, value   timeout
//	source                 orders,refunds
//	key                    order-42
//	field                  customer.id=42
//	header                 tenant=acme
//	since, until           2h, or a time; see [ParseMoment]
//	partition              0,2
//	offset                 5, 5-9, 5- or -9
//	state                  open, replayed, dismissed or all
//
// Each call adds to source, field, header and partition. The others refuse a second, different
// value. Only a key may be empty. An error says what to write, and leaves f as it was.
func (f *Filter) Set(name, text string) error {
	if strings.TrimSpace(text) == "" && name != "key" {
		return errors.New("it is empty") // as from an unset variable of the shell's, which must not select everything
	}
	switch name {
	case "reason":
		return setOnce(&f.Reason, uncut(text))
	case "error":
		return setOnce(&f.Error, uncut(text))
	case "value":
		return setOnce(&f.Value, uncut(text))
	case "source":
		return f.addSources(text)
	case "key":
		return f.setKey(text)
	case "field":
		return addCondition(&f.Fields, text, fieldPath)
	case "header":
		return addCondition(&f.Headers, text, strings.TrimSpace)
	case "since":
		return setMoment(&f.Since, text)
	case "until":
		return setMoment(&f.Until, text)
	case "partition":
		partitions, err := ParsePartitions(text)
		f.Partitions = append(slices.Clip(f.Partitions), partitions...)
		return err
	case "offset":
		return f.setOffsets(text)
	case "state":
		var state State
		if err := state.UnmarshalText([]byte(text)); err != nil {
			return err
		}
		return setOnce(&f.State, state)
	}
	return fmt.Errorf("there is no filter %q", name)
}

var errTwice = errors.New("it takes one value, and was given two")

func setOnce[T comparable](to *T, value T) error {
	var unset T
	if *to != unset && *to != value {
		return errTwice
	}
	*to = value
	return nil
}

// ellipsis ends a text that a table has cut short, to no fewer than minCutKey characters if it is a key.
const (
	ellipsis  = "…"
	minCutKey = 32
)

// uncut removes the mark from a text that was copied from a table.
func uncut(text string) string {
	if start := strings.TrimSuffix(text, ellipsis); start != "" {
		return start
	}
	return text
}

func (f *Filter) setKey(text string) error {
	switch {
	case strings.HasSuffix(text, ellipsis) && utf8.RuneCountInString(text) >= minCutKey:
		return errors.New("the key has been cut short; show the letter, and copy its whole key")
	case f.Key != nil && string(f.Key) != text:
		return errTwice
	}
	f.Key = append([]byte{}, text...)
	return nil
}

func isListSeparator(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }

func (f *Filter) addSources(text string) error {
	switch {
	case strings.TrimFunc(text, isListSeparator) == "":
		return errors.New("write topics, such as orders,refunds")
	case f.Source == "" || f.Source == text:
		f.Source = text
	default:
		f.Source += "," + text
	}
	return nil
}

var (
	// A name and its value are parted by an equals sign, or as a letter's headers are shown.
	conditionSeparator = regexp.MustCompile(`\s+=\s*|=|: `)
	otherComparison    = regexp.MustCompile(`^[^=]*?(==|[!~]=|=~|[<>])`)
)

// addCondition adds NAME or NAME=VALUE to a copy of the conditions, which copies of the filter may share.
func addCondition(to *map[string][]string, text string, cleanName func(string) string) error {
	parts := conditionSeparator.Split(text, 2)
	name, values := cleanName(parts[0]), parts[1:]
	if name == "" || otherComparison.MatchString(text[:min(len(text), len(parts[0])+3)]) {
		return errors.New("write NAME=VALUE, or NAME for any value; there is no other comparison")
	}
	conditions := map[string][]string{}
	maps.Copy(conditions, *to)
	conditions[name] = slices.Concat(conditions[name], values)
	*to = conditions
	return nil
}

var pathBrackets = strings.NewReplacer("[]", "", "[*]", "", "[", ".", "]", "")

// fieldPath also takes a path as jq and JSONPath write it, such as .items[0].sku.
func fieldPath(text string) string {
	return strings.Trim(pathBrackets.Replace(strings.TrimPrefix(strings.TrimSpace(text), "$.")), ".")
}

// ParsePartitions reads a list of partitions, such as "0,2".
func ParsePartitions(text string) (partitions []int32, _ error) {
	for item := range strings.SplitSeq(text, ",") {
		p, err := strconv.ParseUint(strings.TrimSpace(item), 10, 31)
		if err != nil {
			return nil, errors.New("write numbers with commas between them, such as 0,2")
		}
		partitions = append(partitions, int32(p))
	}
	return partitions, nil
}

func (f *Filter) setOffsets(text string) error {
	first, last, isRange := strings.Cut(text, "-")
	if first, last = strings.TrimSpace(first), strings.TrimSpace(last); !isRange {
		last = first
	}
	from, fromErr := strconv.ParseUint(first, 10, 62)
	to, toErr := strconv.ParseUint(last, 10, 62)
	if first+last == "" || first != "" && fromErr != nil || last != "" && toErr != nil {
		return errors.New("write 5, 5-9, 5- or -9: one offset or one range")
	}
	bounds := [2]int64{f.FromOffset, f.BeforeOffset}
	given := [2]int64{int64(from), 0}
	if last != "" {
		given[1] = int64(to) + 1
	}
	err := setOnce(&bounds, given)
	f.FromOffset, f.BeforeOffset = bounds[0], bounds[1]
	return err
}

func setMoment(to *Moment, text string) error {
	moment, err := ParseMoment(text)
	if err != nil || moment.canonical() == to.canonical() {
		return err
	}
	return setOnce(to, moment)
}

// months matches an age whose first unit is a capital M. After hours or days, that is a minute.
var months = regexp.MustCompile(`^[\d.]+M($|[^Ss])`)

// ParseMoment reads an age such as "90m", "2h", "1d12h" or "2w", a date, or a date and time as
// in RFC 3339. A time without a zone is in UTC. It refuses "1M", which may be a month or a minute.
func ParseMoment(text string) (Moment, error) {
	text = strings.TrimSpace(text)
	if months.MatchString(text) {
		return Moment{}, fmt.Errorf("%q may mean months or minutes; write days, as in 30d, or minutes, as in 1m", text)
	}
	if ago, err := str2duration.ParseDuration(strings.ToLower(text)); err == nil && ago > 0 {
		return Moment{Ago: ago}, nil
	}
	if at, ok := stamp.Parse(text); ok && !at.IsZero() {
		return Moment{At: at}, nil
	}
	return Moment{}, fmt.Errorf("%q is neither an age such as 2h or 7d, nor a time such as 2026-03-01 or 2026-03-01T14:30:00Z", text)
}
