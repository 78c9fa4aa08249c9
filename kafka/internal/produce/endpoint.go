package produce

import (
	"context"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream/broker"
)

// The most that the wire format adds to a record in a batch of its own, and to a header.
const (
	recordFraming = record.BatchHeaderBytes + 40
	headerFraming = 10
)

// The two kinds of header convert to each other, so a list of one is a list of the other.
var _ = kgo.RecordHeader(alo.Header{})

// Endpoint returns the topic as a destination for moved messages.
func (s *Sender) Endpoint(topic string) delegate.Endpoint {
	toRecord := func(m alo.Message) *kgo.Record {
		headers := unsafe.Slice((*kgo.RecordHeader)(unsafe.SliceData(m.Headers)), len(m.Headers))
		return &kgo.Record{Topic: topic, Key: m.Key, Value: m.Value, Headers: headers}
	}
	return broker.NewEndpoint(letterSender{pipeline{Sender: s, content: movedRecords, known: &topic}}, toRecord, func() delegate.Destination {
		return delegate.Destination{System: cluster.System, Server: s.Server, Cluster: cluster.Text(s.cluster.Load()), Topic: topic, Delays: true}
	})
}

// letterSender is the sender of an endpoint.
type letterSender struct{ pipeline }

// Send asks for a letter to be sent alone if it looks too large for a batch, or if its refusal
// may not be about the letter.
func (s letterSender) Send(ctx context.Context, r *kgo.Record, done broker.Promise[Result]) {
	p, err := s.prepare(ctx, s.pipelined, r, movedRecords)
	if err != nil {
		done.Resolve(Result{}, s.mark(err))
		return
	}
	if record.PayloadBytes(&p.record)+len(p.record.Headers)*headerFraming+recordFraming > int(p.topic.description.Load().batchBytes) {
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
