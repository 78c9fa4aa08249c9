package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// refusalPause is the wait before a topic is fetched again after a refusal.
const refusalPause = 500 * time.Millisecond

// poll hands fetched records to the partitions' queues until ctx ends. Rebalances wait from
// each poll until AllowRebalance, so records always reach the assignment that fetched them.
func (m *member) poll(ctx context.Context) {
	for ctx.Err() == nil {
		if m.buffer.awaitRoom(ctx) {
			m.deliver(ctx, m.client.PollFetches(ctx))
			m.sizer.polled()
		} else if ctx.Err() == nil {
			m.client.PollFetches(ended) // takes nothing, but keeps rebalances out
			m.client.SetOffsets(m.buffer.shed(m.recycle))
		}
		m.client.AllowRebalance()
	}
}

func (m *member) deliver(ctx context.Context, fetches kgo.Fetches) {
	var arrivals []arrival
	fetches.EachPartition(func(f kgo.FetchTopicPartition) {
		id := partitionID{f.Topic, f.Partition}
		if f.Err != nil && ctx.Err() == nil {
			m.failed(id, f.Err)
		}
		p := m.lookup(id)
		if p == nil || len(f.Records) == 0 {
			return
		}
		m.history.note(theTopic(f.Topic))
		end := f.HighWatermark
		if m.isolation != 0 && f.LastStableOffset >= 0 {
			end = f.LastStableOffset
		}
		p.tracker.observe(end, f.HighWatermark)
		if m.ResetOutOfRange && f.LogStartOffset > m.fetchedTo(p) {
			m.logReset(id)
		}
		arrivals = append(arrivals, arrival{p.queue, f.Records})
	})
	m.buffer.add(arrivals)
}

func (m *member) fetchedTo(p *partition) int64 {
	tail, _ := m.buffer.idle(p.queue)
	next, _ := p.tracker.position()
	return max(tail, next)
}

// failed deals with an error from a poll. franz-go has already retried what it can.
func (m *member) failed(id partitionID, err error) {
	rule, session := classify(err), has[*kgo.ErrGroupSession](err)
	var failure error = &topicError{explain(id.String(), err), id.topic}
	if session {
		failure = explain(fmt.Sprintf("group %q", m.Group), err)
	}
	switch {
	case errors.Is(err, errFetchFull): // the records are fetched again
	case has[*kgo.ErrDataLoss](err) && m.ResetOutOfRange:
		m.logReset(id)
	case rule.fault == offsetFault:
		m.out.Fail(m.history.mark(fmt.Errorf("kafka: %v: %w; move the offsets of group %q, or set Subscription.ResetOutOfRange (%w)", id, ErrOutOfRange, m.Group, err)))
	case rule.fatal, rule.fault.denial() && m.history.last(deniedBy(failure)).IsZero():
		m.out.Fail(m.history.mark(failure))
	case session:
		m.problems.set(groupProblem, failure)
	default:
		m.refused.Store(true)
		m.problems.set(fetchProblem, failure)
		m.rest(id.topic)
	}
}

// rest stops fetching a topic for a moment. A broker refuses a fetch at once, and franz-go
// would repeat it at once.
func (m *member) rest(topic string) {
	if !slices.Contains(m.client.PauseFetchTopics(), topic) {
		m.client.PauseFetchTopics(topic)
		time.AfterFunc(refusalPause, func() { m.client.ResumeFetchTopics(topic) })
	}
}

func (m *member) logReset(id partitionID) {
	m.out.Log(slog.LevelWarn, "an offset was out of range and has been reset",
		slog.String("topic", id.topic), slog.Int("partition", int(id.partition)))
}
