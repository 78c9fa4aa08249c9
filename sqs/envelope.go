package sqs

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"net/url"
	"slices"
	"strings"
)

// content is what a message has on any broker. Key and Body keep nil distinct from empty.
type content struct {
	Key, Body  []byte
	Attributes []Attribute
}

// SQS has no keys, takes only text for a body, and keeps a few attributes in no order. What it would refuse
// travels in one more attribute, the envelope. docs/formats.md has its format, which is stored in dead letters.
const (
	envelopeName    = "aloe-envelope"
	maxAttributes   = 10
	envelopeVersion = "1"
	// noBody stands in for a body that is empty, or is inside the envelope.
	noBody = "-"
	// maxPacked bounds what a packed envelope may expand to.
	maxPacked = 8 << 20
)

func byName(a, b Attribute) int { return strings.Compare(a.Name, b.Name) }

// seal returns the body and the attributes to send. Those include an envelope only if something needs one.
// The order of the attributes needs one only if keepOrder is set.
func seal(c content, keepOrder bool) (body []byte, outside []Attribute) {
	body, form := c.Body, ""
	switch {
	case isText(body):
	case len(body) == 0:
		body, form = []byte(noBody), emptyForm(body)
	default:
		body, form = base64.StdEncoding.AppendEncode(nil, body), "base64"
	}
	needed := c.Key != nil || form != "" || keepOrder && !slices.IsSortedFunc(c.Attributes, byName)
	isOutside := make([]bool, len(c.Attributes))
	for i, a := range c.Attributes {
		room := len(outside) < maxAttributes-1 || !needed && i == len(c.Attributes)-1
		repeated := slices.ContainsFunc(outside, func(other Attribute) bool { return other.Name == a.Name })
		if isOutside[i] = room && !repeated && a.Name != envelopeName && allowed(a); isOutside[i] {
			outside = append(outside, a)
		} else {
			needed = true
		}
	}
	if needed {
		outside = append(outside, Attribute{Name: envelopeName, Value: envelopeText(c, form, isOutside)})
	}
	return body, outside
}

// pack is seal for content that would be too large: all of it goes into the envelope, compressed. It
// reports false if that would take more than 8 MiB before compression.
func pack(c content) (body []byte, outside []Attribute, ok bool) {
	text := append(envelopeText(c, emptyForm(c.Body), make([]bool, len(c.Attributes))), '\n')
	if len(text)+len(c.Body) > maxPacked {
		return nil, nil, false
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed) // Writing to a buffer cannot fail.
	_, _ = w.Write(text)
	_, _ = w.Write(c.Body)
	_ = w.Close()
	return []byte(noBody), []Attribute{{Name: envelopeName, Value: packed.Bytes()}}, true
}

func emptyForm(body []byte) string {
	switch {
	case body == nil:
		return "null"
	case len(body) == 0:
		return "empty"
	}
	return ""
}

// envelopeText returns the text of an envelope, in printable ASCII.
func envelopeText(c content, form string, isOutside []bool) []byte {
	words := []string{envelopeVersion}
	if form != "" {
		words = append(words, "!body="+form)
	}
	if c.Key != nil {
		words = append(words, "!key="+url.QueryEscape(string(c.Key)))
	}
	for i, a := range c.Attributes {
		word := url.QueryEscape(a.Name)
		if isOutside[i] {
			word = "@" + word
		} else if word += ":" + url.QueryEscape(a.Type); a.Value != nil {
			word += "=" + url.QueryEscape(string(a.Value))
		}
		words = append(words, word)
	}
	return []byte(strings.Join(words, " "))
}

// unseal returns the content of a received message, and may reorder the attributes that it is given. Without an
// envelope they are in the order of their names. An envelope that cannot be read stays an attribute like any other.
//
// Something on the way may have added or removed attributes. Those that the envelope does not name come last.
func unseal(body []byte, received []Attribute) content {
	slices.SortFunc(received, byName)
	if slices.ContainsFunc(received, func(a Attribute) bool { return a.Name == envelopeName }) {
		r := envelopeReader{content: content{Body: body}, outside: slices.Clone(received), ok: true}
		sealed, _ := r.take(envelopeName)
		if r.read(sealed.Value); r.ok {
			return r.content
		}
	}
	return content{Body: body, Attributes: received}
}

type envelopeReader struct {
	content
	outside []Attribute // those that the envelope has not named so far
	ok      bool
}

func (r *envelopeReader) read(text []byte) {
	if packed, err := gzip.NewReader(bytes.NewReader(text)); err == nil {
		whole, err := io.ReadAll(io.LimitReader(packed, maxPacked+1))
		r.replaceBody(nil)
		var found bool
		text, r.Body, found = bytes.Cut(whole, []byte("\n"))
		r.require(found && err == nil && len(whole) <= maxPacked)
	}
	version, words, more := strings.Cut(string(text), " ")
	r.require(version == envelopeVersion)
	for word := range strings.SplitSeq(words, " ") {
		if more && r.ok {
			r.readWord(word)
		}
	}
	r.Attributes = append(r.Attributes, r.outside...)
}

func (r *envelopeReader) readWord(word string) {
	head, value, hasValue := strings.Cut(word, "=")
	name, kind, isAttribute := strings.Cut(head, ":")
	switch {
	case word == "!body=base64":
		body, err := base64.StdEncoding.AppendDecode([]byte{}, r.Body)
		r.Body = body
		r.require(err == nil)
	case word == "!body=empty":
		r.replaceBody([]byte{})
	case word == "!body=null":
		r.replaceBody(nil)
	case head == "!key":
		r.Key = []byte(r.unescape(value))
	case strings.HasPrefix(word, "@"):
		if a, found := r.take(r.unescape(word[1:])); found {
			r.Attributes = append(r.Attributes, a)
		}
	default:
		a := Attribute{Name: r.unescape(name), Type: r.unescape(kind)}
		if r.require(isAttribute); hasValue {
			a.Value = []byte(r.unescape(value))
		}
		r.Attributes = append(r.Attributes, a)
	}
}

// replaceBody replaces the placeholder. If a relay has put a body of its own there, that must not be lost.
func (r *envelopeReader) replaceBody(body []byte) {
	r.require(len(r.Body) == 0 || string(r.Body) == noBody)
	r.Body = body
}

func (r *envelopeReader) require(ok bool) { r.ok = r.ok && ok }

func (r *envelopeReader) unescape(s string) string {
	s, err := url.QueryUnescape(s)
	r.require(err == nil)
	return s
}

func (r *envelopeReader) take(name string) (a Attribute, found bool) {
	i := slices.IndexFunc(r.outside, func(a Attribute) bool { return a.Name == name })
	if i >= 0 {
		a = r.outside[i]
		r.outside = slices.Delete(r.outside, i, i+1)
	}
	return a, i >= 0
}
