package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// groupPrefix begins the name of every group that holds replay progress.
const groupPrefix = "aloe-replay-"

// progressGroup names the group whose offsets are the progress of a selection.
func progressGroup(topic string, m *matcher, r Replay) string {
	return groupPrefix + clip(topic, 200) + "-" + hashSelection(topic, m, r)
}

func (t *topicStore) progressName(m *matcher, r Replay) string { return progressGroup(t.topic, m, r) }

func (t *topicStore) load(ctx context.Context, group string) (map[int32]progress, error) {
	var commits kadm.OffsetResponses
	err := persist(ctx, func(ctx context.Context) (err error) {
		if commits, err = t.admin.FetchOffsets(ctx, group); errors.Is(err, kerr.GroupIDNotFound) {
			return nil
		}
		return cmp.Or(err, commits.Error())
	})
	stored := map[int32]progress{}
	for partition, commit := range commits[t.topic] {
		if err == nil && commit.At >= 0 {
			stored[partition], err = parseProgress(commit.At, commit.Metadata)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the progress in group %q: %w", group, err)
	}
	return stored, nil
}

// save commits the cursors' progress, without joining the group.
func (t *topicStore) save(ctx context.Context, group string, cursors ...*cursor) error {
	var offsets kadm.Offsets
	for _, c := range cursors {
		p := c.progress()
		offsets.Add(kadm.Offset{Topic: t.topic, Partition: c.partition, At: p.Next, LeaderEpoch: -1, Metadata: string(marshal(p))})
	}
	err := persist(ctx, func(ctx context.Context) error {
		responses, err := t.admin.CommitOffsets(ctx, group, offsets)
		return cmp.Or(err, responses.Error())
	})
	if err != nil {
		return fmt.Errorf("save the progress in group %q: %w", group, err)
	}
	return nil
}
