package broker

import (
	"cmp"
	"sync"
	"time"
)

// maxHistory bounds the memory of a History whose names come from messages.
const maxHistory = 1 << 14

// History remembers when each topic, right or credential last worked, which [Denied] needs to know.
// The zero value is ready, and is safe for concurrent use.
//
// It tells the first 16,384 names apart. All further ones share one time, so that the denial of
// one that has worked is still an outage, and does not end the stream.
type History[Name comparable] struct {
	mu      sync.Mutex
	worked  map[Name]time.Time
	further time.Time // when one of the names beyond maxHistory last worked
}

// Worked notes that the named thing works now.
func (h *History[Name]) Worked(name Name) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.worked == nil {
		h.worked = map[Name]time.Time{}
	}
	if len(h.worked) < maxHistory || !h.worked[name].IsZero() {
		h.worked[name] = time.Now()
	} else {
		h.further = time.Now()
	}
}

// Last returns when the named thing last worked, or the zero time.
func (h *History[Name]) Last(name Name) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return cmp.Or(h.worked[name], h.further)
}
