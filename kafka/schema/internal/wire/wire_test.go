package wire_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
	"github.com/aloestream/aloe/kafka/schema/internal/wire"
	"github.com/aloestream/aloe/stream/codec"
)

// FuzzParse compares the parser with that of franz-go, which allocates.
func FuzzParse(f *testing.F) {
	f.Add([]byte{0, 0, 0, 1, 2, 0, 'b'}, false)
	f.Add([]byte{0, 0, 0, 0, 7, 2, 0, 'b'}, false)
	f.Add([]byte{0, 0, 0, 0, 7, 4, 2, 6}, true)
	f.Add([]byte("\x01sixteen bytes...\x00"), true)
	f.Fuzz(func(t *testing.T, b []byte, inHeader bool) {
		header, payload := []byte(nil), b
		if inHeader {
			header, payload = append([]byte{}, b...), []byte("body")
		}
		frame, err := wire.Parse(header, payload)
		if err != nil {
			require.ErrorIs(t, err, codec.ErrMalformed)
			return
		}
		var theirs sr.ConfluentHeader
		number, guid, rest, err := theirs.DecodeIDOrGUID(b)
		require.NoError(t, err)
		want, isGUID := wire.ParseGUID(guid)
		want.Number = int32(number)
		require.Equal(t, want, frame.ID)
		require.Equal(t, b[:len(b)-len(rest)], frame.ID.Prefix())
		require.True(t, !isGUID || guid == frame.ID.String())

		if err := frame.CutIndexes(); err != nil {
			require.ErrorIs(t, err, codec.ErrMalformed)
			return
		}
		path, rest, err := theirs.DecodeIndex(rest, format.MaxDepth)
		require.NoError(t, err)
		if inHeader {
			rest = payload
		}
		require.Equal(t, rest, frame.Body)
		for _, indexes := range [][]byte{frame.Indexes, wire.Indexes(path)} {
			again, _, err := theirs.DecodeIndex(indexes, 0)
			require.NoError(t, err)
			require.Equal(t, path, again)
		}
	})
}
