package kafka

import (
	"context"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/produce"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Producer is what a pipeline needs of a [Sender]. A config field of this type takes a *Sender
// in production, and a streamtest.Sender[*Record] in a test. [Send] refuses any other.
type Producer interface {
	SendRecord(ctx context.Context, r *Record) error
	Endpoint(topic string) delegate.Endpoint
}

// Send makes a record of each value and sends it without waiting for the broker. The results
// come out in each lane's order, and an element is acked only once its record is confirmed.
// A failure of toRecord, or a refused record, is a failure of this step.
//
// If toRecord came from [Encode], its topic is checked before anything is consumed, as by
// [Sender.CheckTopic]. Otherwise the topic of kgo.DefaultProduceTopic is, if there is one.
func Send[T any](s stream.Stream[T], sender Producer, toRecord func(T) (*Record, error), opts ...stream.StepOption) stream.Stream[Result] {
	if own, _ := sender.(*Sender); own != nil {
		return stream.Send(s, produce.ForRecords(own.sender, toRecord), toRecord, opts...)
	}
	fake := broker.FakeSender(cluster.System, sender, func(_ *Record, to broker.Address) Result { return Result{Topic: to.Topic} })
	return stream.Send(s, fake, toRecord, opts...)
}
