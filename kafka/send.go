package kafka

import (
	"cmp"
	"context"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Send makes a record of each value and sends it without waiting for the broker. The results
// come out in each lane's order, and an element is acked only once its record is confirmed.
// A failure of toRecord, or a refused record, is a failure of this step.
//
// If toRecord came from [Encode], its topic is checked before anything is consumed, as by
// [Sender.CheckTopic]. Otherwise the topic of kgo.DefaultProduceTopic is, if there is one.
func Send[T any](s stream.Stream[T], sender *Sender, toRecord func(T) (*Record, error), opts ...stream.StepOption) stream.Stream[Result] {
	var to broker.Sender[*Record, Result] // stream.Send refuses it if it stays nil
	if sender != nil {
		to = newPipeline(sender, toRecord, anyRecords)
	}
	return stream.Send(s, to, toRecord, opts...)
}

// pipeline is a Sender as a stream uses it.
type pipeline struct {
	*Sender
	content content
	known   *string // the topic that is known at the start, if any
}

func newPipeline[T any](sender *Sender, toRecord func(T) (*Record, error), c content) pipeline {
	p := pipeline{Sender: sender, content: c}
	if topic, declared := broker.DeclaredTopic(toRecord); declared || sender.defaultTopic != "" {
		p.known = new(cmp.Or(topic, sender.defaultTopic))
	}
	return p
}

func (s pipeline) Check(ctx context.Context) error {
	if s.known == nil {
		return s.checkCluster(ctx)
	}
	return s.checkDestination(ctx, *s.known, s.content)
}

func (s pipeline) Send(ctx context.Context, r *Record, done broker.Promise[Result]) {
	recalls := s.fence.recalls.Load()
	switch p, err := s.pack(ctx, s.pipelined, r, s.content); {
	case err != nil:
		done.Resolve(Result{}, s.mark(err))
	case s.fence.recalls.Load() != recalls: // while it waited for room
		p.discard()
		done.Resolve(Result{}, errRecalled)
	default:
		p.send(done)
	}
}

func (s pipeline) SendAlone(ctx context.Context, r *Record) (Result, error) {
	return s.sendAlone(ctx, r, s.content)
}

func (s pipeline) Address(r *Record) broker.Address {
	if r == nil {
		return broker.Address{System: system}
	}
	return broker.Address{System: system, Topic: s.topicOf(r), Key: r.Key}
}
