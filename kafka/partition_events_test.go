package kafka_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// timeline collects the events, records and log lines of a stream, in order.
type timeline struct {
	mu    sync.Mutex
	lines []string
}

func (l *timeline) add(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

func (l *timeline) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

func (l *timeline) event(_ context.Context, e kafka.PartitionEvent) error {
	l.add("%s %d", e.Change, e.Partition)
	return nil
}

func (l *timeline) record(_ context.Context, r *kafka.Record) error {
	l.add("%s", r.Value)
	return nil
}

// Write keeps the log lines that are about an assignment.
func (l *timeline) Write(line []byte) (int, error) {
	if _, change, ok := strings.Cut(string(line), `msg="partitions were `); ok {
		l.add("%s", strings.TrimSpace(strings.ReplaceAll(change, `"`, "")))
	}
	return len(line), nil
}

func (l *timeline) logger() stream.RunOption {
	return stream.WithLogger(slog.New(slog.NewTextHandler(l, nil)))
}

func (w *world) awaitLines(l *timeline, n int) {
	w.Helper()
	w.await(fmt.Sprint("there are ", n, " lines"), func() bool { return len(l.all()) >= n })
}

func TestPartitionEventsFollowARebalance(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(2)
	var first, second, logged timeline
	run := start(w, kafka.OnPartitionEvent(w.receive(topic), first.event), logged.logger())
	w.awaitLines(&first, 2)
	assert.ElementsMatch(t, []string{"assigned 0", "assigned 1"}, first.all())

	start(w, kafka.OnPartitionEvent(w.receive(topic), second.event))
	w.awaitLines(&second, 1)
	moved, kept := "0", "1"
	if second.all()[0] == "assigned 1" {
		moved, kept = kept, moved
	}
	require.NoError(t, run.stop())
	assert.Equal(t, []string{"revoked " + moved, "revoked " + kept}, first.all()[2:])
	line := func(change, partitions string) string {
		return fmt.Sprintf("%s partitions=%s[%s] group=%s", change, topic, partitions, w.group)
	}
	assert.Equal(t, []string{line("assigned", "0 1"), line("revoked", moved), line("revoked", kept)}, logged.all())
}

func TestPartitionEventsEncloseTheRecords(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("a", "b")
	for _, source := range []stream.Stream[*kafka.Record]{w.bounded(topic), w.readAll(topic)} {
		var seen timeline
		require.NoError(t, finish(w, kafka.OnPartitionEvent(source, func(ctx context.Context, e kafka.PartitionEvent) error {
			assert.Equal(t, topic, e.Topic)
			return seen.event(ctx, e)
		}).Consume(seen.record)))
		assert.Equal(t, []string{"assigned 0", "a", "b", "revoked 0"}, seen.all())
	}
}

func TestAnExpelledMemberLosesItsPartitions(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1)
	var seen, logged timeline
	run := start(w, kafka.OnPartitionEvent(w.receive(topic), seen.event), logged.logger())
	w.awaitLines(&seen, 1)
	client := w.client()
	w.expel(client, w.describeGroup(client).Members[0].MemberID)
	w.awaitLines(&seen, 3)
	require.NoError(t, run.stop())
	assert.Equal(t, []string{"assigned 0", "lost 0", "assigned 0", "revoked 0"}, seen.all())
	require.Len(t, logged.all(), 4)
	assert.Equal(t, fmt.Sprintf("lost partitions=%s[0] group=%s", topic, w.group), logged.all()[1])
}

func TestASlowHookKeepsAPartitionsEventsInOrder(t *testing.T) {
	virtual(t, func(w *world) {
		var seen timeline
		start(w, kafka.OnPartitionEvent(w.receive(w.filled()), func(ctx context.Context, e kafka.PartitionEvent) error {
			if e.Change == kafka.Lost {
				time.Sleep(30 * time.Second)
			}
			return seen.event(ctx, e)
		}))
		w.awaitLines(&seen, 1)
		client := w.client()
		w.expel(client, w.describeGroup(client).Members[0].MemberID)
		time.Sleep(2 * time.Minute)
		assert.Equal(w, []string{"assigned 0", "lost 0", "assigned 0"}, seen.all())
	})
}

func TestAFailedHookEndsTheSubscription(t *testing.T) {
	w := anyBroker(t)
	var seen timeline
	err := finish(w, kafka.OnPartitionEvent(w.receive(w.filled("a")), func(ctx context.Context, e kafka.PartitionEvent) error {
		_ = seen.event(ctx, e)
		return errDown
	}).Consume(seen.record))
	assert.ErrorIs(t, err, errDown)
	assert.Regexp(t, `topic ".+" partition 0 was assigned, and its hook failed`, err.Error())
	assert.Equal(t, []string{"assigned 0"}, seen.all())
	assert.ErrorIs(t, finish(w, kafka.OnPartitionEvent(w.receive("unused"), nil)), stream.ErrConfig)
}

// expel has the group drop a member, which learns of it at its next heartbeat.
func (w *world) expel(client *kgo.Client, member string) {
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.MemberID, request.Members = w.group, member, []kmsg.LeaveGroupRequestMember{{MemberID: member}}
	response, err := request.RequestWith(w.Context(), client)
	require.NoError(w, err)
	require.Zero(w, response.ErrorCode)
}
