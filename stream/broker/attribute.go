package broker

import (
	"bytes"
	"slices"

	"github.com/aloestream/aloe/alo"
)

// Attribute is a header on a broker whose headers have types.
type Attribute = struct {
	Name  string
	Value []byte
	// Type is the broker's name for the type. It is empty if the value is plain text or plain bytes.
	Type string
}

// HeadersOf returns attributes as headers. One that has a type is followed by a header with that type,
// whose key is typePrefix and the attribute's name.
func HeadersOf(attributes []Attribute, typePrefix string) (headers []alo.Header) {
	for _, a := range attributes {
		if headers = append(headers, alo.Header{Key: a.Name, Value: a.Value}); a.Type != "" {
			headers = append(headers, alo.Header{Key: typePrefix + a.Name, Value: []byte(a.Type)})
		}
	}
	return headers
}

// AttributesOf is the inverse of [HeadersOf].
func AttributesOf(headers []alo.Header, typePrefix string) (attributes []Attribute) {
	for _, h := range headers {
		if n := len(attributes); n > 0 && attributes[n-1].Type == "" && len(h.Value) > 0 && h.Key == typePrefix+attributes[n-1].Name {
			attributes[n-1].Type = string(h.Value)
		} else {
			attributes = append(attributes, Attribute{Name: h.Key, Value: h.Value})
		}
	}
	return attributes
}

// WithHeaders returns a copy of the attributes that ends with the headers, in place of any that had the same names.
func WithHeaders(attributes []Attribute, headers []alo.Header) []Attribute {
	kept := slices.DeleteFunc(slices.Clone(attributes), func(a Attribute) bool {
		return slices.ContainsFunc(headers, func(h alo.Header) bool { return h.Key == a.Name })
	})
	for _, h := range headers {
		kept = append(kept, Attribute{Name: h.Key, Value: h.Value})
	}
	return kept
}

// CloneAttributes returns a copy that shares no bytes with the original.
func CloneAttributes(attributes []Attribute) []Attribute {
	attributes = slices.Clone(attributes)
	for i, a := range attributes {
		attributes[i].Value = bytes.Clone(a.Value)
	}
	return attributes
}
