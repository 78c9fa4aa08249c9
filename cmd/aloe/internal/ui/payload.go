package ui

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/aloestream/aloe/cmd/aloe/internal/display"
)

// A page shows this much of a payload. A link downloads all of it.
const (
	maxShownText   = 128 << 10
	maxShownBinary = 4 << 10
)

// payload is a key or a value as a page shows it.
type payload struct {
	// Kind says how it was read, such as "JSON" or "binary".
	Kind, Size string
	Parts      []part
	Cut        bool
}

// part is a run of text with one colour.
type part struct{ Class, Text string }

// newPayload shows decoded, which is what a schema registry has made of raw, or else raw itself.
func newPayload(raw, decoded []byte) payload {
	p := payload{Size: humanize.IBytes(uint64(len(raw)))}
	switch {
	case decoded != nil:
		p.Kind = "decoded by its schema"
		p.setJSON(decoded)
	case raw == nil:
		return payload{Kind: "null"}
	case len(raw) == 0:
		return payload{Kind: "empty"}
	case !isText(raw):
		p.Kind, p.Cut = "binary", len(raw) > maxShownBinary
		p.Parts = []part{{"dump", hex.Dump(raw[:min(len(raw), maxShownBinary)])}}
	case json.Valid(raw):
		p.Kind = "JSON"
		p.setJSON(raw)
	default:
		p.Kind = "text"
		p.Parts = []part{{Text: p.shown(raw)}}
	}
	return p
}

func isText(b []byte) bool { return utf8.Valid(b) && bytes.IndexByte(b, 0) < 0 }

// shown returns as much of a text as a page shows, and notes whether that is less than all.
func (p *payload) shown(text []byte) string {
	if p.Cut = len(text) > maxShownText; p.Cut {
		text = bytes.ToValidUTF8(text[:maxShownText], nil)
	}
	return display.EscapeLines(string(text), "")
}

// jsonToken matches a name with its colon, a string, or another scalar.
var jsonToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*":?|[-+.\w]+`)

func (p *payload) setJSON(raw []byte) {
	text, end := p.shown(indented(raw)), 0
	for _, at := range jsonToken.FindAllStringIndex(text, -1) {
		token := part{"scalar", text[at[0]:at[1]]}
		switch token.Text[len(token.Text)-1] {
		case ':':
			token.Class = "name"
		case '"':
			token.Class = "string"
		}
		p.Parts, end = append(p.Parts, part{Text: text[end:at[0]]}, token), at[1]
	}
	p.Parts = append(p.Parts, part{Text: text[end:]})
}

// indented lays JSON out on lines. It leaves alone a text that is large or may be nested deeply,
// since the indentation grows with the square of the depth.
func indented(text []byte) []byte {
	const maxLines, maxContainers = 20_000, 2_000
	containers := bytes.Count(text, []byte("[")) + bytes.Count(text, []byte("{"))
	var b bytes.Buffer
	if containers > maxContainers || bytes.Count(text, []byte(",")) > maxLines || json.Indent(&b, text, "", "  ") != nil {
		return text
	}
	return bytes.TrimSpace(b.Bytes())
}
