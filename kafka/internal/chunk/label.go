package chunk

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/stream/codec"
)

// The headers of a chunk. The first three are Silverback's.
const (
	headerChunkIndex = "x-chunk-index"
	headerChunkCount = "x-chunk-count"
	headerChunkLast  = "x-chunk-last"
	// headerChunkID keeps apart the messages that several producers write under one key at once.
	headerChunkID = "x-chunk-id"
)

// These are kafka.ErrChunkMissing and kafka.ErrChunkLimit.
var (
	ErrMissing = fmt.Errorf("%w: a chunk is missing", codec.ErrMalformed)
	ErrLimit   = fmt.Errorf("%w: a chunked message is over a limit", codec.ErrMalformed)
)

// Label is what a chunk's headers say about it.
type Label struct {
	ID    string
	Index int
	count int // 0 if it is not given
	Last  bool
}

// Is reports whether r is a chunk of a larger message.
func Is(r *kgo.Record) bool {
	return r != nil && slices.ContainsFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == headerChunkIndex })
}

func withoutChunkHeaders(headers []kgo.RecordHeader) []kgo.RecordHeader {
	return slices.DeleteFunc(slices.Clone(headers), func(h kgo.RecordHeader) bool {
		return h.Key == headerChunkIndex || h.Key == headerChunkCount || h.Key == headerChunkLast || h.Key == headerChunkID
	})
}

// headers returns a message's own headers, followed by the label.
func (l Label) headers(own []kgo.RecordHeader) []kgo.RecordHeader {
	headers := slices.Concat(own, []kgo.RecordHeader{
		{Key: headerChunkID, Value: []byte(l.ID)},
		{Key: headerChunkIndex, Value: []byte(strconv.Itoa(l.Index))},
		{Key: headerChunkCount, Value: []byte(strconv.Itoa(l.count))},
	})
	if l.Last {
		headers = append(headers, kgo.RecordHeader{Key: headerChunkLast, Value: []byte("True")})
	}
	return headers
}

// ReadLabel reads a chunk's headers. Of a repeated header, the last counts.
func ReadLabel(headers []kgo.RecordHeader) (l Label, err error) {
	for _, h := range headers {
		switch h.Key {
		case headerChunkID:
			l.ID = string(h.Value)
		case headerChunkIndex:
			l.Index, err = chunkNumber(h.Value, 0)
		case headerChunkCount:
			l.count, err = chunkNumber(h.Value, 1)
		case headerChunkLast:
			l.Last, err = strconv.ParseBool(string(h.Value))
		}
		if err != nil {
			return l, fmt.Errorf("%w: the header %s cannot be %.32q", codec.ErrMalformed, h.Key, h.Value)
		}
	}
	if l.count > 0 && (l.Index >= l.count || l.Last && l.Index != l.count-1) {
		return l, fmt.Errorf("%w: %s is %d, which does not go with the other headers of chunk %d", codec.ErrMalformed, headerChunkCount, l.count, l.Index)
	}
	l.Last = l.Last || l.Index == l.count-1
	return l, nil
}

func chunkNumber(text []byte, least uint64) (int, error) {
	n, err := strconv.ParseUint(string(text), 10, 30)
	if n < least {
		err = strconv.ErrRange
	}
	return int(n), err
}
