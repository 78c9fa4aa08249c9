package letter

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq/internal/stamp"
)

// A line has the lowest version that can hold it.
const (
	versionBytes = 1
	// versionJSON adds "json" to a key and a value, and "queue_id", "key_checksum" and "status" to a letter.
	versionJSON = 2
)

// line is a letter in an export. It is a stored format: change it only with a new version.
// B stands for bytes, which are written as a blob and read as a json.RawMessage.
type line[B any] struct {
	Version        int             `json:"version"`
	Topic          string          `json:"topic,omitempty"`
	Partition      int32           `json:"partition"`
	Offset         int64           `json:"offset"`
	Time           string          `json:"time,omitempty"`
	Source         *lineSource     `json:"source,omitempty"`
	Key            B               `json:"key"`
	Value          B               `json:"value"`
	Headers        []lineHeader[B] `json:"headers,omitempty"`
	Reason         string          `json:"reason,omitempty"`
	Error          string          `json:"error,omitempty"`
	Attempts       int             `json:"attempts"`
	Replays        int             `json:"replays"`
	Group          string          `json:"group,omitempty"`
	Dialect        string          `json:"dialect,omitempty"`
	FailureHeaders []lineHeader[B] `json:"failure_headers,omitempty"`
	QueueID        string          `json:"queue_id,omitempty"`
	KeyChecksum    string          `json:"key_checksum,omitempty"`
	Status         Status          `json:"status,omitzero"`
}

type lineSource struct {
	System    string `json:"system"`
	Topic     string `json:"topic"`
	Partition *int32 `json:"partition,omitempty"`
	Offset    *int64 `json:"offset,omitempty"`
}

type lineHeader[B any] struct {
	Key   B `json:"key"`
	Value B `json:"value"`
}

// blob is bytes in JSON: null, a string, or {"base64": ...} for what is not UTF-8.
type blob any

// decodedBlob is a key or a value with the JSON that a schema registry has made of it.
type decodedBlob struct {
	JSON   json.RawMessage `json:"json"`
	Base64 []byte          `json:"base64"`
}

// MarshalJSON returns l as a line of an export, without the line break.
func (l Letter) MarshalJSON() ([]byte, error) {
	return bytes.TrimSuffix(l.AppendLine(nil), []byte("\n")), nil
}

// AppendLine appends l to text as a line of an export, with its line break.
func (l Letter) AppendLine(text []byte) []byte {
	out := line[blob]{
		Version: versionBytes, Topic: l.Topic, Partition: l.Partition, Offset: l.Offset,
		Key: toPayload(l.Key, l.KeyJSON), Value: toPayload(l.Value, l.ValueJSON), Headers: toLineHeaders(l.Headers),
		Reason: l.Reason, Error: l.Error, Attempts: l.Attempts, Replays: l.Replays, Group: l.Group,
		Dialect: l.Dialect, FailureHeaders: toLineHeaders(l.FailureHeaders),
		QueueID: l.QueueID, KeyChecksum: l.KeyChecksum, Status: l.Status,
	}
	_, keyDecoded := out.Key.(decodedBlob)
	_, valueDecoded := out.Value.(decodedBlob)
	if keyDecoded || valueDecoded || l.QueueID != "" || l.KeyChecksum != "" || l.Status != (Status{}) {
		out.Version = versionJSON
	}
	if !l.Time.IsZero() {
		out.Time = stamp.Writable(l.Time).Format(time.RFC3339Nano)
	}
	if s := l.Source; s.Topic != "" {
		out.Source = &lineSource{System: cmp.Or(s.System, systemKafka), Topic: s.Topic}
		if s.Partition >= 0 {
			out.Source.Partition = &s.Partition
		}
		if s.Offset >= 0 {
			out.Source.Offset = &s.Offset
		}
	}
	buffer := bytes.NewBuffer(text)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(&out) // Nothing in a line can fail to encode.
	return buffer.Bytes()
}

// UnmarshalJSON reads a line of an export. It refuses whatever it would otherwise have to
// drop or guess, such as a field that is unknown or given twice.
func (l *Letter) UnmarshalJSON(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("the text is not UTF-8; save the file as UTF-8")
	}
	if bytes.HasPrefix(text, []byte("[")) {
		return errors.New(`it begins a list, and each line must be one whole JSON object; "jq '.[]'" takes a list apart`)
	}
	var in line[json.RawMessage]
	var out Letter
	err := json.Unmarshal(text, &in)
	if err == nil {
		out, err = fromLine(&in)
	}
	// A line that is exactly what would be written for it needs none of the slower checks.
	if err != nil || !bytes.Equal(text, bytes.TrimSpace(out.AppendLine(make([]byte, 0, len(text)+1)))) {
		err = cmp.Or(checkLine(text), err)
	}
	if err == nil {
		*l = out
	}
	return err
}

// checkLine fails unless text is one object of a known version, with known fields, each given once.
func checkLine(text []byte) error {
	var head struct{ Version int }
	if err := json.Unmarshal(text, &head); err != nil {
		return explainJSON(err)
	}
	if head.Version > versionJSON {
		return fmt.Errorf("its version is %d, and this program reads only up to version %d", head.Version, versionJSON)
	}
	return cmp.Or(unmarshalStrictly(text, new(line[json.RawMessage])), checkUnique(json.NewDecoder(bytes.NewReader(text))))
}

func fromLine(in *line[json.RawMessage]) (Letter, error) {
	switch {
	case in.Version < versionBytes || in.Version > versionJSON:
		return Letter{}, fmt.Errorf(`it lacks "version": %d`, versionBytes)
	case min(int64(in.Partition), in.Offset, int64(in.Attempts), int64(in.Replays)) < 0 || in.Offset == math.MaxInt64:
		return Letter{}, errors.New(`"partition", "offset", "attempts" or "replays" is out of range`)
	}
	out := Letter{
		Topic: in.Topic, Partition: in.Partition, Offset: in.Offset, Dialect: in.Dialect, Group: in.Group,
		Reason: in.Reason, Error: in.Error, Attempts: in.Attempts, Replays: in.Replays,
		QueueID: in.QueueID, KeyChecksum: in.KeyChecksum, Status: in.Status,
	}
	var errs [6]error
	if in.Time != "" {
		var ok bool
		if out.Time, ok = stamp.Parse(in.Time); !ok {
			errs[0] = fmt.Errorf(`"time" is %.50q, not a time such as 2026-03-01T14:30:00Z`, in.Time)
		}
	}
	if in.Key != nil {
		out.Key, out.KeyJSON, errs[1] = fromPayload("key", in.Key)
	}
	out.Value, out.ValueJSON, errs[2] = fromPayload("value", in.Value)
	out.Source, errs[3] = in.Source.position()
	out.Headers, errs[4] = fromLineHeaders("headers", in.Headers)
	out.FailureHeaders, errs[5] = fromLineHeaders("failure_headers", in.FailureHeaders)
	return out, cmp.Or(errs[:]...)
}

func (s *lineSource) position() (alo.Position, error) {
	p := alo.Position{Partition: -1, Offset: -1}
	if s == nil {
		return p, nil
	}
	p.System, p.Topic = cmp.Or(s.System, systemKafka), s.Topic
	if s.Partition != nil {
		p.Partition = max(*s.Partition, -1)
	}
	if s.Offset != nil {
		p.Offset = max(*s.Offset, -1)
	}
	if p.Topic == "" {
		return p, errors.New(`"source" has no "topic"`)
	}
	return p, nil
}

// toPayload leaves out a text that is not JSON, which a line could not hold.
func toPayload(b []byte, text json.RawMessage) blob {
	if text == nil || b == nil || !json.Valid(text) {
		return toBlob(b)
	}
	return decodedBlob{text, b}
}

func fromPayload(field string, raw json.RawMessage) ([]byte, json.RawMessage, error) {
	b, err := fromBlob(field, raw)
	var decoded decodedBlob
	if err == nil || unmarshalStrictly(raw, &decoded) != nil || decoded.JSON == nil {
		return b, nil, err
	}
	if decoded.Base64 == nil {
		return nil, nil, fmt.Errorf(`%q has "json" without the "base64" that names its schema`, field)
	}
	var compact bytes.Buffer // so that filters and replays do not depend on the file's layout
	err = json.Compact(&compact, decoded.JSON)
	return decoded.Base64, compact.Bytes(), err
}

func toBlob(b []byte) blob {
	switch {
	case b == nil:
		return nil
	case utf8.Valid(b):
		return string(b)
	}
	return map[string][]byte{"base64": b}
}

func fromBlob(field string, raw json.RawMessage) ([]byte, error) {
	var text string
	var encoded struct{ Base64 *string }
	switch {
	case raw == nil:
		return nil, fmt.Errorf("%q is missing; write null for none", field)
	case string(raw) == "null":
		return nil, nil
	case raw[0] == '"' && bytes.IndexByte(raw, '\\') < 0:
		return raw[1 : len(raw)-1 : len(raw)-1], nil
	case json.Unmarshal(raw, &text) == nil:
		// The decoder turns half of a surrogate pair into U+FFFD.
		if n := strings.Count(text, "\uFFFD"); n > 0 && n > bytes.Count(raw, []byte("\uFFFD"))+bytes.Count(bytes.ToLower(raw), []byte(`\ufffd`)) {
			return nil, fmt.Errorf(`%q has a \u escape that is half of a character`, field)
		}
		return append([]byte{}, text...), nil
	case unmarshalStrictly(raw, &encoded) != nil || encoded.Base64 == nil:
		return nil, fmt.Errorf(`%q must be a string, null or {"base64": "..."}; JSON goes in a string, with its quotes escaped`, field)
	}
	b, err := base64.StdEncoding.DecodeString(*encoded.Base64)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", field, err)
	}
	return b, nil
}

func toLineHeaders(headers []alo.Header) []lineHeader[blob] {
	out := make([]lineHeader[blob], len(headers))
	for i, h := range headers {
		out[i] = lineHeader[blob]{h.Key, toBlob(h.Value)}
		if !utf8.ValidString(h.Key) {
			out[i].Key = toBlob([]byte(h.Key))
		}
	}
	return out
}

func fromLineHeaders(field string, headers []lineHeader[json.RawMessage]) (out []alo.Header, _ error) {
	for i, h := range headers {
		key, keyErr := fromBlob("key", h.Key)
		value, valueErr := fromBlob("value", h.Value)
		if key == nil && (keyErr == nil || h.Key == nil) {
			keyErr = errors.New(`it has no "key"`)
		}
		if err := cmp.Or(keyErr, valueErr); err != nil {
			return nil, fmt.Errorf("item %d of %q: %w", i+1, field, err)
		}
		out = append(out, alo.Header{Key: string(key), Value: value})
	}
	return out, nil
}

func unmarshalStrictly(text []byte, v any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return explainJSON(decoder.Decode(v))
}

// checkUnique reads one valid JSON value, and fails if an object in it repeats a field.
func checkUnique(decoder *json.Decoder) error {
	decoder.UseNumber()
	open, err := decoder.Token()
	if err != nil || open != json.Delim('{') && open != json.Delim('[') {
		return err
	}
	seen := map[string]bool{}
	for decoder.More() {
		if open == json.Delim('{') {
			token, _ := decoder.Token()
			name, _ := token.(string)
			folded := strings.ToLower(strings.ToUpper(name)) // as the decoder matches names
			if seen[folded] {
				return fmt.Errorf("the field %.50q is given twice", name)
			}
			if seen[folded] = true; folded == "json" { // Its fields are the schema's, in which case matters.
				if err := decoder.Decode(new(json.RawMessage)); err != nil {
					return err
				}
				continue
			}
		}
		if err := checkUnique(decoder); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// explainJSON puts the decoder's errors in the file's terms, not Go's.
func explainJSON(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("%w at byte %d; each line must be one whole JSON object", err, syntax.Offset)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return fmt.Errorf("it is a JSON %s; each line must be one whole JSON object", mismatch.Value)
		}
		kinds := map[reflect.Kind]string{reflect.String: "a string", reflect.Slice: "a list", reflect.Struct: "an object"}
		return fmt.Errorf("%q must be %s; found %.50s", strings.ToLower(mismatch.Field),
			cmp.Or(kinds[mismatch.Type.Kind()], "a whole number"), mismatch.Value)
	}
	if err != nil {
		return fmt.Errorf("%.100s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}
