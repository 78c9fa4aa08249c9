package kafka

import (
	"slices"

	"github.com/aloestream/aloe/kafka/internal/group"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// ErrOutOfRange means that the broker no longer has the offset that a partition was to go on
// from: its records were deleted unread, or its log was cut back. See
// [Subscription.ResetOutOfRange].
var ErrOutOfRange = group.ErrOutOfRange

// Receive returns the records that a consumer group assigns to this member. Each partition is
// a lane, and a slow one holds back no other. Only committed transactions are read.
//
// A partition's commit never passes its first unfinished record. Commits are made every
// second, when a partition is taken away, and when the stream stops. A nack that nothing
// takes ends the subscription.
//
// Nothing connects until Run. A mistake in the configuration, or a missing topic, then gives
// an error that wraps [stream.ErrConfig]. A right or a credential that has worked in this Run and
// is then denied is an outage: the stream reports it and keeps trying.
func Receive(config Config, subscription Subscription) stream.Stream[*Record] {
	subscription = subscription.clone()
	var opts []broker.SourceOption
	if subscription.ExactlyOnce {
		opts = append(opts, broker.Transactional())
	}
	return consume(config, func(config Config) (*group.Settings, error) { return newPlan(config, subscription) }, opts...)
}

// consume returns the stream of a source whose settings plan makes for each subscription.
func consume(config Config, plan func(Config) (*group.Settings, error), opts ...broker.SourceOption) stream.Stream[*Record] {
	config.Brokers, config.Options = slices.Clone(config.Brokers), slices.Clone(config.Options)
	return stream.FromSource(func() broker.Source[*Record] {
		return group.NewSource(func() (*group.Settings, error) { return plan(config) })
	}, opts...)
}
