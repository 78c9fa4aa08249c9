package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

// firstRun is what a Run remembers until its group's start is stored.
type firstRun struct {
	topics    map[string]progress.Topic // as they were when the start was resolved
	confirmed bool                      // the cluster did not know the group then
}

// storeStart commits the resolved start of every partition if the group is new, and then forgets it.
// From then on a partition without a commit can only be one that came later, so any member reads it
// from its earliest offset.
//
// It comes before the member joins, so nothing is delivered from a start that a crash could lose. And
// it asks about the group only after the start was resolved, so if several processes begin at once,
// none stores a start that is later than the moment at which the first one was stored.
func (s *source) storeStart(ctx context.Context, p *Settings, found *clusterInfo, out *broker.Outlet[*kgo.Record]) error {
	if p.Group == "" || len(s.starts) == 0 {
		return nil
	}
	maps.DeleteFunc(s.starts, func(id cluster.PartitionID, _ int64) bool {
		topic, exists := found.topics[id.Topic]
		return !exists || topic != s.first.topics[id.Topic]
	})
	var versions []kgo.Opt
	if found.versions != nil {
		versions = append(versions, kgo.MaxVersions(found.versions))
	}
	client, err := cluster.NewClient(p.Common, versions)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cluster.RequestTimeout) // a stop must not lose the start
	defer cancel()
	applied := false
	err = wait.Persist(ctx, kerr.IsRetriable, func() (err error) {
		applied, err = s.commitStart(ctx, client, p.Group)
		return err
	})
	if err != nil {
		return s.history.Mark(fault.Explain(fmt.Sprintf("store the start of group %q", p.Group), err))
	}
	if applied {
		var skipped int64
		for id, earliest := range found.earliest {
			skipped += max(s.starts[id]-earliest, 0)
		}
		out.Log(slog.LevelInfo, "a new group passes over the records before its Start",
			slog.String("group", p.Group), slog.Int64("skipped", skipped), slog.Int("partitions", len(s.starts)))
	} else {
		out.Log(slog.LevelInfo, "the group has run before, so Start does not apply", slog.String("group", p.Group))
	}
	s.starts, found.starts = nil, nil
	return nil
}

// commitStart reports false if the group turns out not to be new.
func (s *source) commitStart(ctx context.Context, client *kgo.Client, group string) (bool, error) {
	committed, err := cluster.GroupPositions(ctx, client, group, cluster.Offsets{})
	if err != nil {
		return false, err
	}
	if !s.first.confirmed {
		if len(committed) > 0 {
			return false, nil
		}
		// A topic's commits are deleted with it, so a group without any may still have run before.
		if exists, err := groupExists(ctx, client, group); exists || err != nil {
			return false, err
		}
		s.first.confirmed = true
	}
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = group
	for name, partitions := range cluster.ByTopic(slices.Collect(maps.Keys(s.starts))...) {
		topic := s.first.topics[name]
		t := kmsg.OffsetCommitRequestTopic{Topic: name, TopicID: topic.ID()}
		for _, n := range partitions {
			id := cluster.PartitionID{Topic: name, Partition: n}
			if _, stored := committed[id]; !stored {
				t.Partitions = append(t.Partitions, partitionCommit(n, topic.StartOf(s.starts[id])))
			}
		}
		if len(t.Partitions) > 0 {
			request.Topics = append(request.Topics, t)
		}
	}
	if len(request.Topics) == 0 {
		return true, nil
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return false, err
	}
	for _, t := range response.Topics {
		for _, answer := range t.Partitions {
			err := kerr.ErrorForCode(answer.ErrorCode)
			if errors.Is(err, kerr.UnknownMemberID) || fault.IsAny(err, midRebalance...) {
				return false, nil // another process has joined meanwhile
			}
			if err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

// dropStaleEnds forgets the ends of each topic that has been made again since they were resolved.
func (s *source) dropStaleEnds(p *Settings, topics map[string]progress.Topic) error {
	for name, topic := range topics {
		if !topic.Replaces(s.first.topics[name]) {
			continue
		}
		if !p.ResetOutOfRange {
			return errRecreated(name)
		}
		maps.DeleteFunc(s.ends, func(id cluster.PartitionID, _ int64) bool { return id.Topic == name })
	}
	return nil
}

func errRecreated(topic string) error {
	return fmt.Errorf("kafka: topic %q was made again during a bounded read: %w", topic, ErrOutOfRange)
}

// checkHasRun fails for a new group that has no partition to commit its start to. The next process
// would take the group for new again, and pass over what has been written since.
func checkHasRun(ctx context.Context, client *kgo.Client, group string) error {
	var exists bool
	err := wait.Persist(ctx, kerr.IsRetriable, func() (err error) {
		exists, err = groupExists(ctx, client, group)
		return err
	})
	if err == nil && !exists {
		return fault.ConfigError("no topic matches the patterns yet, so group %q cannot store a start at the latest offsets; "+
			"leave Start unset, which now reads the same records", group)
	}
	return err
}

// groupExists asks the group's coordinator for its list, which has the groups of both protocols.
func groupExists(ctx context.Context, client *kgo.Client, group string) (bool, error) {
	find := kmsg.NewPtrFindCoordinatorRequest()
	find.CoordinatorKey = group
	coordinator, err := find.RequestWith(ctx, client)
	if err == nil {
		err = kerr.ErrorForCode(coordinator.ErrorCode)
	}
	if err != nil {
		return false, err
	}
	list, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, client.Broker(int(coordinator.NodeID)))
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(list.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group == group }), kerr.ErrorForCode(list.ErrorCode)
}
