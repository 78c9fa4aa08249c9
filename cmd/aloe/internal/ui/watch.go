package ui

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/dlq"
)

// watched returns the queue for one call, whose progress and warnings are its own.
func watched(shared *dlq.Queue, m *meter, w *warnings) *dlq.Queue {
	q := *shared
	q.OnProgress, q.OnClosed, q.OnWarning = m.update, m.closed.Store, w.add
	return &q
}

// meter is how much of the queue a call has read, and how many letters it has closed.
type meter struct{ percent, closed atomic.Int64 }

func (m *meter) update(done, total int64) { m.percent.Store(100 * done / max(total, 1)) }

// warnings collects those of a call, each once.
type warnings struct {
	mu    sync.Mutex
	texts []string
}

func (w *warnings) add(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.texts, err.Error()) {
		w.texts = append(w.texts, err.Error())
	}
}

func (w *warnings) list() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.texts)
}
