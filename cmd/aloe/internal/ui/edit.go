package ui

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq"
)

// maxEditBytes is the largest message that the form takes.
const maxEditBytes = 1 << 20

// The formats of an entry.
const (
	formatText   = "text"
	formatBase64 = "base64"
	formatNull   = "null"
	formatSchema = "JSON" // for a schema registry to encode
)

// entry is a key, a value or a header as it stands in the form.
type entry struct {
	// Field names the input that has Text. Those of Format and of a header's Name add a suffix.
	Field              string
	Name, Text, Format string

	// What it was made from.
	raw, decoded []byte
	rawName      string
}

// newEntry chooses a format in which a browser gives the bytes back as they are. It turns every
// line break into CRLF, and an input of one line drops them.
func newEntry(field string, raw, decoded []byte, multiline bool) entry {
	e := entry{Field: field, Text: string(raw), Format: formatText, raw: raw, decoded: decoded}
	switch lf := strings.ReplaceAll(e.Text, "\r\n", "\n"); {
	case decoded != nil:
		e.Text, e.Format = string(indented(decoded)), formatSchema
	case raw == nil:
		e.Format = formatNull
	case isText(raw) && !strings.Contains(lf, "\r") && (multiline || !strings.Contains(lf, "\n")):
		e.Text = lf
	default:
		e.Text, e.Format = base64.StdEncoding.EncodeToString(raw), formatBase64
	}
	return e
}

func (e entry) Formats() []string {
	if e.decoded != nil {
		return []string{formatSchema, formatText, formatBase64, formatNull}
	}
	return []string{formatText, formatBase64, formatNull}
}

// fill takes what the user has typed, and returns the bytes that it stands for. An entry that has
// not been touched keeps its very bytes.
func (e *entry) fill(form url.Values) (raw, decoded []byte, err error) {
	before := *e
	e.Text, e.Format = strings.ReplaceAll(form.Get(e.Field), "\r\n", "\n"), form.Get(e.Field+"-format")
	switch {
	case e.Text == before.Text && e.Format == before.Format:
		return e.raw, e.decoded, nil
	case !slices.Contains(e.Formats(), e.Format):
		return nil, nil, fmt.Errorf("has no format %q", e.Format)
	case e.Format == formatSchema:
		var compact bytes.Buffer
		if err := json.Compact(&compact, []byte(e.Text)); err != nil {
			return nil, nil, fmt.Errorf("is not JSON: %w", err)
		}
		return e.raw, compact.Bytes(), nil
	case e.Format == formatBase64:
		if raw, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(e.Text), "")); err != nil {
			return nil, nil, fmt.Errorf("is not base64: %w", err)
		}
		return raw, nil, nil
	case e.Format == formatNull && e.Text != before.Text && e.Text != "":
		return nil, nil, fmt.Errorf("has a text, but its format is %s; choose %s", formatNull, formatText)
	case e.Format == formatNull:
		return nil, nil, nil
	case before.Format == formatText && bytes.Contains(e.raw, []byte("\r\n")):
		return []byte(strings.ReplaceAll(e.Text, "\n", "\r\n")), nil, nil
	}
	return []byte(e.Text), nil, nil
}

type editPage struct {
	Letter     dlq.Letter
	Key, Value entry
	// Headers end with an empty one, for a header to be added.
	Headers []entry
	Options url.Values
	// Changed names the parts that differ from the letter's, and BreaksJSON is set if the value was JSON and is not now.
	Changed    []string
	BreaksJSON bool
	Plan       *plan
}

func (p *page) newEditPage() (*editPage, error) {
	p.Title = "Edit letter " + p.r.PathValue("id")
	l, err := read(p, p.letterOf)
	if err != nil {
		return nil, err
	}
	v := &editPage{Letter: l, Key: newEntry("key", l.Key, l.KeyJSON, true), Value: newEntry("value", l.Value, l.ValueJSON, true), Options: p.r.Form}
	size := len(v.Key.Text) + len(v.Value.Text)
	for i, h := range append(slices.Clip(l.Headers), alo.Header{Value: []byte{}}) {
		e := newEntry(fmt.Sprint("header-", i), h.Value, nil, false)
		e.Name, e.rawName = dlq.Printable(h.Key), h.Key
		v.Headers, size = append(v.Headers, e), size+len(e.Name)+len(e.Text)
	}
	if size > maxEditBytes {
		return nil, mistakef(`this letter is too large for the form, which takes %s; use "aloe dlq export", and replay the edited file`, humanize.IBytes(maxEditBytes))
	}
	return v, nil
}

// edited returns the letter as the form has it. It fills in every entry, so that a mistake in one loses nothing typed in another.
func (v *editPage) edited(form url.Values) (l dlq.Letter, err error) {
	fill := func(what string, e *entry) (raw, decoded []byte) {
		raw, decoded, fillErr := e.fill(form)
		if fillErr != nil && err == nil {
			err = mistakef("%s %w", what, fillErr)
		}
		return raw, decoded
	}
	l = v.Letter
	l.Key, l.KeyJSON = fill("the key", &v.Key)
	l.Value, l.ValueJSON = fill("the value", &v.Value)
	l.Headers = nil
	for i := range v.Headers {
		e, isNew := &v.Headers[i], i == len(v.Headers)-1
		name, shown := e.rawName, e.Name
		if e.Name = form.Get(e.Field + "-name"); e.Name != shown {
			name = strings.TrimSpace(e.Name)
		}
		switch value, _ := fill("the header "+e.Name, e); {
		case name != "" || !isNew && shown == "":
			l.Headers = append(l.Headers, alo.Header{Key: name, Value: value})
		case isNew && len(value) > 0:
			err = cmp.Or(err, mistakef("the new header has no name"))
		}
	}
	return l, err
}

// compare notes how l differs from the letter in the queue.
func (v *editPage) compare(l dlq.Letter) {
	same := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
	old := v.Letter
	if !same(l.Key, old.Key) || !same(l.KeyJSON, old.KeyJSON) {
		v.Changed = append(v.Changed, "key")
	}
	if !same(l.Value, old.Value) || !same(l.ValueJSON, old.ValueJSON) {
		v.Changed = append(v.Changed, "value")
	}
	if !slices.EqualFunc(l.Headers, old.Headers, func(a, b alo.Header) bool { return a.Key == b.Key && same(a.Value, b.Value) }) {
		v.Changed = append(v.Changed, "headers")
	}
	v.BreaksJSON = json.Valid(old.Value) && !json.Valid(l.Value)
}

func (s *Server) editForm(p *page) error {
	v, err := p.newEditPage()
	if err != nil {
		return err
	}
	return p.show("edit", v)
}

// planEdit shows the form again, with the plan for replaying what it holds.
func (s *Server) planEdit(p *page) error {
	v, err := p.newEditPage()
	if err != nil {
		return err
	}
	l, err := v.edited(p.r.PostForm)
	if err != nil {
		p.status, v.Plan = statusOf(err), &plan{Err: err}
		return p.show("edit", v)
	}
	v.compare(l)
	id := dlq.IDOf(l).String()
	j := job{Replays: true, Selection: []condition{{Label: "Edited letter", Text: id}}, Back: "letters"}
	v.Plan = new(p.makePlan(j, dlq.Filter{State: l.Status.State}, &dlq.File{Letters: []dlq.Letter{l}}))
	return p.show("edit", v)
}
