package share

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/produce"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

// member is one subscription's membership of the group.
type member struct {
	*Settings
	out            *broker.Outlet[*kgo.Record]
	history        *fault.History
	client         *kgo.Client
	sender         *produce.Sender // for resending
	bytesPerBroker int
	resendFrom     int // a delivery; any later ones are spare, in case a crash or a stop keeps the copy from being written
	problems       fault.Problems[string]
	discarded      atomic.Pointer[error] // of the first record that could not be resent
	lags           cluster.ShareLags

	id      string
	stale   broker.Signal   // asks for a heartbeat, and for the partitions' leaders
	drained context.Context // ends once the stream has settled every record
	lasting context.Context // for requests: a cancelled one closes its connection, and that releases every record
	running sync.WaitGroup

	// These are the heartbeat loop's.
	epoch    int32
	assigned map[partitionKey]bool
	sessions map[int32]*session

	mu       sync.Mutex
	draining bool
}

// partitionKey is how the protocol names a partition.
type partitionKey struct {
	topic     [16]byte
	partition int32
}

// assignment has the names of the topics of some partitions.
type assignment map[partitionKey]string

func (m *member) run(ctx context.Context) error {
	m.id, m.stale, m.sessions = rand.Text()[:21]+"A", broker.NewSignal(), map[int32]*session{} // the ID is a UUID in base64
	var endDrain, giveUp context.CancelFunc
	m.drained, endDrain = context.WithCancel(context.Background())
	m.lasting, giveUp = context.WithCancel(context.Background())
	defer giveUp()
	m.problems.Report = func(err error) { m.out.Report(delegate.Unavailable(err)) }
	m.running.Go(func() { m.keepMembership(ctx) })

	<-ctx.Done()
	m.mu.Lock()
	m.draining = true
	m.mu.Unlock()
	m.out.Drain()
	endDrain()
	defer time.AfterFunc(cluster.RequestTimeout, giveUp).Stop()
	m.running.Wait()
	leaving, cancel := context.WithTimeout(m.lasting, time.Second)
	defer cancel()
	_, _ = m.heartbeat(leaving, -1) // failing that, the group expels the member in time
	return *cmp.Or(m.discarded.Load(), new(ctx.Err()))
}

// keepMembership heartbeats until the stream has drained. The sessions stop fetching when intake ends.
func (m *member) keepMembership(intake context.Context) {
	for backoff := (broker.Backoff{Longest: time.Second}); m.drained.Err() == nil; {
		ctx, cancel := context.WithTimeout(m.drained, cluster.RequestTimeout)
		interval, err := m.heartbeat(ctx, m.epoch)
		if !fault.Transient(err) && m.history.Last(fault.TheGroup).IsZero() { // a later denial is an outage
			m.out.Fail(m.history.Mark(err))
		}
		err = cmp.Or(err, m.distribute(ctx, intake))
		m.lags.Refresh(ctx, m.client, m.Group)
		if cancel(); intake.Err() == nil {
			m.problems.Set("group", err)
		}
		if err != nil || len(m.assigned) == 0 {
			interval = backoff.Next() // a new group's first assignment is ready long before the next heartbeat is due
		}
		select {
		case <-time.After(max(interval, wait.RetryPause)):
		case <-m.drained.Done():
		case <-m.stale:
			broker.Sleep(m.drained.Done(), wait.RetryPause)
		}
	}
}

func (m *member) heartbeat(ctx context.Context, epoch int32) (interval time.Duration, err error) {
	request := &kmsg.ShareGroupHeartbeatRequest{GroupID: m.Group, MemberID: m.id, MemberEpoch: epoch, SubscribedTopicNames: m.Topics}
	response, err := request.RequestWith(ctx, m.client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	switch {
	case epoch > 0 && fault.IsAny(err, kerr.UnknownMemberID, kerr.FencedMemberEpoch, kerr.GroupIDNotFound):
		m.epoch, m.assigned = 0, nil
		return 0, nil
	case errors.Is(err, kerr.GroupIDNotFound):
		return 0, fault.ConfigError("%q is a group of another kind, and so cannot be a share group (%w)", m.Group, err)
	case errors.Is(err, kerr.UnsupportedVersion):
		return 0, fault.ConfigError("the cluster has share groups turned off; raise its feature share.version (%w)", err)
	case err != nil:
		return 0, fault.Explain(fmt.Sprintf("share group %q", m.Group), err)
	}
	m.history.Note(fault.TheGroup)
	if m.epoch = response.MemberEpoch; response.Assignment != nil {
		m.assigned = map[partitionKey]bool{}
		for _, t := range response.Assignment.TopicPartitions {
			for _, p := range t.Partitions {
				m.assigned[partitionKey{t.TopicID, p}] = true
			}
		}
	}
	return time.Duration(response.HeartbeatIntervalMillis) * time.Millisecond, nil
}

// distribute gives each assigned partition to the session with its leader.
func (m *member) distribute(ctx, intake context.Context) error {
	metadata, err := cluster.Describe(ctx, m.client, m.Topics, 0)
	if metadata == nil {
		return err
	}
	led := map[int32]assignment{}
	for _, t := range metadata.Topics {
		for _, p := range t.Partitions {
			switch key := (partitionKey{t.TopicID, p.Partition}); {
			case !m.assigned[key]:
			case p.Leader < 0:
				err = cmp.Or(err, fault.Explain(fmt.Sprintf("topic %q", *t.Topic), kerr.LeaderNotAvailable))
			case led[p.Leader] == nil:
				if led[p.Leader] = (assignment{key: *t.Topic}); m.sessions[p.Leader] == nil {
					m.sessions[p.Leader] = m.startSession(intake, p.Leader)
				}
			default:
				led[p.Leader][key] = *t.Topic
			}
		}
	}
	for node, s := range m.sessions {
		s.wanted.Store(new(led[node]))
		s.wake.Raise()
	}
	return err
}
