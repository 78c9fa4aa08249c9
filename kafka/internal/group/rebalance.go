package group

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/stream/broker"
)

var (
	errExpelled = errors.New("the group has expelled this member")
	errReplaced = errors.New("a new member is to take this one's place")
)

func (m *member) assigned(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	<-m.ready
	m.history.Note(fault.TheGroup)
	m.problems.Set(groupProblem, nil)
	m.noticeExpulsion()
	m.noticeReturn(added)
	m.changes.assigned(added)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.id, _ = m.client.GroupMetadata()
	if m.stopping { // a bounded read still polls while it drains
		m.client.PauseFetchPartitions(added)
	}
	for topic, partitions := range added {
		for _, n := range partitions {
			if id := (cluster.PartitionID{Topic: topic, Partition: n}); m.partitions[id] == nil {
				m.unopened[id] = true
			}
		}
	}
}

// identity returns what the member commits as, or errExpelled if it has had to join under
// another ID than the one that owns its partitions.
func (m *member) identity() (id string, generation int32, err error) {
	id, generation = m.client.GroupMetadata()
	m.mu.Lock()
	defer m.mu.Unlock()
	if id != m.id {
		err = errExpelled
	}
	return id, generation, err
}

// noticeExpulsion ends a member that was expelled during a join. franz-go then joins again
// under a new ID, reports no loss, and reads on from its old positions in whatever it is given
// back, though others may have owned that meanwhile. A new client starts from the commits.
func (m *member) noticeExpulsion() {
	owned := m.owned()
	if len(owned) == 0 {
		return
	}
	if _, _, err := m.identity(); err != nil {
		m.joinAnew(owned, "the group expelled this member during a rebalance")
	}
}

// noticeReturn ends a member that is given a partition which it still has. franz-go does that if a
// deleted topic comes back before its revocation, and the lane then belongs to the old topic.
func (m *member) noticeReturn(added map[string][]int32) {
	owned := m.owned()
	if slices.ContainsFunc(owned, func(p *partition) bool { return slices.Contains(added[p.id.Topic], p.id.Partition) }) {
		m.joinAnew(owned, "a deleted topic has come back")
	}
}

func (m *member) joinAnew(owned []*partition, reason string) {
	m.mu.Lock()
	m.stopping = true
	m.mu.Unlock()
	m.lose(owned)
	m.out.Log(slog.LevelWarn, reason+", so the member joins anew")
	m.endIntake(errExpelled)
}

func (m *member) revoked(ctx context.Context, _ *kgo.Client, taken map[string][]int32) {
	m.noticeExpulsion()
	m.changes.revoked(taken)
	partitions := m.giveUp(taken)
	if len(partitions) > 0 && m.out.Revoke(m.RevokeTimeout, lanesOf(partitions)...) {
		m.lease.Recall()
	}
	if err := m.commits.commitAndRemove(ctx, partitions); err != nil {
		m.out.Log(slog.LevelWarn, "could not commit revoked partitions; their new owner will repeat some records", slog.Any("error", err))
	}
}

// lost takes all of the member's partitions, since it is out of the group.
func (m *member) lost(context.Context, *kgo.Client, map[string][]int32) {
	m.mu.Lock()
	clear(m.unopened)
	m.mu.Unlock()
	m.lose(m.owned())
}

// lose commits nothing, since another member may own the partitions already.
func (m *member) lose(partitions []*partition) {
	m.changes.lostAll()
	m.out.Lose(lanesOf(partitions)...)
	m.lease.Lose(len(partitions) > 0)
	m.commits.remove(partitions)
}

// giveUp returns those of the named partitions that are open, and keeps the others from opening.
func (m *member) giveUp(named map[string][]int32) (owned []*partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for topic, partitions := range named {
		for _, n := range partitions {
			id := cluster.PartitionID{Topic: topic, Partition: n}
			if delete(m.unopened, id); m.partitions[id] != nil {
				owned = append(owned, m.partitions[id])
			}
		}
	}
	return owned
}

func lanesOf(partitions []*partition) []*broker.Lane[*kgo.Record] {
	lanes := make([]*broker.Lane[*kgo.Record], len(partitions))
	for i, p := range partitions {
		lanes[i] = p.lane
	}
	return lanes
}

// remove forgets partitions whose lanes have ended.
func (m *member) remove(partitions []*partition) {
	for _, p := range partitions {
		p.guard.Close()
	}
	if m.transactions != nil {
		m.transactions.remove(partitions)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range partitions {
		if m.partitions[p.id] == p {
			delete(m.partitions, p.id)
			m.buffer.Close(p.queue)
		}
	}
	m.endsChanged.Raise()
}

// abandonJoin leaves the group for a client that is slow to close. franz-go first waits for the
// answer to a join, and a member that vanished instead would hold the group up for a session.
func (m *member) abandonJoin(closing context.Context) {
	if !broker.Sleep(closing.Done(), leaveWait) || m.instanceID() != nil || m.standalone != nil {
		return
	}
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group = m.Group
	request.MemberID, _ = m.client.GroupMetadata()
	request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
	_, _ = request.RequestWith(closing, m.client)
}

// instanceID is nil unless the member is static.
func (m *member) instanceID() *string {
	if m.InstanceID != "" {
		return &m.InstanceID
	}
	return nil
}
