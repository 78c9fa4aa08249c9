package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/fetch"
	"github.com/aloestream/aloe/kafka/internal/wait"
)

// refusalPause is the wait before a topic is fetched again after a refusal.
const refusalPause = 500 * time.Millisecond

// poll hands fetched records to the partitions' queues until ctx ends. Rebalances wait from
// each poll until AllowRebalance, so records always reach the assignment that fetched them.
func (m *member) poll(ctx context.Context) {
	for ctx.Err() == nil {
		untilRewind, cancel := context.WithCancel(ctx)
		m.endPoll.Store(&cancel)
		m.seek(m.buffer.Seeks)
		for untilRewind.Err() == nil {
			if m.buffer.AwaitRoom(untilRewind) {
				m.pollOnce(ctx, untilRewind)
			} else if untilRewind.Err() == nil {
				m.seek(func() map[string]map[int32]kgo.EpochOffset { return m.buffer.Trim(m.recycle) })
				if m.buffer.OpenReserve() {
					briefly, stop := context.WithCancel(untilRewind) // deliver would take a deadline for a failure
					time.AfterFunc(fetchWait, stop)
					m.pollOnce(ctx, briefly)
				}
			}
		}
	}
}

// pollOnce queues the records of one poll, which gives up when until ends.
func (m *member) pollOnce(ctx, until context.Context) {
	defer m.client.AllowRebalance()
	fetches := m.client.PollFetches(until)
	m.buffer.Polled(fetches)
	m.sizer.Polled(fetches, m.buffer.Demand())
	m.deliver(ctx, fetches)
}

// interruptPoll has the poll loop carry out the rewinds that the buffer has been told of.
func (m *member) interruptPoll() {
	if cancel := m.endPoll.Load(); cancel != nil {
		(*cancel)()
	}
}

// seek moves the client to the given positions. It keeps rebalances out meanwhile, so a position
// never reaches a later assignment of its partition.
func (m *member) seek(positions func() map[string]map[int32]kgo.EpochOffset) {
	m.client.PollFetches(wait.Ended) // takes nothing
	m.client.SetOffsets(positions())
	m.client.AllowRebalance()
}

func (m *member) deliver(ctx context.Context, fetches kgo.Fetches) {
	var arrivals []fetch.Arrival
	fetches.EachPartition(func(f kgo.FetchTopicPartition) {
		id := cluster.PartitionID{Topic: f.Topic, Partition: f.Partition}
		if f.Err != nil && ctx.Err() == nil && !errors.Is(f.Err, context.Canceled) {
			m.failed(id, f.Err)
		}
		p := m.lookup(id)
		if p == nil || len(f.Records) == 0 {
			return
		}
		m.history.Note(fault.TheTopic(f.Topic))
		end := f.HighWatermark
		if m.Isolation != 0 && f.LastStableOffset >= 0 {
			end = f.LastStableOffset
		}
		p.observe(end, f.HighWatermark)
		if m.ResetOutOfRange {
			p.noteLogStart(min(f.LogStartOffset, f.Records[0].Offset))
		}
		arrivals = append(arrivals, fetch.Arrival{Queue: p.queue, Records: f.Records})
	})
	m.buffer.Add(arrivals)
}

// failed deals with an error from a poll. franz-go has already retried what it can.
func (m *member) failed(id cluster.PartitionID, err error) {
	rule, session := fault.Classify(err), fault.Has[*kgo.ErrGroupSession](err)
	failure := fault.AboutTopic(id.Topic, fault.Explain(id.String(), err))
	if session {
		failure = fault.Explain(fmt.Sprintf("group %q", m.Group), err)
	}
	switch {
	case errors.Is(err, fetch.ErrFull): // the records are fetched again
	case !session && suggestsDeletion(err) && m.dropIfDeleted(m.client.Context(), id.Topic):
	case fault.Has[*kgo.ErrDataLoss](err) && m.ResetOutOfRange:
		m.logReset(id, err)
	case rule.Kind == fault.Offset:
		from := int64(-1)
		if p := m.lookup(id); p != nil {
			from = p.tracker.Progress().Head
		}
		m.failOutOfRange(id, from, err)
	case rule.Fatal, rule.Kind.Denial() && m.history.Last(fault.DeniedBy(failure)).IsZero():
		m.out.Fail(m.history.Mark(failure))
	case session:
		m.problems.Set(groupProblem, failure)
	default:
		m.fetchFailed.Store(true)
		m.problems.Set(fetchProblem, failure)
		m.pauseTopic(id.Topic)
	}
}

// failOutOfRange ends the subscription for a partition whose position is not in the log. from is
// its first unfinished offset, or -1 if that is not known.
func (m *member) failOutOfRange(id cluster.PartitionID, from int64, cause error) {
	where := id.String()
	if from >= 0 {
		where += fmt.Sprintf(", read from offset %d", from)
	}
	remedy := fmt.Sprintf("move the offsets of group %q, or set Subscription.ResetOutOfRange", m.Group)
	if m.standalone != nil {
		remedy = "read from another offset, or set Selection.ResetOutOfRange"
	}
	m.out.Fail(m.history.Mark(fmt.Errorf("kafka: %s: %w; %s (%w)", where, ErrOutOfRange, remedy, cause)))
}

// pauseTopic stops fetching a topic for a moment. A broker refuses a fetch at once, and franz-go
// would repeat it at once.
func (m *member) pauseTopic(topic string) {
	if !slices.Contains(m.client.PauseFetchTopics(), topic) {
		m.client.PauseFetchTopics(topic)
		time.AfterFunc(refusalPause, func() { m.client.ResumeFetchTopics(topic) })
	}
}

func (m *member) logReset(id cluster.PartitionID, loss error) {
	m.out.Log(slog.LevelWarn, "an offset was out of range and has been reset",
		slog.String("topic", id.Topic), slog.Int("partition", int(id.Partition)), slog.Any("error", loss))
}
