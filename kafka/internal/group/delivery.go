package group

import (
	"fmt"
	"hash/maphash"
	"runtime/debug"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// slot is one record in the stream: the user's copy, and what is needed of the original.
type slot struct {
	broker.Delivery
	record kgo.Record

	run                    *run
	start                  int32 // in the arena, of the key, the value and the headers' values, side by side
	keyLength, valueLength int32
	checksum               uint32 // of those bytes
	headers                record.Span
	offset, timestamp      int64
}

func (s *slot) original() (key, value []byte, headers []kgo.RecordHeader) {
	a := &s.run.arena
	key = record.Within(a.Bytes, record.Span{Start: s.start, Length: s.keyLength})
	return key, record.Within(a.Bytes, record.Span{Start: s.start + int32(len(key)), Length: s.valueLength}), record.Within(a.Headers, s.headers)
}

// Intact implements broker.SharedOrigin.
func (s *slot) Intact() bool {
	key, value, headers := s.original()
	size := len(key) + len(value)
	for _, h := range headers {
		size += len(h.Value)
	}
	return s.checksum == uint32(maphash.Bytes(checksumSeed, s.run.arena.Bytes[s.start:][:size]))
}

// Settled implements broker.Origin.
func (s *slot) Settled(outcome alo.Outcome, err error) {
	p := s.run.partition
	if outcome == alo.Nacked {
		p.member.out.Fail(s.nack(err))
	}
	if p.tracker.Settle(&s.run.entry, s.offset, outcome.Acked()) {
		p.member.buffer.Release(p.queue, s.run.bytes)
	}
}

// nack returns the error that ends the subscription, if it is to end.
func (s *slot) nack(cause error) (err error) {
	p := s.run.partition
	nacknowledge := p.member.Nacknowledger
	if nacknowledge == nil {
		return cause
	}
	if !s.Intact() {
		return fmt.Errorf("%w; and a step has written to the record's bytes, so the nacknowledger cannot have it as it was received", cause)
	}
	defer func() {
		if value := recover(); value != nil {
			err = &stream.PanicError{Value: value, Stack: debug.Stack()}
		}
		if err != nil && !fault.IsAny(err, cause) {
			err = fmt.Errorf("%w; then the nacknowledger failed: %w", cause, err)
		}
	}()
	key, value, headers := s.original()
	return nacknowledge(p.lane.Context(), &kgo.Record{
		Topic: p.id.Topic, Partition: p.id.Partition, Offset: s.offset, Timestamp: time.UnixMilli(s.timestamp),
		Key: key, Value: value, Headers: slices.Clone(headers), Context: record.ReceivedContext,
	}, cause)
}

// Message implements broker.Origin.
func (s *slot) Message() (alo.Message, bool) {
	p := s.run.partition
	key, value, headers := s.original()
	m := alo.Message{
		Position: alo.Position{System: cluster.System, Topic: p.id.Topic, Partition: p.id.Partition, Offset: s.offset},
		Group:    p.member.Group, Timestamp: time.UnixMilli(s.timestamp), Key: key, Value: value,
	}
	if len(headers) > 0 {
		m.Headers = make([]alo.Header, len(headers))
		for i, h := range headers {
			m.Headers[i] = alo.Header(h)
		}
	}
	return m, true
}
