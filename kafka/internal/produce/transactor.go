package produce

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/outbox"
	"github.com/aloestream/aloe/stream/broker"
)

const (
	// timeoutMargin is how much longer than its commit interval a transaction may last. No transaction
	// waits for a step, so it can be short, and after a crash readers wait no longer than that.
	timeoutMargin = 5 * time.Second
	// shapeMemory is how long a client keeps the shape that an unusual output has called for.
	shapeMemory = time.Minute
	// abortTimeout bounds an abort that only spares readers the wait for the transaction's timeout.
	abortTimeout = 2 * time.Second
	// offsetsOnlyTries is how often a transaction without records is tried before it counts as aborted.
	offsetsOnlyTries = 7
)

// TransactorConfig is what a [Transactor] needs of its subscription.
type TransactorConfig struct {
	*cluster.Options
	Group    string
	Cluster  string // from cluster.Identify
	Interval time.Duration
	Hooked   bool // a hook of the user's is given the records, and may keep them
	History  *fault.History
	// Changelogs has the topics of the stream's stores, each with the most bytes of a batch.
	Changelogs map[string]int32

	ID  func() string // the transactional ID to use now
	Due func()        // says that there is much to write, and does not block
	Log func(slog.Level, string, ...slog.Attr)
}

// Transactor writes the outputs of an exactly-once subscription, in one transaction after another.
// Senders stage records with it from any goroutine. Its exported methods are for one goroutine at a time.
type Transactor struct {
	TransactorConfig
	Outbox *outbox.Outbox

	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	// unconfirmed counts the outputs that are staged or being written, but not those that have to wait.
	unconfirmed broker.Budget
	window      atomic.Int64 // its limit
	writtenAt   atomic.Int64 // what it had taken at the last collection
	pace        pace
	throttle    throttle

	destinations sync.Map // of *destination by *topic
	last         atomic.Pointer[destination]
	writers      sync.Map // of *destination by the topic's name
	doubts       doubts
	rehearsals   rehearsalQueue

	largeAt  atomic.Int64 // when a large output was last staged, in Unix nanoseconds
	patience patience

	session *session // nil until it is opened, and after a failure
}

// NewTransactor returns a transactor that has not connected yet. The caller must close it.
func NewTransactor(config TransactorConfig) *Transactor {
	t := &Transactor{TransactorConfig: config, Outbox: outbox.New(config.Due)}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.patience.usual, t.patience.longest = config.Interval+timeoutMargin, config.DeliveryTimeout
	t.window.Store(initialWindow)
	everTransacted.Store(true)
	return t
}

// Open makes sure that there is a producer. A new one first ends whatever transaction its ID has open.
func (t *Transactor) Open(ctx context.Context) (err error) {
	want := shape{id: t.ID(), wide: time.Since(time.Unix(0, t.largeAt.Load())) < shapeMemory, timeout: t.patience.timeout()}
	if s := t.session; s != nil && (s.open || s.shape == want) {
		return nil
	}
	t.drop()
	t.session, err = t.newSession(ctx, want)
	return err
}

// Claim ends whatever transactions an earlier owner of the ID has left open.
func (t *Transactor) Claim(ctx context.Context) error {
	for _, id := range []string{t.ID(), t.ID() + rehearsalSuffix} {
		s, err := t.newSession(ctx, shape{id: id, timeout: t.Timeout()})
		if err != nil {
			return err
		}
		s.close()
	}
	return nil
}

// Timeout returns how long a transaction may last. It is safe for concurrent use.
func (t *Transactor) Timeout() time.Duration { return t.patience.timeout() }

// Write collects from the outbox, and starts to write that in the open transaction or in a new one.
// It returns what it has collected, and whether it had to leave a large output to
// the next transaction.
func (t *Transactor) Write(ctx context.Context) (c outbox.Collection, leftLarge bool, err error) {
	s := t.session
	t.writtenAt.Store(t.unconfirmed.Taken())
	c = t.Outbox.Collect(s.wide)
	if leftLarge = c.Large && !s.wide; c.Large {
		t.largeAt.Store(time.Now().UnixNano())
	}
	t.unconfirmed.Release(int64(c.Staged))
	t.pace.failed.Add(int64(c.Staged)) // they have not been confirmed yet
	t.pace.update(t.unconfirmed.Released(), t.patience.usual/timeoutParts, t.throttle.end())
	t.window.Store(t.pace.window(maxWindow))
	if len(c.Outputs) > 0 {
		err = s.write(ctx, c.Outputs, false)
	}
	return c, leftLarge, err
}

// WriteChanges follows [Transactor.Write], and adds records of the changelogs. Each names its partition.
func (t *Transactor) WriteChanges(ctx context.Context, changes []*outbox.Output) error {
	if len(changes) == 0 {
		return nil
	}
	return t.session.write(ctx, changes, false)
}

// Flush waits until the brokers have confirmed all that has been written.
func (t *Transactor) Flush(ctx context.Context) error { return t.session.flush(ctx) }

// Commit ends the transaction, with the offsets that fill puts in it. After an error, only the
// group's commits can tell whether it has been committed.
func (t *Transactor) Commit(ctx context.Context, fill func(*kmsg.TxnOffsetCommitRequest) error) error {
	// A transaction without records begins with its offsets, which are refused while the coordinator is
	// still finishing the last one. franz-go then aborts it, and nothing is lost by making it again.
	backoff, empty := broker.Backoff{First: concurrentBackoff, Longest: time.Second}, !t.session.open
	for tries := 1; ; tries++ {
		err := t.session.commit(ctx, fill)
		if !empty || tries == offsetsOnlyTries || !errors.Is(err, ErrNotCommitted) || !broker.Sleep(ctx.Done(), backoff.Next()) {
			return err
		}
	}
}

// Abort gives up the transaction and its producer. When their inputs come again, the outputs that
// have failed are rehearsed. If the transaction cannot be ended at once, the next call of Open ends it.
func (t *Transactor) Abort() {
	s := t.session
	if s == nil {
		return
	}
	if s.open && s.unanswered.Below(1) {
		ctx, cancel := context.WithTimeout(t.ctx, abortTimeout)
		defer cancel()
		_ = s.abort(ctx)
	}
	t.drop()
	t.doubts.add(t, s.takeFailures())
}

func (t *Transactor) drop() {
	if t.session != nil {
		t.session.close()
		t.session = nil
	}
}

// Close aborts what is open, and disconnects.
func (t *Transactor) Close() {
	t.Abort()
	t.cancel()
	t.rehearsals.close()
}

// checkTopic fails unless the transactions may write to the topic. They have the rights of the
// subscription, which need not be those of the sender.
func (t *TransactorConfig) checkTopic(ctx context.Context, name string) error {
	client, err := cluster.NewClient(t.Common, []kgo.Opt{kgo.WithContext(ctx)})
	if err != nil {
		return err
	}
	defer client.Close()
	metadata, err := cluster.Describe(ctx, client, []string{name}, cluster.TopicWait)
	if err == nil && len(metadata.Topics) == 1 {
		err = cluster.CheckRight(metadata.Topics[0], kmsg.ACLOperationWrite)
	}
	if err != nil {
		return fmt.Errorf("an exactly-once subscription writes with its own credentials: %w", err)
	}
	return nil
}

// patience is the timeout of transactions. It grows while they are too large for the network or a quota.
type patience struct {
	usual, longest time.Duration

	mu     sync.Mutex
	raised time.Duration
	needed time.Time // when that was last of use
}

func (p *patience) timeout() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.needed) > shapeMemory {
		p.raised = 0
	}
	return max(p.usual, p.raised)
}

// note takes how long the writes of a transaction took, and whether they needed more than its timeout.
func (p *patience) note(took time.Duration, tooLittle bool) {
	if took < p.usual-timeoutMargin/2 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.needed = time.Now(); tooLittle {
		p.raised = min(2*max(p.usual, p.raised), p.longest)
	}
}
