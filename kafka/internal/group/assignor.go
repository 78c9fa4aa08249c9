package group

import (
	"bytes"
	"context"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// handoverMark is the user data of a member that joins with partitions in hand, and of the empty
// assignments that answer it.
var handoverMark = []byte("aloe-handover")

// rangeAssignor is the range assignor, which a member offers as its second choice. A group uses it
// while it has members of other clients that are not cooperative.
//
// Range is eager: it assumes that members give up their partitions before they join. That is not so
// in the rebalance in which a cooperative group turns eager, and a new owner would then overtake the
// old one. So a leader that finds partitions in hand assigns nothing. The members finish and commit
// as at any revocation, and join again.
type rangeAssignor struct {
	kgo.GroupBalancer
	rejoin func()

	holding bool // the member joined with partitions in hand; only franz-go's group goroutine's
	// overtaken is set while the member holds partitions that another client's leader has given away.
	overtaken atomic.Bool
}

// JoinGroupMetadata implements kgo.GroupBalancer.
func (a *rangeAssignor) JoinGroupMetadata(topics []string, held map[string][]int32, generation int32) []byte {
	plain := a.GroupBalancer.JoinGroupMetadata(topics, held, generation)
	a.overtaken.Store(false)
	var metadata kmsg.ConsumerMemberMetadata
	if a.holding = len(held) > 0; !a.holding || metadata.ReadFrom(plain) != nil {
		return plain
	}
	metadata.UserData = handoverMark
	return metadata.AppendTo(nil)
}

// MemberBalancer implements kgo.GroupBalancer. Only the leader calls it.
func (a *rangeAssignor) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	balancer, topics, err := a.GroupBalancer.MemberBalancer(members)
	if err == nil && slices.ContainsFunc(members, holdsPartitions) {
		balancer = handover(members)
	}
	return balancer, topics, err
}

func holdsPartitions(member kmsg.JoinGroupResponseMember) bool {
	var metadata kmsg.ConsumerMemberMetadata
	return metadata.ReadFrom(member.ProtocolMetadata) == nil && bytes.Equal(metadata.UserData, handoverMark)
}

// ParseSyncAssignment implements kgo.GroupBalancer. franz-go revokes what is in hand next, and only
// then joins again.
func (a *rangeAssignor) ParseSyncAssignment(encoded []byte) (map[string][]int32, error) {
	var assignment kmsg.ConsumerMemberAssignment
	if assignment.ReadFrom(encoded) == nil && bytes.Equal(assignment.UserData, handoverMark) {
		a.rejoin()
	} else {
		a.overtaken.Store(a.holding)
	}
	return a.GroupBalancer.ParseSyncAssignment(encoded)
}

// handover is the plan that assigns nothing to any of its members.
type handover []kmsg.JoinGroupResponseMember

// Balance implements kgo.GroupMemberBalancer.
func (h handover) Balance(map[string]int32) kgo.IntoSyncAssignment { return h }

// IntoSyncAssignment implements kgo.IntoSyncAssignment.
func (h handover) IntoSyncAssignment() []kmsg.SyncGroupRequestGroupAssignment {
	nothing := (&kmsg.ConsumerMemberAssignment{UserData: handoverMark}).AppendTo(nil)
	assignments := make([]kmsg.SyncGroupRequestGroupAssignment, len(h))
	for i, member := range h {
		assignments[i] = kmsg.SyncGroupRequestGroupAssignment{MemberID: member.MemberID, MemberAssignment: nothing}
	}
	return assignments
}

// revokedOrOvertaken treats partitions that may have a new owner already as lost.
func (m *member) revokedOrOvertaken(ctx context.Context, client *kgo.Client, taken map[string][]int32) {
	if m.assignor.overtaken.Swap(false) {
		m.lost(ctx, client, taken)
	} else {
		m.revoked(ctx, client, taken)
	}
}
