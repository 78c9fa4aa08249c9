package crash_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/crash"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/observe"
)

const commitTime = 2 * time.Millisecond

type ints = stream.Stream[int]

// world is some logs, and the processes that read them one after another, all in virtual time.
// A process dies by losing all effect on the world.
type world struct {
	*testing.T
	mu      sync.Mutex
	logs    []*log
	handled map[int]int
	crashed []int // the values that were given up with ErrCrashed
	deaths  int
	saves   int
	down    bool // commits fail
}

// log holds the values from first on. The rest is what its last commit has stored.
type log struct {
	first, size int
	finished    map[int64]bool
	notes       []byte
	noNotes     bool
}

// simulate runs a test with logs of the given sizes. The values of the nth begin at n million.
func simulate(t *testing.T, name string, sizes []int, test func(*world)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) {
			w := &world{T: t, handled: map[int]int{}}
			for i, size := range sizes {
				w.logs = append(w.logs, &log{first: i * million, size: size, finished: map[int64]bool{}})
			}
			test(w)
		})
	})
}

const million = 1_000_000

// process is one life.
type process struct {
	*world
	ctx  context.Context
	stop context.CancelFunc
	dead bool
}

// do runs f under the world's lock, unless the process is dead.
func (p *process) do(f func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.dead {
		f()
	}
	return !p.dead
}

func (p *process) die() {
	p.do(func() { p.dead, p.deaths = true, p.deaths+1 })
	p.stop()
}

// handler returns a step that takes d, and then kills the process if its value is among the fatal ones.
func (p *process) handler(d time.Duration, fatal ...int) func(context.Context, int) error {
	return func(ctx context.Context, v int) error {
		if d > 0 && !broker.Sleep(ctx.Done(), d) {
			return ctx.Err()
		}
		if slices.Contains(fatal, v) {
			p.die()
		}
		p.do(func() { p.handled[v]++ })
		return nil
	}
}

// giveUp is a policy that skips the messages which fail with ErrCrashed.
func (p *process) giveUp() delegate.Policy {
	return delegate.Skip().ApplyTo(delegate.Is(stream.ErrCrashed)).Publish(func(_ context.Context, f delegate.Failure) {
		v, _ := strconv.Atoi(string(f.Source.Value))
		p.do(func() { p.crashed = append(p.crashed, v) })
	})
}

// live runs one process, with a stream for each function, until they end or it dies.
func (w *world) live(streams ...func(*process) ints) (died bool, _ error) {
	return w.liveIn(crash.Apart(w.Context()), streams...)
}

func (w *world) liveIn(ctx context.Context, streams ...func(*process) ints) (died bool, _ error) {
	p := &process{world: w}
	p.ctx, p.stop = context.WithTimeout(ctx, 24*time.Hour)
	defer p.stop()
	errs := make([]error, len(streams))
	var running sync.WaitGroup
	for i, build := range streams {
		running.Go(func() {
			errs[i] = build(p).Run(p.ctx, stream.WithLogger(slog.New(slog.DiscardHandler)), stream.WithGrace(time.Millisecond))
		})
	}
	running.Wait()
	return !p.do(func() {}), errors.Join(errs...)
}

// restart runs processes until one does not die, and fails if that takes more than so many restarts.
func (w *world) restart(most int, streams ...func(*process) ints) error {
	w.Helper()
	for before := w.deaths; ; {
		if died, err := w.live(streams...); !died {
			return err
		}
		for i, l := range w.logs {
			w.Logf("death %d has left log %d with %+v", w.deaths, i, l.decoded())
		}
		require.LessOrEqual(w, w.deaths-before, most, "restarts")
	}
}

// requireBlamed checks that exactly these values have failed with ErrCrashed, and that all others were handled.
func (w *world) requireBlamed(culprits ...int) {
	w.Helper()
	require.ElementsMatch(w, culprits, slices.Compact(slices.Sorted(slices.Values(w.crashed))))
	for _, l := range w.logs {
		for v := l.first; v < l.first+l.size; v++ {
			if w.handled[v] == 0 && !slices.Contains(culprits, v) {
				w.Fatalf("%d was not handled", v)
			}
		}
		notes := l.decoded()
		require.LessOrEqual(w, notes.Convictions, len(culprits))
		notes.Convictions = 0 // they stay if the culprit was the last to finish
		require.Zero(w, notes, "the notes in the end")
	}
}

func (l *log) decoded() broker.CrashNotes {
	notes, _ := broker.DecodeCrashNotes(l.notes)
	return notes
}

// read returns the stream of the given logs, or of all.
func (p *process) read(logs ...*log) ints {
	if logs == nil {
		logs = p.logs
	}
	return stream.FromSource(func() broker.Source[int] {
		return func(ctx context.Context, out *broker.Outlet[int]) error {
			if err := out.Start(ctx, delegate.Subscription{}); err != nil {
				return err
			}
			var committing sync.WaitGroup
			drained := make(chan struct{})
			for i, l := range logs {
				r := p.open(out, l, i)
				committing.Go(func() { r.commitUntil(drained) })
			}
			out.Drain()
			close(drained)
			committing.Wait()
			return nil
		}
	})
}

// reader is one process's ownership of a log. The world's lock guards it.
type reader struct {
	*process
	log             *log
	guard           *broker.CrashGuard[int]
	finished        map[int64]bool
	head, committed int64
}

func (p *process) open(out *broker.Outlet[int], l *log, partition int) *reader {
	r := &reader{process: p, log: l, finished: maps.Clone(l.finished)}
	r.finish(-1)
	r.committed = r.head
	locked := func(n *int64) int64 {
		p.mu.Lock()
		defer p.mu.Unlock()
		return *n
	}
	in := out.Open(lane.Info{Topic: "log", Partition: int32(partition), Progress: func() observe.Progress {
		return observe.Progress{Head: locked(&r.head)}
	}})
	store := broker.CrashStore{
		Save: r.save, Committed: func() int64 { return locked(&r.committed) }, FirstNew: func() int64 { return int64(l.size) },
	}
	if l.noNotes {
		store.Save = nil
	}
	r.guard = in.GuardCrashes(l.decoded(), store)
	before := maps.Clone(r.finished)
	in.Feed(func() {
		for offset := range int64(l.size) {
			m := &message{reader: r, partition: int32(partition), offset: offset}
			if !before[offset] && !r.guard.Push(l.first+int(offset), &m.Delivery, m, offset, uint64(offset)) {
				return
			}
		}
	})
	return r
}

func (r *reader) finish(offset int64) {
	for r.finished[offset] = true; r.finished[r.head]; {
		r.head++
	}
}

// commit stores what is finished, and any notes.
func (r *reader) commit(notes *broker.CrashNotes) (ok bool) {
	r.do(func() {
		if ok = !r.down; ok {
			r.log.finished, r.committed = maps.Clone(r.finished), r.head
		}
		if ok && notes != nil {
			r.log.notes = notes.Encode()
		}
	})
	return ok
}

func (r *reader) save(ctx context.Context, notes broker.CrashNotes) error {
	r.do(func() { r.saves++ })
	if !broker.Sleep(ctx.Done(), commitTime) || !r.commit(&notes) {
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}

func (r *reader) commitUntil(drained <-chan struct{}) {
	defer r.guard.Close()
	for broker.Sleep(drained, time.Second) {
		r.commit(nil)
	}
	r.commit(nil)
	r.commit(new(r.guard.Release()))
}

type message struct {
	broker.Delivery
	reader    *reader
	partition int32
	offset    int64
}

func (m *message) Settled(outcome alo.Outcome, _ error) {
	if outcome.Acked() {
		m.reader.do(func() { m.reader.finish(m.offset) })
	}
}

func (m *message) Message() (alo.Message, bool) {
	return alo.Message{
		Position: alo.Position{Topic: "log", Partition: m.partition, Offset: m.offset},
		Value:    strconv.AppendInt(nil, int64(m.reader.log.first)+m.offset, 10),
	}, true
}
