package plainjson

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// FuzzDepth wraps a text in lists up to two levels short of the limit, and counts its levels with encoding/json.
func FuzzDepth(f *testing.F) {
	f.Add([]byte(`{"a[":["\"{\\",[]]}`))
	f.Add([]byte(`[{},{},"[[["]`))
	f.Fuzz(func(t *testing.T, text []byte) {
		const wrapping = format.MaxDepth - 2
		got := tooDeep(bytes.Join([][]byte{bytes.Repeat([]byte("["), wrapping), text, bytes.Repeat([]byte("]"), wrapping)}, nil))
		if !json.Valid(text) {
			return
		}
		decoder, depth, deepest := json.NewDecoder(bytes.NewReader(text)), 0, 0
		decoder.UseNumber()
		for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
			switch token {
			case json.Delim('['), json.Delim('{'):
				depth++
			case json.Delim(']'), json.Delim('}'):
				depth--
			}
			deepest = max(deepest, depth)
		}
		require.Equal(t, deepest > 2, got)
	})
}
