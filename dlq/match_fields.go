package dlq

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// hasFields reports whether text is JSON that has the fields of [Filter.Fields].
func hasFields(text []byte, fields map[string][]string) bool {
	if len(fields) == 0 {
		return true
	}
	document, ok := decodeJSON(bytes.TrimPrefix(text, []byte("\uFEFF")))
	for path, values := range fields {
		ok = ok && hasField(document, path, values)
	}
	return ok
}

// decodeJSON keeps numbers as they are written, so that a long ID is not rounded.
func decodeJSON(text []byte) (value any, ok bool) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	ok = json.Valid(text) && decoder.Decode(&value) == nil
	return value, ok
}

// hasField reports whether the path leads from node to one of the values.
func hasField(node any, path string, values []string) bool {
	if path == "" && (len(values) == 0 || slices.ContainsFunc(values, func(want string) bool { return isValue(node, want) })) {
		return true
	}
	switch node := node.(type) {
	case map[string]any:
		for name, child := range node { // A name may have dots of its own.
			rest, found := strings.CutPrefix(path, name)
			if found && name != "" && (rest == "" || rest[0] == '.') && hasField(child, strings.TrimPrefix(rest, "."), values) {
				return true
			}
		}
	case []any:
		first, rest, _ := strings.Cut(path, ".")
		if i, err := strconv.ParseUint(first, 10, 31); err == nil {
			return int(i) < len(node) && hasField(node[i], rest, values)
		}
		return slices.ContainsFunc(node, func(item any) bool { return hasField(item, path, values) })
	}
	return false
}

// isValue reports whether want is a value's JSON, or the text of a string.
func isValue(value any, want string) bool {
	switch value := value.(type) {
	case string:
		if equalText(value, want) {
			return true
		}
	case json.Number:
		return trimFraction(string(value)) == trimFraction(want)
	}
	text, _ := json.Marshal(value) // It was decoded from JSON.
	return sameJSON(text, []byte(want))
}

// trimFraction makes 12.5 of 12.50, and 12 of 12.0.
func trimFraction(number string) string {
	if strings.Count(number, ".") != 1 || strings.ContainsAny(number, "eE") {
		return number
	}
	return strings.TrimSuffix(strings.TrimRight(number, "0"), ".")
}
