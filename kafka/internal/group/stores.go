package group

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/changelog"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/outbox"
	"github.com/aloestream/aloe/kafka/internal/produce"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/observe"
)

// firstGenerated stands in for the offset of a partition's first generated element. The others follow it,
// so that an output which has aborted a transaction is known when it is generated again.
const firstGenerated = math.MinInt64 / 2

// changelogs is where a subscription keeps its stores.
type changelogs struct {
	reader *changelog.Reader
	topics map[string]*changelog.Topic // by store
}

// checkStores fails unless the subscription can keep the stores exact.
func checkStores(p *Settings, stores []lane.Store) error {
	switch {
	case len(stores) == 0:
		return nil
	case !p.ExactlyOnce:
		return fault.ConfigError("store %q needs kafka.Receive with ExactlyOnce, or a crash would lose its state or count records twice", stores[0].Name)
	case len(p.Named) != 1 || p.Pattern != nil:
		return fault.ConfigError("store %q needs a subscription to one topic, with no patterns or retry topics, since a key would have "+
			"another state in each; send the records to one topic first", stores[0].Name)
	}
	return nil
}

// prepareChangelogs creates or checks the topic of each store. The caller must close the reader, if there is one.
func (s *source) prepareChangelogs(ctx context.Context, p *Settings, stores []lane.Store, found *clusterInfo, out *broker.Outlet[*kgo.Record]) (err error) {
	c := &found.changelogs
	if c.reader, err = changelog.NewReader(p.Options); err != nil {
		return err
	}
	if s.changelogs == nil {
		s.changelogs = map[string]*changelog.Topic{}
	}
	c.topics, found.transactor.Changelogs = map[string]*changelog.Topic{}, map[string]int32{}
	for _, store := range stores {
		inTime, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
		t, created, err := c.reader.Prepare(inTime, p.Group, store, found.inputs[0], s.changelogs[store.Name])
		if cancel(); err != nil {
			return err
		}
		if s.history.Note(fault.TheTopic(t.Name)); created {
			out.Log(slog.LevelInfo, "created the changelog of a store, which starts empty", slog.String("store", store.Name), slog.String("topic", t.Name))
		}
		s.changelogs[store.Name], c.topics[store.Name], found.transactor.Changelogs[t.Name] = t, t, t.BatchBytes
	}
	return nil
}

// storage is the [lane.Storage] of a partition.
type storage struct {
	partition *partition

	// generated counts the elements that have been generated, without those of aborted transactions.
	// committed is its count at the last checkpoint.
	generated, committed atomic.Int64
	fed                  atomic.Pointer[fedLane]
	load                 atomic.Pointer[changelog.Load] // set while one is under way

	mu      sync.Mutex
	writers map[string]*changeWriter // of the newest lane, by store
}

// fedLane ties a lane of the stream to its lane in the outbox.
type fedLane struct {
	done     <-chan struct{}
	inputs   *outbox.Lane
	replaced chan struct{}
}

func newStorage(p *partition) *storage {
	s := &storage{partition: p, writers: map[string]*changeWriter{}}
	s.fed.Store(&fedLane{replaced: make(chan struct{})})
	return s
}

// feed lets elements be generated in the lane with the given Done channel.
func (s *storage) feed(done <-chan struct{}, inputs *outbox.Lane) {
	s.generated.Store(s.committed.Load())
	close(s.fed.Swap(&fedLane{done, inputs, make(chan struct{})}).replaced)
}

// progress is the partition's, with that of its load.
func (s *storage) progress() observe.Progress {
	p := s.partition.tracker.Progress()
	if l := s.load.Load(); l != nil {
		p.Loaded, p.ToLoad = l.Done.Load(), l.Total.Load()
	}
	return p
}

// Continues implements lane.Storage: the group's next run goes on where a bounded read has ended.
func (*storage) Continues() bool { return true }

// Adopt implements lane.Storage.
func (s *storage) Adopt(stop <-chan struct{}, origin lane.Origin) (lane.Origin, bool) {
	fed := s.fed.Load()
	for ; fed.done != stop; fed = s.fed.Load() {
		select {
		case <-fed.replaced:
		case <-stop:
			return nil, false
		}
	}
	in := &generatedInput{Origin: origin, transactor: s.partition.member.transactions.Transactor}
	fed.inputs.Admit(&in.in, firstGenerated+s.generated.Add(1)-1, in)
	return in, true
}

// generatedInput is the origin of an element that an operator has made of its state.
type generatedInput struct {
	lane.Origin
	transactor *produce.Transactor
	in         outbox.Input
}

// Input implements produce.Transacted.
func (g *generatedInput) Input() (*produce.Transactor, *outbox.Input) { return g.transactor, &g.in }

// Settled implements broker.Origin.
func (g *generatedInput) Settled(outcome alo.Outcome, err error) {
	g.Origin.Settled(outcome, err)
	g.in.Settle(outcome.Acked())
}

// Release implements outbox.Message. There is no offset to finish.
func (*generatedInput) Release(int64, bool) {}

// Changelog implements lane.Storage.
func (s *storage) Changelog(store string) lane.Changelog {
	w := &changeWriter{storage: s, topic: s.partition.member.changelogs.topics[store]}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writers[store] = w
	return w
}

// takeChanges returns what the stores have written for a checkpoint. advanced says that it finishes records.
func (s *storage) takeChanges(advanced bool) (changes []*outbox.Output) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.writers {
		if len(w.changes) > 0 && advanced {
			w.Write(changelog.Position(s.partition.tracker.FirstUnfinished()))
		}
		changes, w.changes = append(changes, w.changes...), nil
	}
	return changes
}

// changeWriter is the [lane.Changelog] of one store in one lane. A checkpoint orders Prepare before the
// committer's turn, so it needs no lock.
type changeWriter struct {
	storage *storage
	topic   *changelog.Topic
	changes []*outbox.Output
}

func (w *changeWriter) MaxBytes() int { return w.topic.MaxBytes() }

func (w *changeWriter) Write(key, value []byte) {
	p := w.storage.partition
	t := p.member.transactions
	w.changes = append(w.changes, t.Outbox.Copy(&kgo.Record{Topic: w.topic.Name, Partition: p.id.Partition, Key: key, Value: value}, t.Hooked))
}

func (w *changeWriter) Load(ctx context.Context, apply func(key, value []byte) error) error {
	p, failing := w.storage.partition, false
	m := p.member
	l := &changelog.Load{
		Topic: w.topic, Partition: p.id.Partition, Apply: apply,
		Problem: func(err error) {
			if failing || err != nil { // the load of another partition may be failing
				m.problems.Set(loadProblem, err)
			}
			failing = err != nil
		},
	}
	w.storage.load.Store(l)
	defer w.storage.load.Store(nil)
	if err := m.changelogs.reader.Run(ctx, l); err != nil {
		return err
	}
	return p.checkCovered(ctx, l)
}

// checkCovered fails if the loaded state has records that the partition is about to deliver.
func (p *partition) checkCovered(ctx context.Context, l *changelog.Load) error {
	m, position := p.member, p.tracker.Progress().Head
	if position >= l.Covered {
		return nil
	}
	var stored progress.Commit
	if err := wait.Persist(ctx, func(error) bool { return true }, func() (err error) {
		stored, err = m.transactions.stableCommit(ctx, p.id)
		return err
	}); err != nil {
		return err
	}
	if stored.Offset < l.Covered {
		return l.MovedBack(position)
	}
	// Another member has committed since, so this one has been expelled, and is about to learn of that.
	broker.Sleep(ctx.Done(), m.SessionTimeout+m.RebalanceTimeout)
	return delegate.Unavailable(fmt.Errorf("kafka: another member has committed %v", p.id))
}
