package lease

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrOutOfTouch is what a lease reports while it has lapsed.
var ErrOutOfTouch = errors.New("kafka: the group has not answered for a whole session, so nothing starts until it does")

// Lease is a member's own reckoning of its session. The group expels a frozen or cut-off member
// without telling it, and whatever that member writes afterwards would overwrite the output of the
// new owner.
//
// So when a whole session passes without an answer, the lease lapses: the stream is suspended and
// its senders write nothing, until the member learns where it stands. If it is still in the group,
// all goes on in order. If not, the senders' pending sends are recalled, which means failed.
type Lease struct {
	session time.Duration
	suspend func() (resume func())
	Report  func(error)

	mu       sync.Mutex
	fences   []*Fence  // of the senders that the stream uses
	deadline time.Time // zero outside the group, and after a lapse
	timer    *time.Timer
	resume   func() // set after a lapse
	lapsed   time.Time
	answers  int // to the heartbeats sent since
}

// New returns a lease that calls suspend when it lapses.
func New(session time.Duration, suspend func() (resume func())) *Lease {
	return &Lease{session: session, suspend: suspend}
}

type leaseKey struct{}

// NewContext returns a context for the stream's start-up checks, in which its senders find the
// lease.
func (l *Lease) NewContext(ctx context.Context) context.Context {
	return context.WithValue(ctx, leaseKey{}, l)
}

// Guard ties a sender's fence to the lease in ctx, if there is one.
func Guard(ctx context.Context, f *Fence) {
	if l, ok := ctx.Value(leaseKey{}).(*Lease); ok && f.attach(l) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.fences = append(l.fences, f)
	}
}

// OnBrokerE2E implements kgo.HookBrokerE2E. It renews the lease from when the request was sent.
func (l *Lease) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	k := kmsg.Key(key)
	heartbeat := k == kmsg.Heartbeat || k == kmsg.ConsumerGroupHeartbeat
	if e2e.Err() == nil && (heartbeat || k == kmsg.JoinGroup || k == kmsg.SyncGroup) {
		l.renew(time.Now().Add(-e2e.DurationE2E()), heartbeat)
	}
}

func (l *Lease) renew(sent time.Time, heartbeat bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lapseIfDue(); l.resume != nil {
		// A hook cannot read the answer, and the first may say that the member is out. But then
		// franz-go reports the partitions lost before it sends another heartbeat.
		if heartbeat && !sent.Before(l.lapsed) {
			l.answers++
		}
		if l.answers < 2 {
			return
		}
	}
	l.reset()
	if left := time.Until(sent.Add(l.session)); left > 0 { // a join can take longer than a session
		l.deadline, l.timer = sent.Add(l.session), time.AfterFunc(left, func() { l.holds() })
	}
}

// Check fails while the lease has lapsed.
func (l *Lease) Check() error {
	if !l.holds() {
		return ErrOutOfTouch
	}
	return nil
}

// holds reports whether the lease has not lapsed. It reads the clock itself, since after a freeze a
// write may come before the timer fires.
func (l *Lease) holds() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lapseIfDue()
	return l.resume == nil
}

func (l *Lease) lapseIfDue() {
	if now := time.Now(); !l.deadline.IsZero() && !now.Before(l.deadline) {
		l.deadline, l.lapsed, l.answers, l.resume = time.Time{}, now, 0, l.suspend()
		l.Report(ErrOutOfTouch)
	}
}

// Recall fails the senders' pending sends. Call it when partitions are given up with work
// unfinished.
func (l *Lease) Recall() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recallLocked()
}

func (l *Lease) recallLocked() {
	for _, f := range l.fences {
		f.recall()
	}
}

func (l *Lease) reset() {
	if l.timer != nil {
		l.timer.Stop()
	}
	if l.resume != nil {
		l.resume()
		l.Report(nil)
	}
	l.deadline, l.resume = time.Time{}, nil
}

// Lose says that the member is out of the group, and has revoked its lanes, if it had any.
func (l *Lease) Lose(hadLanes bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if hadLanes {
		l.recallLocked()
	}
	l.reset()
}

// End says that the member's client has closed.
func (l *Lease) End() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.resume != nil {
		l.recallLocked()
	}
	l.reset()
	for _, f := range l.fences {
		f.detach(l)
	}
}
