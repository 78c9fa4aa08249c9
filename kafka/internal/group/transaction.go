package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/outbox"
	"github.com/aloestream/aloe/kafka/internal/produce"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

// longestPause is the longest wait after a transaction has failed, before the next one.
const longestPause = 5 * time.Second

var (
	errRemoved     = errors.New("the member has lost a partition that is in the transaction")
	errUndescribed = errors.New("the commit has no room for all that is finished")
)

// transactions makes the commits of an exactly-once member. The committer's turn guards it, and the
// transactional state of each partition.
//
// A transaction has the records that have finished since the last one, and their outputs. It is committed
// for the member, so the group refuses it if that has been expelled.
type transactions struct {
	*produce.Transactor
	member       *member
	stateful     bool // a partition's records are committed only in a checkpoint of its lane
	due, starved broker.Signal
	setbacks     atomic.Int64 // counts whatever may have left finished records uncommitted
	checkpoints  sync.WaitGroup
	saving       context.Context // of the checkpoints
	stopSaving   context.CancelFunc
	anchor       cluster.PartitionID // names the transactional ID; guarded by the member's mutex

	written    map[*partition]bool            // those with inputs or state in the transaction
	advanced   map[*partition]bool            // those of them with finished records, whose commits so differ from all earlier ones
	unresolved map[*partition]progress.Commit // set while it is not known how the transaction has ended
	failure    error                          // of the last transaction, until the next one may begin
	backoff    broker.Backoff
	notBefore  time.Time
}

func newTransactions(m *member) *transactions {
	t := &transactions{
		member: m, stateful: m.out.NeedsCheckpoints(), due: broker.NewSignal(), starved: broker.NewSignal(),
		written: map[*partition]bool{}, advanced: map[*partition]bool{},
		backoff: broker.Backoff{First: wait.RetryPause, Longest: longestPause},
	}
	t.saving, t.stopSaving = context.WithCancel(context.Background())
	config := *m.transactor
	config.ID, config.Due = t.id, t.due.Raise
	t.Transactor = produce.NewTransactor(config)
	return t
}

// write puts what has finished in the transaction. It reports whether it has left something to the next.
func (t *transactions) write(ctx context.Context) (more bool, err error) {
	if len(t.member.owned()) == 0 {
		return false, nil
	}
	if err := t.open(ctx); err != nil {
		return false, err
	}
	t.failure = nil
	c, more, err := t.Write(ctx)
	for _, l := range c.Lanes {
		t.written[l.Partition().(*partition)] = true
	}
	for _, l := range c.Advanced {
		t.advanced[l.Partition().(*partition)] = true
	}
	if err == nil && t.stateful {
		err = t.WriteChanges(ctx, t.enterCheckpoints(c))
	}
	if err != nil {
		return false, t.abort(err)
	}
	return more, nil
}

// advance writes without committing, so that the commit has little left to wait for.
func (t *transactions) advance(ctx context.Context) {
	if time.Now().After(t.notBefore) && t.failure == nil {
		_, _ = t.write(ctx) // the next commit reports what lasts
	}
}

// commit commits all that has finished, in all of the member's partitions.
func (t *transactions) commit(ctx context.Context, last bool) error {
	if !last && time.Now().Before(t.notBefore) {
		return t.failure
	}
	for first := true; ; first = false {
		more, err := t.write(ctx)
		if err == nil {
			err = t.end(ctx)
		}
		if first && isRoutineAbort(err) && (last || time.Now().After(t.notBefore)) { // the crash notes must not wait
			continue
		}
		if err != nil {
			return fmt.Errorf("kafka: transaction for group %q: %w", t.member.Group, err)
		}
		if !more || !last {
			return nil
		}
	}
}

func (t *transactions) end(ctx context.Context) error {
	m := t.member
	partitions := m.owned()
	if len(partitions) == 0 {
		return nil
	}
	if err := t.Flush(ctx); err != nil {
		if errors.Is(err, produce.ErrChangeRefused) {
			m.out.Fail(fault.ConfigError("%w", err))
		}
		return t.abort(err)
	}
	commits := map[*partition]progress.Commit{}
	for _, p := range partitions {
		var (
			next progress.Commit
			ok   bool
		)
		switch {
		case p.aborted:
			next, ok = p.tracker.NotesAlone(m.commits.metadataLimit())
		case t.written[p] && !t.advanced[p]: // only a commit has the group fence the transaction, and its next owner wait for it
			next, ok = p.tracker.Current(m.commits.metadataLimit())
		default:
			next, ok = p.tracker.Pending(m.commits.metadataLimit(), false)
		}
		if ok {
			commits[p] = next
		}
	}
	for p := range t.written {
		if _, ok := commits[p]; !ok {
			return t.abort(errUndescribed)
		}
	}
	if len(commits) == 0 {
		t.confirm(nil)
		return nil
	}
	err := t.Commit(ctx, func(request *kmsg.TxnOffsetCommitRequest) error { return t.fill(request, commits) })
	if err == nil {
		t.confirm(commits)
		t.backoff.Waits = 0
		return nil
	}
	if errors.Is(err, kerr.OffsetMetadataTooLarge) {
		m.commits.halvings++
	}
	t.Abort()
	t.unresolved, t.failure = commits, err
	return t.open(ctx)
}

// open makes ready for the next transaction. It fails if the last one turns out to have been aborted.
func (t *transactions) open(ctx context.Context) error {
	if err := t.member.lease.Check(); err != nil { // the ID may be another member's by now
		return err
	}
	if err := t.Open(ctx); err != nil {
		return err
	}
	return t.resolve(ctx)
}

func (t *transactions) fill(request *kmsg.TxnOffsetCommitRequest, commits map[*partition]progress.Commit) (err error) {
	topics := map[string]*kmsg.TxnOffsetCommitRequestTopic{}
	for p, c := range commits {
		topic := topics[p.id.Topic]
		if topic == nil {
			topic = &kmsg.TxnOffsetCommitRequestTopic{Topic: p.id.Topic}
			topics[p.id.Topic] = topic
		}
		if p.topicID != nil {
			topic.TopicID = *p.topicID
		}
		topic.Partitions = append(topic.Partitions,
			kmsg.TxnOffsetCommitRequestTopicPartition{Partition: p.id.Partition, Offset: c.Offset, LeaderEpoch: c.Epoch, Metadata: &c.Metadata})
	}
	for _, topic := range topics {
		request.Topics = append(request.Topics, *topic)
	}
	request.InstanceID = t.member.instanceID()
	request.MemberID, request.Generation, err = t.member.identity()
	return err
}

// resolve finds out how a transaction has ended whose commit was not confirmed. It has been committed
// if the group has the commit of any one partition that had records in it. Without such a one it counts as aborted,
// which is right either way: no position has moved, and the state is loaded anew.
func (t *transactions) resolve(ctx context.Context) error {
	if t.unresolved == nil {
		return nil
	}
	for p := range t.advanced {
		stored, err := t.stableCommit(ctx, p.id)
		if err = cmp.Or(err, t.member.lease.Check()); err != nil { // a successor may have made the same commit
			return fmt.Errorf("its outcome is not known yet: %w", errors.Join(t.failure, err))
		}
		if sent := t.unresolved[p]; stored.Offset == sent.Offset && stored.Metadata == sent.Metadata {
			t.confirm(t.unresolved)
			return nil
		}
		break
	}
	t.unresolved = nil
	return t.rewind(t.failure)
}

// stableCommit waits until no transaction has a commit pending for the partition, and returns what the group has.
func (t *transactions) stableCommit(ctx context.Context, id cluster.PartitionID) (stored progress.Commit, err error) {
	err = wait.Persist(ctx, kerr.IsRetriable, func() error {
		request := kmsg.NewPtrOffsetFetchRequest()
		request.Group, request.RequireStable = t.member.Group, true
		request.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: id.Topic, Partitions: []int32{id.Partition}}}
		response, err := request.RequestWith(ctx, t.member.client)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		if err != nil {
			return err
		}
		if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
			return fmt.Errorf("the coordinator has not answered for %v", id)
		}
		found := response.Topics[0].Partitions[0]
		stored = progress.Commit{Offset: found.Offset, Metadata: cluster.Text(found.Metadata)}
		return kerr.ErrorForCode(found.ErrorCode)
	})
	return stored, err
}

func (t *transactions) confirm(commits map[*partition]progress.Commit) {
	for p, c := range commits {
		p.tracker.Confirm(c)
		p.forgetRemovals()
	}
	clear(t.written)
	clear(t.advanced)
	t.unresolved, t.failure = nil, nil
	for _, p := range t.member.owned() {
		if p.entered {
			p.endSave(nil)
		}
	}
	t.ForgetDoubts(func(of outbox.Partition, offset int64) bool {
		p := of.(*partition)
		if offset < 0 && p.storage.committed.Load()+firstGenerated > offset {
			return true
		}
		return t.member.lookup(p.id) != p || offset >= 0 && p.tracker.Progress().Head > offset
	})
}

// abort gives up a transaction that is known not to be committed.
func (t *transactions) abort(cause error) error {
	t.Abort()
	return t.rewind(cause)
}

// rewind has the records of an aborted transaction delivered again. It returns an [abortError].
func (t *transactions) rewind(cause error) error {
	if len(t.written) > 0 {
		t.member.out.Log(slog.LevelWarn, "a transaction was aborted, so its records are delivered again",
			slog.String("group", t.member.Group), slog.Int("lanes", len(t.written)), slog.Any("error", cause))
	}
	for p := range t.written {
		p.aborted = true
		p.inputs.Close()
		p.endSave(cause)
		p.Rewind()
	}
	clear(t.written)
	clear(t.advanced)
	refused := fault.Classify(cause).Kind == fault.Record
	if !refused {
		t.notBefore = time.Now().Add(t.backoff.Next())
	}
	t.failure = &abortError{cause, refused || errors.Is(cause, produce.ErrNotCommitted)}
	return t.failure
}

// abortError is the cause of an abort. It adds no text.
type abortError struct {
	error
	routine bool // a refused record, which the policies will see, or a rebalance
}

func (e *abortError) Unwrap() error { return e.error }

// isRoutineAbort reports whether err is no problem of the member's.
func isRoutineAbort(err error) bool {
	abort, ok := errors.AsType[*abortError](err)
	return ok && abort.routine
}

// remove forgets partitions that the member no longer has.
func (t *transactions) remove(partitions []*partition) {
	spoilt := false
	for _, p := range partitions {
		if t.written[p] && t.unresolved != nil {
			p.endSave(broker.ErrInDoubt)
		}
		spoilt = spoilt || t.written[p] && t.unresolved == nil
		delete(t.written, p)
		delete(t.advanced, p)
		if p.endSave(errRemoved); p.inputs != nil {
			p.inputs.Close()
		}
		t.setbacks.Add(1)
	}
	if spoilt {
		_ = t.abort(errRemoved)
	}
}
