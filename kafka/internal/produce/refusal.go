package produce

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/lease"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// mark adds the likely cause to an error that leaves the sender, and says whose fault it is.
func (s *Sender) mark(err error) error {
	switch {
	case err == nil:
		return nil
	case s.ctx.Err() != nil:
		return stream.ErrSenderClosed
	}
	return s.history.Mark(sendError{s.connections.explain(err)})
}

// sendError makes an error of franz-go match the sentinels that all adapters share. It adds no text.
type sendError struct{ error }

func (e sendError) Unwrap() error { return e.error }

func (e sendError) Is(target error) bool {
	switch target { //nolint:errorlint // target is one sentinel
	case broker.ErrTooLarge:
		return fault.IsAny(e.error, kerr.MessageTooLarge, kerr.RecordListTooLarge)
	case broker.ErrUnconfirmed:
		return fault.IsAny(e.error, kgo.ErrRecordTimeout, kgo.ErrRecordRetries)
	case broker.ErrRefused:
		return fault.Has[*kerr.Error](e.error) && !e.Is(broker.ErrUnconfirmed) && fault.Classify(e.error).Kind != fault.Credential
	}
	return false
}

// refused returns the error for a record that franz-go has failed, and prepares the sender's
// recovery from it.
func (p *pendingSend) refused(err error) error {
	switch {
	case !p.alone && (errors.Is(err, kgo.ErrAborting) || p.sender.fence.InRecall()):
		err = lease.ErrRecalled
	case errors.Is(err, broker.ErrUnsent):
		return err
	case p.client.closed.Load() && errors.Is(err, kgo.ErrClientClosed):
		err = errRenewed
	case errors.Is(err, context.DeadlineExceeded):
		err = kgo.ErrRecordTimeout
	default:
		err = p.assignFault(err)
	}
	if errors.Is(p.expiry.Err(), context.DeadlineExceeded) && !errors.Is(err, kgo.ErrRecordTimeout) {
		err = fmt.Errorf("%w: %w", kgo.ErrRecordTimeout, err)
	}
	return p.sender.mark(fault.AboutTopic(p.topic.name, fmt.Errorf("kafka: send to topic %q: %w", p.topic.name, err)))
}

// assignFault marks the errors whose fault depends on the record, and on whether it was sent alone.
func (p *pendingSend) assignFault(err error) error {
	rule := fault.Classify(err)
	prepareRecovery(p.client, p.topic, rule)
	p.topic.batchLimit.noteRefusal(err)
	partition, missing := fault.MissingPartition(err)
	switch {
	case rule.Kind != fault.Record && !missing:
		return err
	case !p.alone:
		// A broker refuses a whole batch for one bad record, and franz-go then fails all that it
		// has for the partition. Or the topic's limits have changed, and no record is bad.
		p.topic.outdated.Store(true)
		return fmt.Errorf("%w: %w", broker.ErrSharedRefusal, err)
	case rule.Kind != fault.Record:
		return broker.Denied(&partitionError{partition, err}, p.topic.lastHad(partition))
	case errors.Is(err, kerr.InvalidTimestamp) && !p.dated:
		err = fmt.Errorf("the timestamp is the time of the send, so check this machine's clock: %w", err)
		return broker.Denied(err, p.sender.history.Last(fault.TheTopic(p.topic.name)))
	}
	return delegate.BadData(err)
}

// prepareRecovery has the topic's next send describe it again and replace the client, if the
// client's error calls for that.
func prepareRecovery(c *producerClient, t *topic, r fault.Rule) {
	if r.Renew {
		c.stale.Store(true)
		t.outdated.Store(true)
	}
}

// partitionError is for a partition that the topic does not have.
type partitionError struct {
	partition int
	cause     error
}

func (e *partitionError) Error() string {
	return fmt.Sprintf("it has no partition %d (%v)", e.partition, e.cause)
}

func (e *partitionError) Unwrap() error { return e.cause }

// staleTopic reports whether err may mean only that the topic has changed since the client learnt
// of it. It returns how long to let the change reach every broker.
func staleTopic(err error) (wait time.Duration, stale bool) {
	if fault.Has[*partitionError](err) {
		return cluster.TopicWait, true
	}
	return 0, fault.IsAny(err, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition) && !errors.Is(err, fault.ErrMissingTopic)
}

// inconclusive reports whether a record that failed among others is to be sent alone.
func inconclusive(err error) bool {
	_, stale := staleTopic(err)
	return stale || errors.Is(err, broker.ErrSharedRefusal)
}
