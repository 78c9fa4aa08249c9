package ui

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/kafka"
)

func TestAnEditedLetterIsSentAndClosed(t *testing.T) {
	s := newSite(t).start()
	s.put(s.dead("k", `{"item":"triffid"}`, "not sold", "keep", "1", "drop", "2"))
	form := s.get("letters/0:0").follow("[data-key=e]")
	assert.Contains(t, form.submit("#options", "value", `{"item":`).text("#changes"), "The value was valid JSON, and now is not.")
	plan := form.submit("#options", "value", "{\n\"item\":\"fern\"}", "header-1-name", "", "header-2-name", "added", "header-2", "3")
	assert.Equal(t, "You have changed: value, headers.", plan.text("#changes"))
	assert.Empty(t, s.replayed())

	plan.submit("#options").carryOut("")
	sent := s.records(s.source)
	require.Len(t, sent, 1)
	assert.Equal(t, "{\n\"item\":\"fern\"}", string(sent[0].Value)) //nolint:testifylint // the layout matters
	assert.Equal(t, []kgo.RecordHeader{{Key: "keep", Value: []byte("1")}, {Key: "added", Value: []byte("3")}}, sent[0].Headers[:2])
	assert.Contains(t, s.get("letters/0:0").text("#history"), "Edited and replayed")
	assert.Equal(t, "There is nothing to send", form.submit("#options").text("#plan h2"), "a form that was left open")
}

// awkward are bytes that a form could change on their way through a browser.
var awkward = [][]byte{nil, {}, []byte("\nfirst"), []byte("a\r\nb"), []byte("a\r\nb\nc"), []byte("a\rb"), []byte("\x00"), []byte("\xff"), []byte(" &amp; "), []byte("\uFEFF\u0085\x1b")}

// putAwkward adds a letter for each of the awkward values, which is its key and a header too.
func (s *site) putAwkward() {
	for _, b := range awkward {
		r := s.dead("", "", "failed")
		r.Key, r.Value, r.Headers = b, b, append([]kgo.RecordHeader{{Key: string(b), Value: b}}, r.Headers...)
		s.put(r)
	}
}

func (s *site) requireAwkwardReplayed() {
	sent := s.records(s.source)
	require.Len(s.t, sent, len(awkward))
	for i, b := range awkward {
		require.Equal(s.t, [][]byte{b, b, b}, [][]byte{sent[i].Key, sent[i].Value, sent[i].Headers[0].Value})
		require.Equal(s.t, string(b), sent[i].Headers[0].Key)
	}
}

func TestWhatIsNotEditedKeepsItsBytes(t *testing.T) {
	s := newSite(t).start()
	s.putAwkward()
	for i := range awkward {
		plan := s.get("letters/" + dlq.ID{Offset: int64(i)}.String() + "/edit").submit("#options")
		assert.Equal(t, "You have changed nothing.", plan.text("#changes"), "%q", awkward[i])
		plan.carryOut("")
	}
	s.requireAwkwardReplayed()
}

func TestTheFormatsOfAnEdit(t *testing.T) {
	s := newSite(t).start()
	r := s.dead("", "a\r\nb", "failed", "binary", "\xff")
	r.Key = nil
	s.put(r)
	form := s.get("letters/0:0/edit")
	for want, typed := range map[string][]string{
		"the header binary is not base64":          {"header-0", "not base64!"},
		"the key has a text, but its format is nu": {"key", "k"},
		"the new header has no name":               {"header-1", "v"},
	} {
		refused := form.submit("#options", append(typed, "value", "typed")...)
		assert.Equal(t, http.StatusBadRequest, refused.status)
		assert.Contains(t, refused.text("main [role=alert]"), want)
		assert.Equal(t, "typed", refused.text("[name=value]"))
	}
	form.submit("#options", "value", "a\nb\nc", "key", "AA E=", "key-format", "base64", "header-0-format", "null").carryOut("")
	sent := s.records(s.source)[0]
	assert.Equal(t, [][]byte{[]byte("a\r\nb\r\nc"), {0, 1}, nil}, [][]byte{sent.Value, sent.Key, sent.Headers[0].Value})
}

// framedJSON is a registry whose payloads are JSON after a zero byte.
type framedJSON struct{}

func (framedJSON) ToJSON(_ context.Context, r *kafka.Record, key bool) ([]byte, error) {
	if text, ok := bytes.CutPrefix(r.Value, []byte{0}); ok && !key && json.Valid(text) {
		return text, nil
	}
	return nil, delegate.ErrBadData
}

func (framedJSON) FromJSON(_ context.Context, _ *kafka.Record, _ bool, text []byte) ([]byte, error) {
	return append([]byte{0}, text...), nil
}

func TestAPayloadWithASchemaIsShownAndEditedAsJSON(t *testing.T) {
	s := newSite(t)
	s.Queue.Registry = framedJSON{}
	s.start().put(s.dead("k", "\x00"+`{"currency":"XXX"}`, "bad currency"))
	d := s.get("letters?field=currency%3DXXX").follow("tbody a")
	assert.JSONEq(t, `{"currency":"XXX"}`, d.text("#value pre"))
	form := d.follow("[data-key=e]")
	assert.Contains(t, form.submit("#options", "value", "{").text("main [role=alert]"), "the value is not JSON")
	form.submit("#options", "value", "{\n  \"currency\": \"EUR\"\n}").carryOut("")
	assert.Equal(t, []string{"\x00" + `{"currency":"EUR"}`}, s.replayed())
}
