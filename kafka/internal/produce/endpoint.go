package produce

import (
	"context"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream/broker"
)

// The most that the wire format adds to a record in a batch of its own, and to a header.
const (
	recordFraming = record.BatchHeaderBytes + 40
	headerFraming = 10
)

// framedBytes returns the most that r takes in a batch of its own.
func framedBytes(r *kgo.Record) int {
	return record.PayloadBytes(r) + len(r.Headers)*headerFraming + recordFraming
}

// The two kinds of header convert to each other, so a list of one is a list of the other.
var _ = kgo.RecordHeader(alo.Header{})

// Endpoint returns the topic as a destination for moved messages.
func (s *Sender) Endpoint(topic string) delegate.Endpoint {
	toRecord := func(m alo.Message) *kgo.Record {
		headers := unsafe.Slice((*kgo.RecordHeader)(unsafe.SliceData(m.Headers)), len(m.Headers))
		return &kgo.Record{Topic: topic, Key: m.Key, Value: m.Value, Headers: headers}
	}
	sender := letterSender{pipeline{Sender: s, content: movedRecords, known: &topic}}
	return broker.NewEndpoint(sender, toRecord, sender.Destination)
}

// letterSender is the sender of an endpoint.
type letterSender struct{ pipeline }

// Send asks for a letter to be sent alone if it looks too large for a batch, or if its refusal
// may not be about the letter.
func (s letterSender) Send(ctx context.Context, r *kgo.Record, done broker.Promise[Result]) {
	if s.stage(ctx, movedRecords, false, done, r) {
		return
	}
	p, err := s.prepare(ctx, s.pipelined, r, movedRecords)
	if err != nil {
		done.Resolve(Result{}, s.mark(err))
		return
	}
	if framedBytes(&p.record) > int(p.topic.description.Load().batchBytes) {
		p.discard()
		done.Resolve(Result{}, broker.ErrTooLarge)
		return
	}
	p.send(ctx, broker.NewPromise(func(result Result, err error) {
		if err != nil && inconclusive(err) {
			err = broker.ErrSharedRefusal
		}
		done.Resolve(result, err)
	}).In(done.Series()))
}
