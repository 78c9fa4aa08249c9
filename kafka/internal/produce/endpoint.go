package produce

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream/broker"
)

// The most that the wire format adds to a record in a batch of its own, and to a header.
const (
	recordFraming = record.BatchHeaderBytes + 40
	headerFraming = 10
)

// Endpoint returns the topic as a destination for moved messages.
func (s *Sender) Endpoint(topic string) delegate.Endpoint { return &endpoint{sender: s, topic: topic} }

// endpoint pipelines letters. One that is refused, or looks too large, is set aside. New
// letters then wait until those set aside have been sent alone, in their order.
type endpoint struct {
	sender *Sender
	topic  string

	letters   sync.Pool
	count     atomic.Int64
	pipelined gauge
	setAside  gauge

	mu       sync.Mutex
	aside    []*letter
	draining bool
}

// letter is a message on its way to an endpoint. Letters are pooled.
type letter struct {
	endpoint *endpoint
	promise  broker.Promise[Result] // resolve, bound once

	number  int64
	ctx     context.Context
	message alo.Message
	done    func(error)
}

func (e *endpoint) Destination() delegate.Destination {
	return delegate.Destination{System: cluster.System, Cluster: cluster.Text(e.sender.cluster.Load()), Topic: e.topic, Delays: true}
}

func (e *endpoint) Check(ctx context.Context) error {
	return e.sender.checkDestination(ctx, e.topic, movedRecords)
}

func (e *endpoint) Send(ctx context.Context, m alo.Message, done func(error)) {
	if err := e.setAside.awaitBelow(ctx, 1); err != nil {
		done(e.sender.mark(err))
		return
	}
	l, ok := e.letters.Get().(*letter)
	if !ok {
		l = &letter{endpoint: e}
		l.promise = broker.NewPromise(l.resolve)
	}
	l.ctx, l.message, l.done = ctx, m, done
	r := l.toRecord()
	p, err := e.sender.prepare(ctx, e.sender.pipelined, &r, movedRecords)
	if err != nil {
		l.finish(e.sender.mark(err))
		return
	}
	l.number = e.count.Add(1)
	if record.PayloadBytes(&p.record)+len(p.record.Headers)*headerFraming+recordFraming > int(p.topic.description.Load().batchBytes) {
		p.discard()
		e.putAside(l)
		return
	}
	e.pipelined.add(1)
	p.send(l.promise)
}

// The two kinds of header convert to each other, so a list of one is a list of the other.
var _ = kgo.RecordHeader(alo.Header{})

// toRecord returns a record that shares the message's memory.
func (l *letter) toRecord() kgo.Record {
	m := &l.message
	headers := unsafe.Slice((*kgo.RecordHeader)(unsafe.SliceData(m.Headers)), len(m.Headers))
	return kgo.Record{Topic: l.endpoint.topic, Key: m.Key, Value: m.Value, Headers: headers}
}

func (l *letter) resolve(_ Result, err error) {
	e := l.endpoint
	if err != nil && inconclusive(err) {
		e.putAside(l)
	} else {
		l.finish(err)
	}
	e.pipelined.subtract(1)
}

func (l *letter) finish(err error) {
	done := l.done
	l.ctx, l.message, l.done = nil, alo.Message{}, nil
	l.endpoint.letters.Put(l)
	done(err)
}

func (e *endpoint) putAside(l *letter) {
	e.setAside.add(1)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.aside = append(e.aside, l)
	if !e.draining {
		e.draining = true
		go e.drain()
	}
}

func (e *endpoint) drain() {
	for {
		// An earlier letter that is still on its way may yet be set aside too.
		_ = e.pipelined.awaitBelow(context.Background(), 1)
		e.mu.Lock()
		letters := e.aside
		e.aside = nil
		e.mu.Unlock()
		slices.SortFunc(letters, func(a, b *letter) int { return cmp.Compare(a.number, b.number) })
		sendEachAlone(letters)
		e.mu.Lock()
		more := len(e.aside) > 0
		e.draining = more
		e.mu.Unlock()
		if e.setAside.subtract(int64(len(letters))); !more {
			return
		}
	}
}

// sendEachAlone stops at an outage, and fails the remaining letters with it. Each would take as
// long to find that out, or would overtake the one before.
func sendEachAlone(letters []*letter) {
	var outage error
	for _, l := range letters {
		err := outage
		if err == nil {
			err = l.sendAlone()
		}
		if !errors.Is(err, delegate.ErrBadData) && l.ctx.Err() == nil {
			outage = err
		}
		l.finish(err)
	}
}

func (l *letter) sendAlone() error {
	for {
		_, err := l.endpoint.sender.sendAlone(l.ctx, new(l.toRecord()), movedRecords)
		smaller, ok := delegate.Shrink(l.message)
		if !ok || !fault.IsAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge) {
			return err
		}
		l.message = smaller
	}
}
