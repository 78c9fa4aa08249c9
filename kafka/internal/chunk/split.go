package chunk

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
)

// Split cuts r into chunks of size bytes, which share r's memory. A record that fits is returned as
// it is.
func Split(r *kgo.Record, size int) ([]*kgo.Record, error) {
	switch {
	case r == nil || len(r.Value) <= size:
		return []*kgo.Record{r}, nil
	case Is(r):
		return nil, delegate.BadData(fmt.Errorf("kafka: the record is a chunk already, of more than %d bytes; join its message first", size))
	}
	key, own := r.Key, withoutChunkHeaders(r.Headers)
	if key == nil {
		key = []byte(randomHex())
	}
	label := Label{ID: randomHex(), count: (len(r.Value)-1)/size + 1}
	chunks := make([]*kgo.Record, 0, label.count)
	for value := range slices.Chunk(r.Value, size) {
		label.Index, label.Last = len(chunks), len(chunks) == label.count-1
		chunk := *r
		chunk.Key, chunk.Value, chunk.Headers = key, value, label.headers(own)
		chunks = append(chunks, &chunk)
	}
	return chunks, nil
}

func randomHex() string {
	var b [16]byte
	rand.Read(b[:])
	return hex.EncodeToString(b[:])
}
