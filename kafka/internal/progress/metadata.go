package progress

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"strings"
)

// A commit's metadata says which topic its offset belongs to, which records are finished beyond that
// offset, and what is known of crashes there. This is stored data, and docs/formats.md has the format.
const (
	MetadataPrefix   = "aloe2:"
	MaxMetadataBytes = 4096

	version1Prefix = "aloe1:"
)

// The tags of the metadata's sections. A reader passes over a tag that it does not know, so a new kind
// of fact needs only a new tag. A tag never changes its meaning.
const (
	topicTag          = 1
	rangesTag         = 2
	deflatedRangesTag = 3
	crashNotesTag     = 4
	excludedTag       = 5
)

var metadataEncoding = base64.RawURLEncoding

// metadata is the content of a commit's metadata.
type metadata struct {
	topic    Topic
	excluded excludedOffsets
	savedRanges
	notes  []byte // the crash notes, encoded
	chunks bool   // the ranges must leave notesReserve
}

// encode returns the metadata for a commit of offset, in at most limit bytes. The ranges get the room
// that the other sections leave. It returns "" if there is nothing to say, or no room.
func (m metadata) encode(offset int64, limit int) string {
	room := metadataEncoding.DecodedLen(max(limit-len(MetadataPrefix), 0)) - crc32.Size
	var body []byte
	if m.topic.Known() {
		body = appendSection(body, topicTag, m.topic[:])
	}
	body = append(body, m.excluded.section(offset)...)
	rangesRoom := room - len(body)
	if m.chunks {
		rangesRoom -= min(notesReserve, room/8)
	}
	if noted := appendSection(body, crashNotesTag, m.notes); len(m.notes) > 0 && len(noted) <= room {
		body, rangesRoom = noted, min(rangesRoom, room-len(noted))
	}
	body = append(body, m.section(offset, rangesRoom)...)
	if len(body) == 0 || len(body) > room {
		return ""
	}
	return seal(MetadataPrefix, offset, body)
}

func appendSection(body []byte, tag uint64, content []byte) []byte {
	return append(binary.AppendUvarint(binary.AppendUvarint(body, tag), uint64(len(content))), content...)
}

// decodeMetadata returns false for metadata that is foreign, damaged, or made for another offset.
func decodeMetadata(offset int64, text string) (m metadata, ok bool) {
	if body, ok := unseal(version1Prefix, offset, text); ok {
		m.savedRanges, ok = decodeVersion1(offset, body)
		return m, ok
	}
	body, ok := unseal(MetadataPrefix, offset, text)
	for sections := (fields{rest: body}); ok && sections.more(); {
		tag := sections.number()
		content := sections.bytes(sections.number())
		switch {
		case sections.damaged:
			ok = false
		case tag == topicTag:
			ok = copy(m.topic[:], content) == len(m.topic)
		case tag == excludedTag:
			m.excluded, ok = decodeExcluded(offset, content)
		case tag == rangesTag:
			m.savedRanges, ok = decodeRanges(offset, content)
		case tag == deflatedRangesTag:
			m.savedRanges, ok = decodeRanges(offset, inflate(content))
		case tag == crashNotesTag:
			m.notes = content
		}
	}
	if !ok {
		return metadata{}, false
	}
	return m, true
}

// seal adds the checksum that ties a body to its offset, and turns both into text.
func seal(prefix string, offset int64, body []byte) string {
	return prefix + metadataEncoding.EncodeToString(binary.BigEndian.AppendUint32(body, checksum(offset, body)))
}

func unseal(prefix string, offset int64, text string) (body []byte, ok bool) {
	encoded, ok := strings.CutPrefix(text, prefix)
	if !ok || len(text) > MaxMetadataBytes || offset < 0 {
		return nil, false
	}
	data, err := metadataEncoding.DecodeString(encoded)
	if err != nil || len(data) <= crc32.Size {
		return nil, false
	}
	body, sum := data[:len(data)-crc32.Size], data[len(data)-crc32.Size:]
	return body, binary.BigEndian.Uint32(sum) == checksum(offset, body)
}

func checksum(offset int64, body []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(binary.BigEndian.AppendUint64(nil, uint64(offset))), crc32.IEEETable, body)
}

// fields reads stored fields one after another. Once one is damaged, there are no more.
type fields struct {
	rest    []byte
	damaged bool
}

func (f *fields) more() bool { return len(f.rest) > 0 && !f.damaged }

func (f *fields) require(valid bool) { f.damaged = f.damaged || !valid }

func (f *fields) number() uint64 {
	v, n := binary.Uvarint(f.rest)
	f.require(n > 0)
	f.rest = f.rest[max(n, 0):]
	return v
}

func (f *fields) epoch() int32 {
	v, n := binary.Varint(f.rest)
	f.require(n > 0 && v == int64(int32(v)))
	f.rest = f.rest[max(n, 0):]
	return int32(v)
}

func (f *fields) bytes(n uint64) (b []byte) {
	if f.require(n <= uint64(len(f.rest))); !f.damaged {
		b, f.rest = f.rest[:n], f.rest[n:]
	}
	return b
}

// advance returns the offset that lies a positive distance further on.
func (f *fields) advance(offset int64, distance uint64) int64 {
	next := offset + int64(distance)
	f.require(int64(distance) > 0 && next > offset)
	return next
}
