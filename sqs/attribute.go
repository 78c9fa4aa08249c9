package sqs

import (
	"bytes"
	"slices"

	"github.com/aloestream/aloe/alo"
)

// HeaderTypePrefix begins a header that follows the header of an attribute with a type such as Number, in a
// source message and on other brokers. The attribute's name completes it, and its value is the type.
const HeaderTypePrefix = "sqs-type:"

// Attribute is a message attribute.
type Attribute struct {
	Name  string
	Value []byte
	// Type is String, Number or Binary, perhaps with a label, as in "Number.float". An empty type stands
	// for String if SQS allows the value as text, and otherwise for Binary.
	Type string
}

// headersOf returns attributes as headers. One that has a type is followed by a header with that type.
func headersOf(attributes []Attribute) (headers []alo.Header) {
	for _, a := range attributes {
		if headers = append(headers, alo.Header{Key: a.Name, Value: a.Value}); a.Type != "" {
			headers = append(headers, alo.Header{Key: HeaderTypePrefix + a.Name, Value: []byte(a.Type)})
		}
	}
	return headers
}

// attributesOf is the inverse of [headersOf].
func attributesOf(headers []alo.Header) (attributes []Attribute) {
	for _, h := range headers {
		if n := len(attributes); n > 0 && attributes[n-1].Type == "" && len(h.Value) > 0 && h.Key == HeaderTypePrefix+attributes[n-1].Name {
			attributes[n-1].Type = string(h.Value)
		} else {
			attributes = append(attributes, Attribute{Name: h.Key, Value: h.Value})
		}
	}
	return attributes
}

// withHeaders returns a copy of the attributes that ends with the headers, in place of any that had the same names.
func withHeaders(attributes []Attribute, headers []alo.Header) []Attribute {
	kept := slices.DeleteFunc(slices.Clone(attributes), func(a Attribute) bool {
		return slices.ContainsFunc(headers, func(h alo.Header) bool { return h.Key == a.Name })
	})
	for _, h := range headers {
		kept = append(kept, Attribute{Name: h.Key, Value: h.Value})
	}
	return kept
}

// cloneAttributes returns a copy that shares no bytes with the original.
func cloneAttributes(attributes []Attribute) []Attribute {
	attributes = slices.Clone(attributes)
	for i, a := range attributes {
		attributes[i].Value = bytes.Clone(a.Value)
	}
	return attributes
}
