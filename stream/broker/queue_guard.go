package broker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"log/slog"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/crash"
	"github.com/aloestream/aloe/internal/engine"
)

// QueueGuard is the [CrashGuard] of a queue's lane. It needs no positions: the ID and the
// Redeliveries of each origin's message tell it which messages a dead process can have had.
type QueueGuard[T any] struct {
	guard    *crash.Guard
	lane     *Lane[T]
	files    Files
	name     string
	bereaved bool // the file had the notes of a process that died
	noted    bool // the file has notes, or may have
	close    sync.Once
}

// GuardQueue returns the guard of a queue's lane, which keeps its notes in a file that is named after
// the lane's Info. If files is nil, the guard blames nothing. It outlasts rewinds, and must be closed.
func (l *Lane[T]) GuardQueue(files Files) *QueueGuard[T] {
	info := l.engine().Info()
	id := sha256.Sum256(fmt.Appendf(nil, "%q%q%q%q%d", info.System, info.Server, info.Group, info.Topic, info.Partition))
	g := &QueueGuard[T]{lane: l, files: files, name: fmt.Sprintf("crash-notes-%x", id[:8])}
	var (
		notes CrashNotes
		save  func(context.Context, CrashNotes) error
	)
	if files != nil {
		notes, save = g.load(), g.save
		g.bereaved = g.noted
	}
	g.guard = l.process(files != nil).NewQueueGuard(l.engine(), notes, save)
	return g
}

func (g *QueueGuard[T]) load() (notes CrashNotes) {
	stored, err := g.files.ReadFile(g.name)
	if err == nil {
		notes, err = DecodeCrashNotes(stored)
	}
	if g.noted = !notes.IsZero(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		g.lane.engine().Log(slog.LevelWarn, "could not read the crash notes, so they start afresh", slog.String("file", g.name), slog.Any("error", err))
	}
	return notes
}

func (g *QueueGuard[T]) save(_ context.Context, notes CrashNotes) error {
	g.noted = true
	return g.files.WriteFile(g.name, notes.Encode())
}

// Push is [Lane.Push]. It asks the origin for its message only at the start, and for a while after a death.
func (g *QueueGuard[T]) Push(value T, d *Delivery, origin Origin) bool {
	if !g.guard.Active() {
		return g.lane.Push(value, d, origin)
	}
	m, _ := origin.Message()
	return g.guard.Push(crash.Message{ID: crashID(m), Redeliveries: m.Redeliveries}, (*engine.Delivery)(d), origin,
		func() bool { return g.lane.Push(value, d, origin) })
}

// crashID returns the same number at each delivery of a message. The payload counts too, since
// some brokers leave the ID to the sender, who may set none, or the same one twice.
func crashID(m alo.Message) uint64 {
	h := fnv.New64a()
	_, _ = fmt.Fprintf(h, "%q%d %d ", m.ID, m.Partition, m.Offset)
	_, _ = h.Write(m.Value)
	return h.Sum64()
}

// Careful reports whether the process is likely to die again soon. A source whose broker limits the
// deliveries then fetches one message at a time, so that the death costs the others none.
func (g *QueueGuard[T]) Careful() bool { return g.guard.Careful() }

// Searching reports whether the guard has found the notes of a death, and is still looking for the culprit.
// It finds that only if the message comes back to the same lane each time.
func (g *QueueGuard[T]) Searching() bool { return g.bereaved && g.guard.Active() }

// Close notes that this process has not died in the lane, which has ended. It may be called again.
func (g *QueueGuard[T]) Close() {
	g.close.Do(func() {
		defer g.guard.Close()
		if notes := g.guard.Release(); g.noted {
			if err := g.save(context.Background(), notes); err != nil {
				g.lane.engine().Log(slog.LevelWarn, "could not store the crash notes", slog.Any("error", err))
			}
		}
	})
}
