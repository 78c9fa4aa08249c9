package progress

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math"
	"strings"

	"github.com/aloestream/aloe/stream/ledger"
)

// A commit's metadata lists the ranges that are finished beyond its offset. This is stored
// data: docs/kafka.md has the format, and a change to it needs a new prefix.
const (
	MetadataPrefix   = "aloe1:"
	MaxMetadataBytes = 4096
)

var metadataEncoding = base64.RawURLEncoding

// savedRanges is the content of a commit's metadata.
type savedRanges struct {
	epoch  int32 // the newest leader epoch among the records that it describes
	ranges []ledger.Range
}

// encodeMetadata returns as many of the ranges as fit in limit bytes, or "" if that is none.
func encodeMetadata(offset int64, epoch int32, finished iter.Seq[ledger.Range], limit int) string {
	room := metadataEncoding.DecodedLen(max(limit-len(MetadataPrefix), 0)) - crc32.Size
	body, end := binary.AppendVarint(nil, int64(epoch)), offset
	for r := range finished {
		longer := binary.AppendUvarint(binary.AppendUvarint(body, uint64(r.From-end)), uint64(r.To-r.From))
		if len(longer) > room {
			break
		}
		body, end = longer, r.To
	}
	if end == offset {
		return ""
	}
	return MetadataPrefix + metadataEncoding.EncodeToString(binary.BigEndian.AppendUint32(body, checksum(offset, body)))
}

// decodeMetadata returns false for metadata that is foreign, damaged, or made for another offset.
func decodeMetadata(offset int64, metadata string) (saved savedRanges, ok bool) {
	encoded, ok := strings.CutPrefix(metadata, MetadataPrefix)
	if !ok || len(metadata) > MaxMetadataBytes || offset < 0 {
		return saved, false
	}
	data, err := metadataEncoding.DecodeString(encoded)
	if err != nil || len(data) <= crc32.Size {
		return saved, false
	}
	body, sum := data[:len(data)-crc32.Size], data[len(data)-crc32.Size:]
	epoch, n := binary.Varint(body)
	if binary.BigEndian.Uint32(sum) != checksum(offset, body) || n <= 0 || epoch != int64(int32(epoch)) {
		return saved, false
	}
	saved.epoch, body = int32(epoch), body[n:]
	for len(body) > 0 {
		var edges [2]int64
		for i := range edges {
			step, n := binary.Uvarint(body)
			if n <= 0 || step == 0 || step > uint64(math.MaxInt64-offset) {
				return savedRanges{}, false
			}
			offset, body = offset+int64(step), body[n:]
			edges[i] = offset
		}
		saved.ranges = append(saved.ranges, ledger.Range{From: edges[0], To: edges[1]})
	}
	return saved, len(saved.ranges) > 0
}

func checksum(offset int64, body []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(binary.BigEndian.AppendUint64(nil, uint64(offset))), crc32.IEEETable, body)
}
