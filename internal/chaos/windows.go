//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/internal/chaos/check"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/state"
)

const store = "sums"

// setUpWindows leaves it to the workers to create their changelog.
func (r *run) setUpWindows(ctx context.Context) error {
	const changelog = group + "." + store + ".changelog"
	return errors.Join(r.CreateTopic(topics.Sums, partitions, nil), r.access.Grant(ctx, user,
		testenv.TopicRight(kmsg.ACLOperationWrite, topics.Sums), testenv.TopicRight(kmsg.ACLOperationCreate, changelog),
		testenv.TopicRight(kmsg.ACLOperationRead, changelog), testenv.TopicRight(kmsg.ACLOperationWrite, changelog)))
}

// awaitSums returns once no sum is missing, since the last windows are emitted after the last record is committed.
// It leaves one that never comes to the check.
func (r *run) awaitSums(ctx context.Context) error {
	for began := time.Now(); time.Since(began) < patience/2 && pause(ctx, 200*time.Millisecond); {
		if report, err := check.Sums(ctx, r.clientOptions(), topics); err != nil || report.Missing == 0 {
			return err
		}
	}
	return ctx.Err()
}

// sendSums adds up the records' numbers in windows.
func sendSums(records stream.Stream[*kafka.Record], sender *kafka.Sender) stream.Stream[kafka.Result] {
	numberOf := func(r *kafka.Record) int {
		_, number := parseValue(r.Value)
		return number
	}
	sums := state.Window(records, store, state.Windows{Size: check.WindowSize * time.Second, Advance: check.WindowAdvance * time.Second},
		keyOf, func(r *kafka.Record) time.Time { return time.Unix(int64(numberOf(r)), 0) },
		func(_ context.Context, total int, r *kafka.Record) (int, error) { return total + numberOf(r), nil })
	return kafka.Send(sums, sender, func(w state.Windowed[int]) (*kafka.Record, error) {
		return &kafka.Record{Topic: topics.Sums, Key: fmt.Appendf(nil, "%s@%d", w.Key, w.Start.Unix()), Value: []byte(strconv.Itoa(w.Value))}, nil
	})
}
