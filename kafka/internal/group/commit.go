package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/lease"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

// midRebalance lists the refusals that last until the member has caught up with its group.
var midRebalance = []error{kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.StaleMemberEpoch}

// committer makes a member's commits, one at a time. Neither franz-go nor the broker stops a
// member from committing a partition that it has given up, so a partition leaves the member
// only under the committer's lock.
//
// It makes the requests itself. franz-go would hold a commit back for as long as a join takes,
// and then send it under whatever ID the member had by then.
type committer struct {
	skipsLogged time.Time // guarded by turn

	member *member
	soon   broker.Signal
	abort  atomic.Pointer[context.CancelFunc] // of the periodic commit

	turn     chan struct{} // a lock that is held across requests, during which virtual time must pass
	halvings int           // of the metadata's limit, for a broker that allows less than the default
}

func (c *committer) lock() { c.turn <- struct{}{} }

// lockUnless reports false if stop has closed before it got the lock.
func (c *committer) lockUnless(stop <-chan struct{}) bool {
	select {
	case c.turn <- struct{}{}:
		return true
	case <-stop:
		return false
	}
}

func (c *committer) unlock() { <-c.turn }

// run commits periodically until stop closes.
func (c *committer) run(ctx context.Context, stop <-chan struct{}) {
	ticker := time.NewTicker(c.member.CommitInterval)
	defer ticker.Stop()
	t, due, starved := c.member.transactions, broker.Signal(nil), broker.Signal(nil)
	if t != nil {
		due, starved = t.due, t.starved
	}
	for {
		commit := true
		select {
		case <-stop:
			return
		case <-ticker.C:
			if t != nil {
				t.startCheckpoints()
			}
		case <-c.soon:
		case <-due:
			commit = false
		case <-starved: // with state, only a checkpoint frees the memory of finished records
			t.startCheckpoints()
			commit = false
		}
		attempt, cancel := context.WithTimeout(ctx, c.timeout())
		c.abort.Store(&cancel)
		c.lock()
		var err error
		if commit {
			err = c.commit(attempt, c.member.owned(), false)
		} else {
			t.advance(attempt)
		}
		c.unlock()
		cancel()
		if commit && !fault.IsAny(err, midRebalance...) && !fault.IsAny(err, context.Canceled, lease.ErrOutOfTouch) && !isRoutineAbort(err) {
			c.member.problems.Set(commitProblem, err)
		}
	}
}

// commitAndRemove makes the last commit of partitions whose lanes have ended, and removes them.
func (c *committer) commitAndRemove(ctx context.Context, partitions []*partition) error {
	if len(partitions) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout())
	defer cancel()
	releaseGuards(partitions)
	c.lock()
	defer c.unlock()
	defer c.member.remove(partitions)
	err := wait.Persist(ctx, func(err error) bool {
		if fault.Has[*abortError](err) { // another try would find nothing to commit
			return false
		}
		return !fault.Has[*kerr.Error](err) && !errors.Is(err, errExpelled) || kerr.IsRetriable(err) || fault.IsAny(err, midRebalance...) ||
			fault.Classify(err).Kind.Denial() // it may be a spurious one
	}, func() error {
		err := c.commit(ctx, partitions, true)
		if suggestsDeletion(err) {
			partitions = c.withoutDeleted(ctx, partitions)
		}
		return err
	})
	if isRoutineAbort(err) {
		return nil
	}
	return err
}

// remove removes partitions without a commit.
func (c *committer) remove(partitions []*partition) {
	if abort := c.abort.Load(); abort != nil {
		(*abort)()
	}
	c.lock()
	defer c.unlock()
	c.member.remove(partitions)
}

// timeout bounds one commit.
func (c *committer) timeout() time.Duration {
	if t := c.member.transactions; t != nil {
		return cluster.RequestTimeout + t.Timeout()
	}
	return cluster.RequestTimeout
}

func (c *committer) metadataLimit() int { return progress.MaxMetadataBytes >> c.halvings }

func (c *committer) commit(ctx context.Context, partitions []*partition, last bool) error {
	if t := c.member.transactions; t != nil {
		c.logSkips(partitions, last)
		return t.commit(ctx, last)
	}
	for {
		commits := map[*partition]progress.Commit{}
		for _, p := range partitions {
			if next, ok := p.tracker.Pending(c.metadataLimit(), last); ok && c.member.lookup(p.id) == p {
				commits[p] = next
			}
		}
		if c.logSkips(partitions, last); len(commits) == 0 {
			return nil
		}
		if c.member.standalone != nil {
			c.member.standalone.commit(commits)
			return nil
		}
		err := c.send(ctx, commits)
		if err != nil {
			err = fmt.Errorf("kafka: commit for group %q: %w", c.member.Group, err)
		}
		if !errors.Is(err, kerr.OffsetMetadataTooLarge) || c.metadataLimit() < len(progress.MetadataPrefix) {
			return err
		}
		c.halvings++
	}
}

func (c *committer) send(ctx context.Context, commits map[*partition]progress.Commit) (failure error) {
	m := c.member
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.InstanceID = m.Group, m.instanceID()
	topics := map[string][]*partition{}
	for p := range commits {
		topics[p.id.Topic] = append(topics[p.id.Topic], p)
	}
	names := map[[16]byte]string{} // newer brokers answer with a topic's ID alone
	for name, partitions := range topics {
		id, err := c.topicID(ctx, partitions)
		if err != nil {
			failure = err
			continue
		}
		t := kmsg.OffsetCommitRequestTopic{Topic: name, TopicID: id}
		for _, p := range partitions {
			t.Partitions = append(t.Partitions, partitionCommit(p.id.Partition, commits[p]))
		}
		request.Topics, names[id] = append(request.Topics, t), name
	}
	if len(request.Topics) == 0 {
		return failure
	}
	var err error
	if request.MemberID, request.Generation, err = m.identity(); err != nil {
		return err
	}
	response, err := request.RequestWith(ctx, m.client)
	if err != nil {
		return err
	}
	for _, t := range response.Topics {
		for _, answer := range t.Partitions {
			id := cluster.PartitionID{Topic: cmp.Or(t.Topic, names[t.TopicID]), Partition: answer.Partition}
			if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
				failure = fmt.Errorf("%v: %w", id, err)
			} else if p := m.lookup(id); p != nil {
				p.tracker.Confirm(commits[p])
			}
		}
	}
	return failure
}

func partitionCommit(partition int32, c progress.Commit) kmsg.OffsetCommitRequestTopicPartition {
	return kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: c.Offset, LeaderEpoch: c.Epoch, Metadata: &c.Metadata}
}

// topicID returns the ID of the partitions' topic. They keep it, so that their offsets are not
// committed to a later topic of the same name.
func (c *committer) topicID(ctx context.Context, partitions []*partition) ([16]byte, error) {
	var id *[16]byte
	for _, p := range partitions {
		id = cmp.Or(id, p.topicID)
	}
	if id == nil {
		metadata, err := cluster.Describe(ctx, c.member.client, []string{partitions[0].id.Topic}, 0)
		if err != nil {
			return [16]byte{}, err
		}
		id = new([16]byte)
		for _, t := range metadata.Topics {
			*id = t.TopicID
		}
	}
	for _, p := range partitions {
		p.topicID = id
	}
	return *id, nil
}

// commitVersions returns nil if the cluster gives the IDs of its topics. Otherwise it returns the
// client's versions, without those of a commit that need the IDs.
func commitVersions(client *kgo.Client, metadata *kmsg.MetadataResponse) *kversion.Versions {
	const firstMetadataWithIDs, lastCommitWithNames = 10, 9
	allowed, _ := client.OptValue(kgo.MaxVersions).(*kversion.Versions)
	if metadata.Version >= firstMetadataWithIDs || allowed == nil {
		return nil
	}
	versions := new(kversion.Versions)
	allowed.EachMaxKeyVersion(func(key, version int16) {
		if key == kmsg.OffsetCommit.Int16() {
			version = min(version, lastCommitWithNames)
		}
		versions.SetMaxKeyVersion(key, version)
	})
	return versions
}
