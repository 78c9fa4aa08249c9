package group

import (
	"fmt"
	"hash/maphash"
	"slices"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream/broker"
)

// delivery is one record in the stream: the user's copy, and what is needed of the original.
type delivery struct {
	broker.Delivery
	record kgo.Record

	slab                   *slab
	start                  int32 // in the arena, of the key, the value and the headers' values, side by side
	keyLength, valueLength int32
	checksum               uint32 // of those bytes
	headers                record.Span
	offset, timestamp      int64
}

var (
	_ broker.SharedOrigin = (*delivery)(nil)
	// This fails to compile if a delivery outgrows what the memory budget counts for a record.
	_ [record.Overhead - int(unsafe.Sizeof(delivery{}))]struct{}

	checksumSeed = maphash.MakeSeed()
)

func (d *delivery) original() (key, value []byte, headers []kgo.RecordHeader) {
	a := &d.slab.arena
	key = record.Within(a.Bytes, record.Span{Start: d.start, Length: d.keyLength})
	return key, record.Within(a.Bytes, record.Span{Start: d.start + int32(len(key)), Length: d.valueLength}), record.Within(a.Headers, d.headers)
}

// Intact implements broker.SharedOrigin.
func (d *delivery) Intact() bool {
	key, value, headers := d.original()
	size := len(key) + len(value)
	for _, h := range headers {
		size += len(h.Value)
	}
	return d.checksum == uint32(maphash.Bytes(checksumSeed, d.slab.arena.Bytes[d.start:][:size]))
}

// Settled implements broker.Origin.
func (d *delivery) Settled(outcome alo.Outcome, err error) {
	d.failIfNacked(outcome, err)
	d.slab.Release(d.offset, outcome.Acked())
}

func (d *delivery) failIfNacked(outcome alo.Outcome, err error) {
	if outcome == alo.Nacked {
		d.slab.partition.member.out.Fail(d.nack(err))
	}
}

// nack returns the error that ends the subscription, if it is to end.
func (d *delivery) nack(cause error) error {
	p := d.slab.partition
	if p.member.Nacknowledger != nil && !d.Intact() {
		return fmt.Errorf("%w; and a step has written to the record's bytes, so the nacknowledger cannot have it as it was received", cause)
	}
	return broker.Nacknowledge(p.lane.Context(), p.member.Nacknowledger, func() *kgo.Record {
		key, value, headers := d.original()
		return &kgo.Record{
			Topic: p.id.Topic, Partition: p.id.Partition, Offset: d.offset, Timestamp: time.UnixMilli(d.timestamp),
			Key: key, Value: value, Headers: slices.Clone(headers), Context: p.context,
		}
	}, cause)
}

// Message implements broker.Origin.
func (d *delivery) Message() (alo.Message, bool) {
	p := d.slab.partition
	key, value, headers := d.original()
	return alo.Message{
		Position: alo.Position{System: cluster.System, Topic: p.id.Topic, Partition: p.id.Partition, Offset: d.offset},
		Group:    p.member.Group, Timestamp: time.UnixMilli(d.timestamp), Key: key, Value: value, Headers: record.MessageHeaders(headers),
	}, true
}
