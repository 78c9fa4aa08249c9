package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// leavingForNow is the epoch with which a static KIP-848 member leaves, and keeps its partitions.
const leavingForNow = -2

// releaseInstance frees the instance ID of a static KIP-848 member for its successor. franz-go
// leaves without naming the instance, which Apache Kafka refuses, and the ID would then stay taken
// until the session ends.
func (m *member) releaseInstance(ctx context.Context) {
	serverSide, _ := m.client.OptValue(kgo.ServerSideBalancer).(bool)
	if !serverSide || m.instanceID() == nil {
		return
	}
	m.client.AllowRebalance()
	_ = m.client.LeaveGroupContext(ctx) // ends the heartbeats, which would take the ID again
	request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	request.Group, request.InstanceID, request.MemberEpoch = m.Group, m.instanceID(), leavingForNow
	if request.MemberID, _ = m.client.GroupMetadata(); request.MemberID != "" {
		_, _ = request.RequestWith(ctx, m.client) // if it fails, the successor only has to wait
	}
}
