package group

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/fetch"
	"github.com/aloestream/aloe/kafka/internal/lease"
	"github.com/aloestream/aloe/kafka/internal/priority"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/stream/broker"
)

const (
	// fetchWait is also the longest that a resumed partition waits for the fetch in flight.
	fetchWait = 250 * time.Millisecond
	// leaveWait is how long franz-go gets to leave the group by itself.
	leaveWait = time.Second
	// leaveTimeout bounds leaving the group, which only spares the others a wait.
	leaveTimeout = 5 * time.Second
)

// member is one subscription's membership of its group. Its goroutines are the poll loop, the
// committer, the prober, and one for each partition. franz-go calls it at rebalances.
type member struct {
	*Settings
	clusterInfo
	out          *broker.Outlet[*kgo.Record]
	client       *kgo.Client
	ready        chan struct{} // closes once client is set
	lease        *lease.Lease
	buffer       *fetch.Buffer
	sizer        *fetch.Sizer
	scheduler    *priority.Scheduler // nil if all partitions deliver at once
	changes      assignmentLog
	probeSoon    broker.Signal // the scheduler needs the ends of new partitions
	commits      committer
	transactions *transactions // nil unless the subscription is exactly once
	problems     fault.Problems[int]
	assignor     rangeAssignor
	fetchFailed  atomic.Bool   // a fetch has failed since the last probe
	endsChanged  broker.Signal // a partition has come to the end of a bounded read, or the assignment has changed

	endIntake context.CancelCauseFunc
	endPoll   atomic.Pointer[context.CancelFunc] // has the poll loop look for rewinds

	mu         sync.Mutex
	partitions map[cluster.PartitionID]*partition
	unopened   map[cluster.PartitionID]bool // assigned, but their commits have not been read yet
	stopping   bool
	id         string // the member ID under which the partitions are owned
}

func newMember(p *Settings, found clusterInfo, lease *lease.Lease, out *broker.Outlet[*kgo.Record]) *member {
	m := &member{
		Settings: p, clusterInfo: found, lease: lease, out: out,
		ready: make(chan struct{}), endsChanged: broker.NewSignal(),
		partitions: map[cluster.PartitionID]*partition{}, unopened: map[cluster.PartitionID]bool{},
		buffer: fetch.NewBuffer(p.MaxBufferedBytes), sizer: fetch.NewSizer(p.MaxBufferedBytes, found.brokers, found.decompressor, found.pool),
	}
	m.scheduler, m.probeSoon = priority.NewScheduler(p.Priority), broker.NewSignal()
	m.changes = assignmentLog{out: out, group: p.Group, owned: map[cluster.PartitionID]bool{}}
	m.commits.member, m.commits.soon, m.commits.turn = m, broker.NewSignal(), make(chan struct{}, 1)
	m.assignor.GroupBalancer, m.assignor.rejoin = kgo.RangeBalancer(), func() {
		<-m.ready
		m.client.ForceRebalance()
	}
	m.problems.Report = func(err error) { out.Report(delegate.Unavailable(err)) }
	lease.Report = func(err error) { m.problems.Set(leaseProblem, err) }
	return m
}

// run returns errReplaced if a new member is to take this one's place.
func (m *member) run(ctx context.Context) (err error) {
	intake, endIntake := context.WithCancelCause(ctx)
	defer endIntake(nil)
	m.endIntake = endIntake
	alive, kill := context.WithCancel(context.Background())
	defer kill()
	defaults := []kgo.Opt{kgo.FetchMaxWait(fetchWait), kgo.Balancers(kgo.CooperativeStickyBalancer(), &m.assignor)}
	if m.client, err = cluster.NewClient(m.sizer.Options(), m.Common, defaults, m.Consumer, m.groupOptions(alive)); err != nil {
		return err
	}
	m.sizer.Attach(m.client)
	m.buffer.Attach(m.client)
	if m.transactor != nil {
		m.transactions = newTransactions(m)
		defer m.transactions.close()
	}
	close(m.ready)

	var background sync.WaitGroup
	if m.standalone != nil {
		m.assignSelf(intake, m.standalone.selected)
		background.Go(func() { m.assignNewPartitions(intake) })
	}
	drained := make(chan struct{})
	background.Go(func() { m.commits.run(alive, drained) })
	background.Go(func() { m.probe(intake) })
	var polling sync.WaitGroup
	polling.Go(func() { m.poll(intake) })
	switch { // the poll loop goes on, since a lane may be rewound during Drain
	case !m.Bounded:
		<-intake.Done()
	case m.ExactlyOnce:
		m.transactions.awaitEnds(alive, intake)
	default:
		m.awaitEnds(intake)
	}
	interrupted, expelled := ctx.Err(), errors.Is(context.Cause(intake), errExpelled)

	m.mu.Lock()
	m.stopping = true
	m.mu.Unlock()
	if m.ExactlyOnce && !expelled && interrupted != nil {
		m.transactions.stop()
	}
	if !expelled && m.out.Drain() {
		m.lease.Recall()
	}
	endIntake(nil)
	polling.Wait()
	close(drained)
	err = m.commits.commitAndRemove(alive, m.owned())
	m.changes.revokedAll()
	defer time.AfterFunc(leaveTimeout, kill).Stop()
	background.Go(func() { m.abandonJoin(alive) })
	m.releaseInstance(alive)
	m.client.CloseAllowingRebalance()
	kill()
	background.Wait()
	if expelled {
		m.lease.Lose(false)
		m.out.Report(nil)
		return errReplaced
	}
	if err != nil {
		return m.history.Mark(fmt.Errorf("the last commit failed, so finished records will be delivered again: %w", err))
	}
	return interrupted
}

func (m *member) groupOptions(alive context.Context) []kgo.Opt {
	reset := kgo.NoResetOffset()
	if m.ResetOutOfRange {
		reset = kgo.NewOffset()
	}
	opts := []kgo.Opt{
		kgo.WithContext(alive),
		kgo.WithHooks(m.buffer, m.lease),
		kgo.AlwaysRetryEOF(), // the start-up checks have shown that TLS and SASL are right
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(reset.AtStart()),
		kgo.KeepControlRecords(), // so that a commit can pass a transaction's marker
	}
	if m.standalone != nil {
		return opts
	}
	opts = append(opts,
		kgo.ConsumerGroup(m.Group),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(m.assigned),
		kgo.OnOffsetsFetched(m.fetched),
		kgo.AdjustFetchOffsetsFn(m.position),
		kgo.OnPartitionsRevoked(m.revokedOrOvertaken),
		kgo.OnPartitionsLost(m.lost),
	)
	if m.versions != nil {
		opts = append(opts, kgo.MaxVersions(m.versions))
	}
	if m.Pattern == nil {
		return append(opts, kgo.ConsumeTopics(m.Named...))
	}
	// With an exclusion, franz-go matches the topics itself under KIP-848 too, and so skips all that are internal.
	return append(opts, kgo.ConsumeRegex(), kgo.ConsumeTopics(m.expressions()...), kgo.ConsumeExcludeTopics(m.Excluded.String()))
}

func (m *member) owned() []*partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.partitions))
}

func (m *member) lookup(id cluster.PartitionID) *partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.partitions[id]
}

// fetched is called with the commits of newly assigned partitions. It opens each one at its
// commit, or else from the subscription's Start.
func (m *member) fetched(ctx context.Context, _ *kgo.Client, response *kmsg.OffsetFetchResponse) error {
	topics, err := m.identify(ctx, response.Topics)
	if err != nil {
		return err
	}
	for _, t := range response.Topics {
		for _, found := range t.Partitions {
			id := cluster.PartitionID{Topic: t.Topic, Partition: found.Partition}
			// franz-go would go on without the partition until the next rebalance. An error
			// from here makes it join again.
			if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
				return fault.AboutTopic(id.Topic, fmt.Errorf("read the commit of %v: %w", id, err))
			}
			commit := progress.Commit{Offset: found.Offset, Epoch: found.LeaderEpoch, Metadata: cluster.Text(found.Metadata)}
			if err := m.openAt(ctx, id, commit, topics); err != nil {
				return err
			}
		}
	}
	m.endsChanged.Raise()
	if m.scheduler != nil {
		m.probeSoon.Raise()
	}
	return nil
}
