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
	sender := letterSender{&pipeline{Sender: s, content: movedRecords, known: &topic}}
	return broker.NewEndpoint(sender, func(m alo.Message) alo.Message { return m }, sender.Destination)
}

// letterSender is the sender of an endpoint.
type letterSender struct{ *pipeline }

func (s letterSender) record(m alo.Message) *kgo.Record {
	headers := unsafe.Slice((*kgo.RecordHeader)(unsafe.SliceData(m.Headers)), len(m.Headers))
	return &kgo.Record{Topic: *s.known, Key: m.Key, Value: m.Value, Headers: headers}
}

func (s letterSender) SendAlone(ctx context.Context, m alo.Message) (Result, error) {
	return s.pipeline.SendAlone(ctx, s.record(m))
}

func (s letterSender) Address(m alo.Message) broker.Address { return s.pipeline.Address(s.record(m)) }

// Send asks for a letter to be sent alone if it looks too large for a batch, or if its refusal
// may not be about the letter.
func (s letterSender) Send(ctx context.Context, m alo.Message, done broker.Promise[Result]) {
	r := s.record(m)
	if s.stage(ctx, movedRecords, false, done, r) {
		return
	}
	p, err := s.prepare(ctx, pipelinedRoute, r, movedRecords)
	if err != nil {
		done.Resolve(Result{}, s.mark(err))
		return
	}
	if framedBytes(&p.record) > int(p.topic.description.Load().batchBytes) {
		p.discard()
		done.Resolve(Result{}, broker.ErrTooLarge)
		return
	}
	p.letter = true
	p.send(ctx, done)
}
