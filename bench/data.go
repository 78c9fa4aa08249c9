package main

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kgo"
)

// keyCount is a multiple of every partition count, so that a key stays in one partition.
const keyCount = 10_000

// tally is the count and the checksum of some messages, in any order.
type tally struct{ Count, Sum uint64 }

func (t *tally) add(v uint64) { t.Count, t.Sum = t.Count+1, t.Sum+v }

func (t *tally) addMessage(key, value []byte) { t.add((xxhash.Sum64(key) | 1) * xxhash.Sum64(value)) }

// check fails unless got is what t expects.
func (t tally) check(what string, got tally) error {
	switch {
	case got.Count != t.Count:
		return fmt.Errorf("%s has %d messages, and should have %d", what, got.Count, t.Count)
	case got.Sum != t.Sum:
		return fmt.Errorf("%s has the checksum %x, and should have %x", what, got.Sum, t.Sum)
	}
	return nil
}

// prose is random words of a small vocabulary, which Snappy shrinks as it does real payloads.
var prose = sync.OnceValue(func() []byte {
	random := rand.New(rand.NewPCG(1, 2))
	words := make([][]byte, 2000)
	for i := range words {
		for range 4 + random.IntN(10) {
			words[i] = append(words[i], byte('a'+random.IntN(26)))
		}
	}
	var text []byte
	for len(text) < 16<<20 {
		text = append(append(text, words[random.IntN(len(words))]...), ' ')
	}
	return text
})

func appendProse(to []byte, id, size int) []byte {
	text := prose()
	from := id * size % (len(text) - size)
	return append(to, text[from:from+size]...)
}

// payload returns size bytes that begin with the message's number.
func payload(id, size int) []byte {
	return appendProse(binary.BigEndian.AppendUint64(make([]byte, 0, size), uint64(id)), id, size-8)
}

func idOf(payload []byte) uint64 { return binary.BigEndian.Uint64(payload) }

type format int

const (
	formatBytes format = iota
	formatJSON
	formatLetter
	formatAvro
)

// shape describes the records of an input topic.
type shape struct {
	size, partitions int
	format           format
	// chunks is how many records each message is written as, if it is chunked.
	chunks int
	// keys, if set, is the number of keys in place of keyCount. timed gives the records the times of [timeOf].
	keys  int
	timed bool
}

// record returns the input's record with the given number.
func (s shape) record(id int) *kgo.Record {
	r := &kgo.Record{Partition: int32(id % s.partitions), Key: strconv.AppendInt(nil, int64(id%cmp.Or(s.keys, keyCount)), 10)}
	if s.format == formatJSON {
		r.Value = fmt.Appendf(make([]byte, 0, s.size), `{"id":%d,"customer":"c%s","cents":%d,"paid":true,"note":"`, id, r.Key, id%9973)
		r.Value = append(appendProse(r.Value, id, s.size-len(r.Value)-2), `"}`...)
		return r
	}
	if s.format == formatAvro {
		r.Value = newAvroOrder(id, s.size).payload()
		return r
	}
	r.Value = payload(id, s.size)
	if s.format == formatLetter {
		r.Headers = letterHeaders(id)
	}
	return r
}

// onTopic returns the records that stand for a message in the input topic.
func (s shape) onTopic(id int) (chunks []*kgo.Record) {
	whole := s.record(id)
	if s.chunks == 0 {
		return []*kgo.Record{whole}
	}
	for value := range slices.Chunk(whole.Value, s.size/s.chunks) {
		chunks = append(chunks, &kgo.Record{Partition: whole.Partition, Key: whole.Key, Value: value, Headers: []kgo.RecordHeader{
			{Key: "x-chunk-index", Value: fmt.Append(nil, len(chunks))}, {Key: "x-chunk-count", Value: fmt.Append(nil, s.chunks)},
		}})
	}
	return chunks
}

// ends returns how many records each partition gets of n messages.
func (s shape) ends(n int) []int64 {
	ends := make([]int64, s.partitions)
	for p := range ends {
		ends[p] = int64((n + s.partitions - 1 - p) / s.partitions * max(s.chunks, 1))
	}
	return ends
}

// order is a value in formatJSON.
type order struct {
	ID       int    `json:"id"`
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
	Paid     bool   `json:"paid"`
	Note     string `json:"note"`
}
