package rabbitmq

import (
	"encoding/json"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/aloestream/aloe/alo"
)

// The names that [headerMap] adds.
const (
	// headerKey has the message's key.
	headerKey = "aloe-key"
	// headerLayout has what a map cannot say of a message, as JSON. docs/formats.md defines it.
	headerLayout = "aloe-layout"
)

// reserved has the names that a message's own headers cannot have in the map. By CC and BCC the broker
// would send the message to further queues, and the counts would be taken for the broker's own.
var reserved = []string{"", headerKey, headerLayout, "CC", "BCC", headerDeliveryCount, headerEarlierCount}

// layout is version 1 of the value of headerLayout.
type layout struct {
	Version int `json:"v"`
	// Order has the names of the headers in their order. An empty name stands for the next of Inline.
	Order []string `json:"order,omitempty"`
	// Inline has the name and the value of each header that is not in the map.
	Inline    [][2][]byte `json:"inline,omitempty"`
	NullValue bool        `json:"nullValue,omitempty"`
}

// headerMap returns the key and the headers of m as a map, which is all that AMQP has for them.
// Each name has its last value there, unless it is reserved.
// The key is in the header aloe-key. What is left, such as the order, is in aloe-layout,
// so that [restoreHeaders] loses nothing.
func headerMap(m alo.Message) map[string][]byte {
	flat := make(map[string][]byte, len(m.Headers)+2)
	l := layout{Version: 1, Order: make([]string, len(m.Headers)), NullValue: m.Value == nil}
	for i, h := range slices.Backward(m.Headers) {
		_, repeated := flat[h.Key]
		if repeated || slices.Contains(reserved, h.Key) || len(h.Key) > maxName || !utf8.ValidString(h.Key) {
			l.Inline = append(l.Inline, [2][]byte{[]byte(h.Key), h.Value})
		} else {
			flat[h.Key], l.Order[i] = h.Value, h.Key
		}
	}
	if slices.Reverse(l.Inline); l.NullValue || len(l.Inline) > 0 || !slices.IsSorted(l.Order) {
		flat[headerLayout], _ = json.Marshal(l) // it has no type that could fail
	}
	if m.Key != nil {
		flat[headerKey] = m.Key
	}
	return flat
}

// restoreHeaders is the inverse of [headerMap]. It returns m with its key set and the headers added,
// and empties flat. The names that no layout lists come last, in the order of the alphabet.
// A layout that cannot be read is a header like any other.
func restoreHeaders(m alo.Message, flat map[string][]byte) alo.Message {
	m.Key = flat[headerKey]
	delete(flat, headerKey)
	var l layout
	if text, ok := flat[headerLayout]; ok && json.Unmarshal(text, &l) == nil && l.Version == 1 {
		delete(flat, headerLayout)
	} else {
		l = layout{}
	}
	if l.NullValue && len(m.Value) == 0 {
		m.Value = nil
	}
	take := func(name string) {
		if value, ok := flat[name]; ok {
			m.Headers = append(m.Headers, alo.Header{Key: name, Value: value})
			delete(flat, name)
		}
	}
	for _, name := range l.Order {
		if name == "" && len(l.Inline) > 0 {
			m.Headers, l.Inline = append(m.Headers, alo.Header{Key: string(l.Inline[0][0]), Value: l.Inline[0][1]}), l.Inline[1:]
		} else {
			take(name)
		}
	}
	if len(flat) > 0 {
		for _, name := range slices.Sorted(maps.Keys(flat)) {
			take(name)
		}
	}
	return m
}
