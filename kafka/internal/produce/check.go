package produce

import (
	"context"
	"fmt"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/lease"
)

// CheckTopic fails unless the topic exists and this client may write to it.
func (s *Sender) CheckTopic(ctx context.Context, topic string) error {
	_, err := s.checkTopic(ctx, topic)
	if err == nil {
		s.history.Note(fault.TheTopic(topic))
	}
	return err
}

func (s *Sender) checkTopic(ctx context.Context, name string) (*topic, error) {
	if err := s.checkCluster(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	t, err := s.refresh(ctx, name)
	return t, s.mark(err)
}

// checkCluster is the start-up check of a stream that does not know its topics yet.
func (s *Sender) checkCluster(ctx context.Context) error {
	lease.Guard(ctx, &s.fence)
	return s.mark(s.connect(ctx))
}

// checkDestination is the start-up check of a stream that will send such content to the topic.
func (s *Sender) checkDestination(ctx context.Context, name string, c content) error {
	t, err := s.checkTopic(ctx, name)
	if err != nil {
		return err
	}
	if err := t.accepts(c); err != nil {
		return err
	}
	if err := s.checkProducerID(ctx, t); err != nil {
		return s.mark(err)
	}
	s.history.Note(fault.TheTopic(name))
	return nil
}

// checkProducerID fails only for a denial, since some clusters want a further right for an
// idempotent writer. An outage is left to the sends, which outlast it.
func (s *Sender) checkProducerID(ctx context.Context, t *topic) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	err := s.pipelined.request(ctx, func(c *producerClient) error {
		_, _, err := c.ProducerID(ctx)
		if err != nil {
			prepareRecovery(c, t, fault.Classify(err))
		}
		return err
	})
	if err == nil || fault.Transient(err) {
		return nil
	}
	return fault.AboutTopic(t.name, fmt.Errorf("kafka: get a producer ID to write to topic %q: %w", t.name, err))
}

func (s *Sender) connect(ctx context.Context) error {
	err := s.pipelined.request(ctx, func(c *producerClient) error { return s.Reach(ctx, c.Client) })
	if err == nil {
		s.history.Note(fault.TheCredential)
	}
	return err
}
