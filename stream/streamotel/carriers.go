package streamotel

import (
	"slices"
	"strings"

	"github.com/aloestream/aloe/alo"
)

// headers lets a propagator read a message's headers.
type headers []alo.Header

// Get returns the value of the last header with the key.
func (hs headers) Get(key string) string {
	var value []byte
	for _, h := range hs {
		if strings.EqualFold(h.Key, key) { // gateways from HTTP write Traceparent
			value = h.Value
		}
	}
	return string(value)
}

// Set does nothing, since a received message must not be written to.
func (headers) Set(string, string) {}

func (hs headers) Keys() []string {
	keys := make([]string, len(hs))
	for i, h := range hs {
		keys[i] = h.Key
	}
	return keys
}

const traceparentLength = 55

// newHeaders lets a propagator write the headers of one message. It has room for a traceparent,
// so that the usual message takes one allocation.
type newHeaders struct {
	headers
	first      [1]alo.Header
	firstValue [traceparentLength]byte
}

func (n *newHeaders) Set(key, value string) {
	if n.headers == nil {
		n.first[0] = alo.Header{Key: key, Value: slices.Clip(append(n.firstValue[:0], value...))}
		n.headers = n.first[:]
		return
	}
	n.headers = alo.Message{Headers: n.headers}.WithHeaders(alo.Header{Key: key, Value: []byte(value)}).Headers
}
