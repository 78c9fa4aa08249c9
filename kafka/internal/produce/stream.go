package produce

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/lease"
	"github.com/aloestream/aloe/stream/broker"
)

// pipeline is a Sender as a stream uses it.
type pipeline struct {
	*Sender
	content content
	known   *string // the topic that is known at the start, if any
}

// ForRecords returns the sender for a stream whose records are made by toRecord.
func ForRecords[T any](sender *Sender, toRecord func(T) (*kgo.Record, error)) broker.Sender[*kgo.Record, Result] {
	return newPipeline(sender, toRecord, anyRecords)
}

func newPipeline[T any](sender *Sender, toRecord func(T) (*kgo.Record, error), c content) *pipeline {
	p := &pipeline{Sender: sender, content: c}
	if topic, declared := broker.DeclaredTopic(toRecord); declared || sender.DefaultTopic != "" {
		p.known = new(cmp.Or(topic, sender.DefaultTopic))
	}
	return p
}

func (s *pipeline) Check(ctx context.Context) (err error) {
	if s.known == nil {
		err = s.checkCluster(ctx)
	} else {
		err = s.checkDestination(ctx, *s.known, s.content)
	}
	if err != nil {
		return err
	}
	return s.checkJoin(ctx, s.known)
}

// Destination implements broker.Joiner.
func (s *pipeline) Destination() delegate.Destination {
	return delegate.Destination{System: cluster.System, Server: s.Server, Cluster: cluster.Text(s.cluster.Load()), Topic: cluster.Text(s.known), Delays: true}
}

func (s *pipeline) Send(ctx context.Context, r *kgo.Record, done broker.Promise[Result]) {
	if s.stage(ctx, s.content, false, done, r) {
		return
	}
	recalls := s.fence.RecallCount()
	switch p, err := s.prepare(ctx, pipelinedRoute, r, s.content); {
	case err != nil:
		done.Resolve(Result{}, s.mark(err))
	case s.fence.RecallCount() != recalls: // while it waited for room
		p.discard()
		done.Resolve(Result{}, lease.ErrRecalled)
	default:
		p.send(ctx, done)
	}
}

func (s *pipeline) SendAlone(ctx context.Context, r *kgo.Record) (Result, error) {
	if result, staged, err := s.stageAndWait(ctx, s.content, false, r); staged {
		return result, err
	}
	return s.sendAlone(ctx, r, s.content)
}

func (s *pipeline) Address(r *kgo.Record) broker.Address {
	if r == nil {
		return broker.Address{System: cluster.System}
	}
	return broker.Address{System: cluster.System, Server: s.Server, Topic: s.topicOf(r), Key: r.Key, Tombstone: r.Value == nil}
}
