package avro

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

const everyShape = `{"type":"record","name":"Node","namespace":"a.b","fields":[
	{"name":"id","type":"string"},
	{"name":"either","type":["null","boolean","float","double","long","bytes",
		{"type":"fixed","name":"F","size":3},{"type":"enum","name":"E","symbols":["A"]},"Node"]},
	{"name":"lists","type":{"type":"map","values":{"type":"array","items":"a.b.Node"}}},
	{"name":"nulls","type":{"type":"array","items":"null"}}]}`

// FuzzScan checks that the scanner passes every body that the library decodes, within the limits,
// and ends where the library does.
func FuzzScan(f *testing.F) {
	parsed, err := Format{}.Parse(format.Source{Text: everyShape})
	require.NoError(f, err)
	m := parsed.(*schema).whole
	f.Add([]byte{2, 'a', 16, 0, 12, 1, 2, 3, 0, 0, 2, 2, 'k', 1, 8, 0, 0, 0, 0, 0, 0, 6, 0})
	f.Fuzz(func(t *testing.T, body []byte) {
		sc := &scanner{rest: body}
		scanErr := sc.value(m.limits, 0)
		if errors.Is(scanErr, format.ErrTooDeep) || errors.Is(scanErr, errEmpties) {
			return
		}
		if rest, err := m.compiled.Decode(body, new(any)); err == nil {
			require.NoError(t, scanErr)
			require.Len(t, sc.rest, len(rest))
		}
	})
}

// FuzzSchemas checks that no schema makes the resolution into a Go type panic.
func FuzzSchemas(f *testing.F) {
	type node struct {
		ID     string            `avro:"key,alias=id"`
		Either *node             `avro:"either"`
		Lists  map[string][]node `avro:"lists"`
		Count  int               `avro:"count,default=1"`
	}
	f.Add(everyShape, []byte{0, 0, 0, 0})
	f.Add(`["null",`+everyShape+`,{"type":"array","items":"a.b.F"}]`, []byte{4, 0})
	f.Add(`{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}`, []byte{2, 1})
	f.Fuzz(func(t *testing.T, text string, body []byte) {
		s, err := Format{}.Parse(format.Source{Text: text})
		if err != nil {
			return
		}
		for _, m := range s.Messages() {
			_, _ = m.Writer(format.TypeOf[node]())
			if read, err := m.Reader(format.TypeOf[node](), func(func(format.Schema) bool) error { return nil }); err == nil {
				_ = read(body, new(node))
			}
		}
		if shown, err := s.ToJSON(nil, body); err == nil {
			_, err := s.FromJSON(nil, shown)
			require.NotErrorIs(t, err, errNotJSON)
		}
	})
}
