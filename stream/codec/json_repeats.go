package codec

import (
	"bytes"
	"reflect"
	"slices"
	"unicode/utf8"
)

// clearsSlice returns a test for the payloads that may set a slice within type t and then clear it, by repeating
// its key. go-json keeps the old elements through an empty array, and old bytes through a null.
func clearsSlice(t reflect.Type) func(payload []byte) bool {
	has := func(match func(reflect.Type) bool) bool {
		return hasPart(t, func(t reflect.Type, _ reflect.StructTag) bool { return t.Kind() == reflect.Slice && match(t.Elem()) }, map[reflect.Type]bool{})
	}
	hasSlice := has(func(reflect.Type) bool { return true })
	hasBytes := has(func(element reflect.Type) bool { return element.Kind() == reflect.Uint8 })
	return func(payload []byte) bool {
		return (hasSlice && hasEmptyArray(payload) || hasBytes && bytes.Contains(payload, []byte("null"))) && mayRepeatKey(payload)
	}
}

// hasEmptyArray also finds one within a string.
func hasEmptyArray(payload []byte) bool {
	for {
		i := bytes.IndexByte(payload, '[')
		if i < 0 {
			return false
		}
		if payload = bytes.TrimLeft(payload[i+1:], " \t\r\n"); len(payload) > 0 && payload[0] == ']' {
			return true
		}
	}
}

// mayRepeatKey reports false only if no object of a valid payload has two keys that could name one field.
// It does not compare keys that have an escape or are not ASCII, nor those of a very large object.
func mayRepeatKey(payload []byte) bool {
	const mostKeys = 128
	keys := make([][]byte, 0, 32) // of the open objects
	starts := make([]int, 0, 16)  // where each of those has its first key
	var last []byte               // the last string
	for i := 0; i < len(payload); i++ {
		switch c, open := payload[i], len(starts)-1; {
		case c == '"':
			from := i + 1
			for i++; i < len(payload) && payload[i] != '"'; i++ {
				if payload[i] == '\\' {
					i++
				}
			}
			last = payload[from:min(i, len(payload))]
		case c == '{':
			starts = append(starts, len(keys))
		case c == '}' && open >= 0:
			keys, starts = keys[:starts[open]], starts[:open]
		case c == ':' && open >= 0:
			siblings := keys[starts[open]:]
			if len(siblings) == mostKeys || slices.ContainsFunc(last, func(b byte) bool { return b == '\\' || b >= utf8.RuneSelf }) ||
				slices.ContainsFunc(siblings, func(key []byte) bool { return len(key) == len(last) && bytes.EqualFold(key, last) }) {
				return true
			}
			keys = append(keys, last)
		}
	}
	return false
}
