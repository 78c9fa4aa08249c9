// Package wire reads and writes Confluent's wire format, which says what schema a payload has.
//
// A prefix is a zero byte and a schema's number in four bytes, big-endian. It starts the payload,
// or is the value of a header. In a header it may also be a one and the 16 bytes of the schema's
// GUID. For Protobuf, the message's indexes follow the prefix.
package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// The headers that may hold the prefix of a record's key and of its value.
const (
	KeyHeader   = "__key_schema_id"
	ValueHeader = "__value_schema_id"
)

const (
	numberMagic, numberBytes = 0, 5
	guidMagic, guidBytes     = 1, 17
)

var (
	errHeader  = format.Malformed("its schema ID header holds neither an ID nor a GUID")
	errIndexes = format.Malformed("its Protobuf message indexes are cut short, negative or too many")
)

// ID names a schema by its number, or else by its GUID.
type ID struct {
	Number int32
	GUID   [16]byte
}

// IsGUID reports whether the ID is a GUID.
func (id ID) IsGUID() bool { return id.GUID != [16]byte{} }

// String returns the ID as a registry writes it.
func (id ID) String() string {
	if g := id.GUID; id.IsGUID() {
		return fmt.Sprintf("%x-%x-%x-%x-%x", g[:4], g[4:6], g[6:8], g[8:10], g[10:])
	}
	return strconv.Itoa(int(id.Number))
}

// ParseGUID reads a GUID as a registry writes it.
func ParseGUID(text string) (id ID, ok bool) {
	raw, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	if err != nil || len(raw) != len(id.GUID) {
		return id, false
	}
	id.GUID = [16]byte(raw)
	return id, id.IsGUID()
}

// Prefix returns the bytes that stand for the ID.
func (id ID) Prefix() []byte {
	if id.IsGUID() {
		return append([]byte{guidMagic}, id.GUID[:]...)
	}
	return binary.BigEndian.AppendUint32([]byte{numberMagic}, uint32(id.Number))
}

// Frame is a payload that has been taken apart.
type Frame struct {
	ID ID
	// Indexes are Protobuf's message indexes as they were written, once CutIndexes has been called.
	Indexes []byte
	Body    []byte

	inHeader bool
}

// Parse finds the schema ID of a payload. header is the value of its schema ID header, or nil.
func Parse(header, payload []byte) (Frame, error) {
	if header == nil {
		number, ok := parseNumber(payload)
		if !ok {
			return Frame{}, unframed(payload)
		}
		return Frame{ID: ID{Number: number}, Body: payload[numberBytes:]}, nil
	}
	if number, ok := parseNumber(header); ok {
		return Frame{ID: ID{Number: number}, Indexes: header[numberBytes:], Body: payload, inHeader: true}, nil
	}
	if len(header) >= guidBytes && header[0] == guidMagic {
		if id := (ID{GUID: [16]byte(header[1:])}); id.IsGUID() {
			return Frame{ID: id, Indexes: header[guidBytes:], Body: payload, inHeader: true}, nil
		}
	}
	return Frame{}, errHeader
}

// unframed returns the error for a payload that has no prefix, and says what a producer seems to have sent in its place.
func unframed(payload []byte) error {
	text, hasMark := bytes.CutPrefix(payload, []byte("\uFEFF"))
	_, framed := parseNumber(text)
	text = bytes.TrimLeft(text, " \t\r\n")
	var hint string
	switch {
	case len(payload) == 0:
		hint = ", but is empty"
	case hasMark && framed:
		hint = ", but with a byte order mark"
	case bytes.HasPrefix(payload, []byte("Obj\x01")):
		hint = ", but like an Avro file"
	case bytes.HasPrefix(text, []byte("{")), bytes.HasPrefix(text, []byte("[")):
		hint = ", but like plain JSON"
	}
	return format.Malformed("it does not begin with a zero byte and a schema ID%s", hint)
}

// parseNumber refuses a negative number. No registry gives one out, and some answer a request
// for one as if the whole URL were wrong.
func parseNumber(b []byte) (int32, bool) {
	if len(b) < numberBytes || b[0] != numberMagic {
		return 0, false
	}
	number := binary.BigEndian.Uint32(b[1:])
	return int32(number), number <= math.MaxInt32
}

// CutIndexes is for a payload that has turned out to be Protobuf. It sets Indexes, and takes them
// off the front of Body if they were there.
func (f *Frame) CutIndexes() error {
	from := f.Body
	if f.inHeader {
		from = f.Indexes
	}
	count, end := binary.Varint(from)
	if end <= 0 || count < 0 || count > format.MaxDepth {
		return errIndexes
	}
	for range count {
		index, n := binary.Varint(from[end:])
		if n <= 0 || index < 0 {
			return errIndexes
		}
		end += n
	}
	if f.Indexes = from[:end]; !f.inHeader {
		f.Body = from[end:]
	}
	if count == 1 && end == 2 && from[1] == 0 {
		f.Indexes = firstMessage
	}
	return nil
}

// firstMessage is the short form of the indexes of a file's first message.
var firstMessage = []byte{0}

// Indexes returns the message indexes for a path, such as [1, 0] for the first message inside a file's second.
func Indexes(path []int) []byte {
	if slices.Equal(path, []int{0}) {
		return firstMessage
	}
	b := binary.AppendVarint(nil, int64(len(path)))
	for _, index := range path {
		b = binary.AppendVarint(b, int64(index))
	}
	return b
}
