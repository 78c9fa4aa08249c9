package kafka

import (
	"context"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/produce"
	"github.com/aloestream/aloe/stream/broker"
)

// These say what became of a send, and are the same values in every adapter. The error also
// matches franz-go's own, such as kerr.MessageTooLarge or kgo.ErrRecordTimeout.
var (
	// ErrTooLarge marks a record over the size limit of its topic or its broker.
	ErrTooLarge = broker.ErrTooLarge
	// ErrRefused marks a record that the cluster would not take.
	ErrRefused = broker.ErrRefused
	// ErrUnconfirmed marks a record that was not confirmed within [Config.SendTimeout].
	// It may have arrived nonetheless.
	ErrUnconfirmed = broker.ErrUnconfirmed
)

// Result says where the broker has put a record. In an exactly-once stream the record is written
// only after its element has finished, so Partition and Offset are -1.
type Result = struct {
	Topic     string
	Partition int32
	Offset    int64
}

// Sender writes records with idempotence and acks=all. It is safe for concurrent use, and one
// can serve any number of streams.
//
// The key picks the partition, as [Config.Partitioner] says, unless the record came from
// [ToPartition]. The timestamp is the time of the send, unless the record is a new one that
// has its own. A send fails if it is not confirmed within [Config.SendTimeout].
// The Sender never changes a record, and the record's bytes must not change during its send.
//
// Each of its errors says whose fault it is: delegate.ErrBadData for a broker's verdict on that
// very record, [stream.ErrConfig] for a topic, a right or a credential that does not work, and
// otherwise delegate.ErrUnavailable. It recovers by itself once the cause has gone.
type Sender struct{ sender *produce.Sender }

// NewSender checks the configuration and returns a sender, which connects when it is first
// used. Its errors wrap [stream.ErrConfig]. The caller must close it.
func NewSender(config Config) (*Sender, error) {
	options, err := config.check()
	if err != nil {
		return nil, err
	}
	sender, err := produce.NewSender(options)
	if err != nil {
		return nil, err
	}
	return &Sender{sender}, nil
}

// Close refuses further sends, waits up to 5 s for the pending ones, and disconnects. The sends
// that are left, and all later ones, fail with stream.ErrSenderClosed. It may be called more than once.
func (s *Sender) Close() { s.sender.Close() }

// SendRecord sends one record and waits until the broker has confirmed it. A refusal is
// always about this record, and not about others that travelled with it. If ctx ends first,
// the record may still arrive.
//
// Under the context of an element of an exactly-once stream, the record joins that element's transaction
// instead. It is written only if the step or the delegator succeeds, and the element is committed.
func (s *Sender) SendRecord(ctx context.Context, r *Record) error { return s.sender.SendRecord(ctx, r) }

// CheckTopic fails unless the topic exists and this client may write to it. A stream makes
// this check by itself for its endpoints, and for the topic of [Encode].
func (s *Sender) CheckTopic(ctx context.Context, topic string) error {
	return s.sender.CheckTopic(ctx, topic)
}

// Endpoint returns the topic as a destination for delegate.MoveTo. A stream that uses it
// fails at its start if the topic is missing, closed to this client, or compacted.
//
// A letter that the topic finds too large is sent again with fewer diagnostics.
func (s *Sender) Endpoint(topic string) delegate.Endpoint { return s.sender.Endpoint(topic) }
