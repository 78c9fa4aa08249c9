package record

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
)

// MessageHeaders returns a record's headers as those of an alo.Message, or nil if there are none.
func MessageHeaders(headers []kgo.RecordHeader) []alo.Header {
	if len(headers) == 0 {
		return nil
	}
	converted := make([]alo.Header, len(headers))
	for i, h := range headers {
		converted[i] = alo.Header(h)
	}
	return converted
}
