package kafka

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/share"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// ShareSubscription says what a share group reads, and how.
type ShareSubscription struct {
	// Group is the share group. Required. It cannot have the name of a consumer group.
	Group string `env:"GROUP"`
	// Topics must exist. An item may list several, with commas or spaces between them.
	Topics []string `env:"TOPICS"`
	// OnNack says what becomes of a nack that no delegator took. By default it ends the subscription.
	OnNack broker.NackMode `env:"ON_NACK"`

	// Prefetch is the most unfinished records that the stream takes from each broker. By default it
	// takes as many as it has started in the last second, up to about 20,000.
	Prefetch int `env:"PREFETCH"`
	// MaxBufferedBytes bounds the memory of those records, over all brokers. The default is 64 MiB.
	MaxBufferedBytes int `env:"MAX_BUFFERED_BYTES"`

	// ResendTopic gets a copy of each record that stops and crashes have brought to its last delivery,
	// after which Kafka would discard it. The group reads that topic too. The default is the record's own topic.
	ResendTopic string `env:"RESEND_TOPIC"`
	// DeliveryLimit states the group's limit of deliveries, for a client that may not read it. The default is 5.
	DeliveryLimit int `env:"DELIVERY_LIMIT"`
	// KeepGroupConfig leaves the group's settings alone. Otherwise a group that has none of its own is set
	// to begin at the earliest record, to read only committed transactions, and to allow ten deliveries.
	KeepGroupConfig bool `env:"KEEP_GROUP_CONFIG"`

	// CrashNotes is where the crash guard keeps its notes, such as a directory.New(path). The default
	// is the dead-letter directory of the stream's policies. With neither, there is no guard.
	CrashNotes broker.Files `env:"-" json:"-"`
}

// ReceiveShared returns the records that a share group hands to this member. Members share partitions,
// and each record is acked by itself, as on a queue. It needs Kafka 4.2 or later.
//
// A record's lock is renewed for as long as the stream has it. delegate.Requeue releases it. Each partition
// is a lane, and records that come again, or go to different members, are in no order.
func ReceiveShared(config Config, subscription ShareSubscription) stream.Stream[*Record] {
	config.Brokers, config.Options = slices.Clone(config.Brokers), slices.Clone(config.Options)
	subscription.Topics = splitNames(subscription.Topics)
	return stream.FromSource(func() broker.Source[*Record] {
		return share.NewSource(func() (*share.Settings, error) { return subscription.settings(config) })
	})
}

func (s ShareSubscription) settings(config Config) (*share.Settings, error) {
	s.MaxBufferedBytes, s.ResendTopic = cmp.Or(s.MaxBufferedBytes, defaultBufferBytes), strings.TrimSpace(s.ResendTopic)
	switch {
	case strings.TrimSpace(s.Group) == "":
		return nil, fault.ConfigError("ShareSubscription.Group is empty")
	case len(s.Topics) == 0:
		return nil, fault.ConfigError("the ShareSubscription has no Topics")
	case s.OnNack.Validate() != nil:
		return nil, fault.ConfigError("ShareSubscription.OnNack: %w", s.OnNack.Validate())
	case s.Prefetch < 0 || s.Prefetch > cluster.LargestSize:
		return nil, fault.ConfigError("ShareSubscription.Prefetch %d is not between 0 and %d", s.Prefetch, cluster.LargestSize)
	case s.MaxBufferedBytes < minBufferBytes:
		return nil, fault.ConfigError("ShareSubscription.MaxBufferedBytes %d is less than %d", s.MaxBufferedBytes, minBufferBytes)
	case s.DeliveryLimit < 0 || s.DeliveryLimit == 1:
		return nil, fault.ConfigError("ShareSubscription.DeliveryLimit %d is less than 2, the least that Kafka allows", s.DeliveryLimit)
	}
	topics := slices.Sorted(slices.Values(splitNames(append([]string{s.ResendTopic}, s.Topics...))))
	options, err := config.check()
	return &share.Settings{
		Options: options, Group: s.Group, Topics: slices.Compact(topics), OnNack: s.OnNack, Prefetch: s.Prefetch, MaxBufferedBytes: s.MaxBufferedBytes,
		ResendTopic: s.ResendTopic, DeliveryLimit: s.DeliveryLimit, KeepGroupConfig: s.KeepGroupConfig, CrashNotes: s.CrashNotes,
	}, err
}
