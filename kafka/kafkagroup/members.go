package kafkagroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/wait"
)

// member is a member of the group, as its coordinator describes it.
type member struct {
	name       string // its client ID and its host
	partitions map[string][]int32
}

func newMember(clientID, host string) member {
	return member{name: clientID + "@" + strings.TrimPrefix(host, "/"), partitions: map[string][]int32{}}
}

// members returns the group's members under either protocol. It fails if there is no such group.
func (g *Group) members(ctx context.Context) (members []member, err error) {
	err = wait.Persist(ctx, kerr.IsRetriable, func() error {
		if members, err = g.consumerMembers(ctx); errors.Is(err, kerr.GroupIDNotFound) {
			members, err = g.classicMembers(ctx)
		}
		return err
	})
	switch {
	case errors.Is(err, kerr.GroupIDNotFound):
		return nil, fault.ConfigError("the cluster has no consumer group %q", g.name)
	case err != nil:
		return nil, fault.Explain(fmt.Sprintf("describe group %q", g.name), err)
	}
	return members, nil
}

func (g *Group) classicMembers(ctx context.Context) (members []member, err error) {
	response, err := (&kmsg.DescribeGroupsRequest{Groups: []string{g.name}}).RequestWith(ctx, g.client)
	if err != nil {
		return nil, err
	}
	for _, group := range response.Groups {
		if err := kerr.ErrorForCode(group.ErrorCode); err != nil {
			return nil, err
		}
		if group.State == "Dead" { // how brokers before Kafka 4.0 say that they know no such group
			return nil, kerr.GroupIDNotFound
		}
		for _, described := range group.Members {
			m := newMember(described.ClientID, described.ClientHost)
			var assignment kmsg.ConsumerMemberAssignment
			if assignment.ReadFrom(described.MemberAssignment) == nil { // there is none during a rebalance
				for _, t := range assignment.Topics {
					m.partitions[t.Topic] = t.Partitions
				}
			}
			members = append(members, m)
		}
	}
	return members, nil
}

// consumerMembers is for a group of KIP-848.
func (g *Group) consumerMembers(ctx context.Context) (members []member, err error) {
	request := &kmsg.ConsumerGroupDescribeRequest{Groups: []string{g.name}}
	versions, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, g.client)
	if err != nil || !kversion.FromApiVersionsResponse(versions).HasKey(request.Key()) {
		return nil, cmp.Or[error](err, kerr.GroupIDNotFound)
	}
	response, err := request.RequestWith(ctx, g.client)
	if err != nil {
		return nil, err
	}
	for _, group := range response.Groups {
		switch err := kerr.ErrorForCode(group.ErrorCode); {
		case errors.Is(err, kerr.UnsupportedVersion): // the cluster has the protocol turned off
			return nil, kerr.GroupIDNotFound
		case err != nil:
			return nil, err
		case len(group.Members) == 0:
			continue
		}
		names, err := g.topicNames(ctx)
		if err != nil {
			return nil, err
		}
		for _, described := range group.Members {
			m := newMember(described.ClientID, described.ClientHost)
			for _, t := range described.Assignment.TopicPartitions {
				m.partitions[names[t.TopicID]] = t.Partitions
			}
			members = append(members, m)
		}
	}
	return members, nil
}

// topicNames returns the names of the topics by their IDs, which are all that some brokers give in an assignment.
func (g *Group) topicNames(ctx context.Context) (map[[16]byte]string, error) {
	metadata, err := cluster.Describe(ctx, g.client, nil, 0)
	if err != nil {
		return nil, err
	}
	names := map[[16]byte]string{}
	for _, t := range metadata.Topics {
		names[t.TopicID] = cluster.Text(t.Topic)
	}
	return names, nil
}

// owners returns the name of the member that has each assigned partition.
func owners(members []member) map[cluster.PartitionID]string {
	names := map[cluster.PartitionID]string{}
	for _, m := range members {
		for topic, partitions := range m.partitions {
			for _, n := range partitions {
				names[cluster.PartitionID{Topic: topic, Partition: n}] = m.name
			}
		}
	}
	return names
}

// checkStopped fails unless the group exists and has no members.
func (g *Group) checkStopped(ctx context.Context) error {
	members, err := g.members(ctx)
	if len(members) > 0 {
		return g.runningError(members[0].name)
	}
	return err
}

func (g *Group) runningError(member string) error {
	return fmt.Errorf("kafka: %w: stop every member of %q first, such as %s; one that was killed, or has an instance ID, stays until its session ends",
		ErrRunning, g.name, member)
}
