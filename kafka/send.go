package kafka

import (
	"github.com/aloestream/aloe/kafka/internal/produce"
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
		to = produce.ForRecords(sender.sender, toRecord)
	}
	return stream.Send(s, to, toRecord, opts...)
}
