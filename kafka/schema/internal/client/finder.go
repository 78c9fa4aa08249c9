package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/time/rate"

	"github.com/aloestream/aloe/kafka/schema/internal/cache"
	"github.com/aloestream/aloe/kafka/schema/internal/wire"
	"github.com/aloestream/aloe/stream/broker"
)

const (
	// maxLookups is how many IDs are looked up at once, and failuresPerSecond how many of those
	// lookups may come to nothing.
	maxLookups        = 4
	failuresPerSecond = 50

	// replicaLag is how long a node of the registry may take to learn of a new schema. Its word that
	// an ID is unknown counts only for records that were written at least that long before.
	replicaLag = 500 * time.Millisecond
	// maxClockSkew is how far ahead a record's timestamp may be, and still say when it was written.
	maxClockSkew = 5 * time.Second
	// missLifetime is how long that word is remembered, and maxMisses for how many IDs.
	missLifetime = time.Second
	maxMisses    = 1024

	// A timestamp may be older than its record, so a new unknown ID is also asked for again after
	// replicaLag. To keep junk from stalling a lane, only maxWaits IDs in a row get that wait, and
	// then one in each waitInterval.
	maxWaits     = 10
	waitInterval = 5 * time.Second
)

// Finder finds and caches the schemas that records name, parsed into an S. It keeps the IDs of
// junk from flooding the registry, and decides whether an unknown ID is the record's fault.
type Finder[S any] struct {
	client  *Client
	parse   func(context.Context, wire.ID, sr.Schema) (S, error)
	schemas cache.Cache[wire.ID, S]

	lookups  chan struct{}
	failures *rate.Limiter
	waits    *rate.Limiter
	trusted  atomic.Bool
	// subjects holds one answer, under the period of time that it is good for.
	subjects cache.Cache[int64, []string]
	// subjectsOf has the subjects of the schemas that did not fit before the registry was trusted.
	subjectsOf cache.Cache[wire.ID, []string]

	mu     sync.Mutex
	misses map[wire.ID]miss
}

// miss is what is known of an ID that has led to no schema, or to one that did not fit.
type miss struct {
	// asked and answered are the times of the registry's last word that it does not know the ID.
	asked, answered time.Time
	// due is the earliest time at which that word counts.
	due time.Time
	// doubtful counts each kind of failure from before the registry was trusted.
	doubtful [failureKinds]int
}

// NewFinder returns a finder that keeps schemas up to a total weight of limit.
func NewFinder[S any](c *Client, limit int, weigh func(S) int, parse func(context.Context, wire.ID, sr.Schema) (S, error)) *Finder[S] {
	return &Finder[S]{
		client: c, parse: parse, schemas: cache.Cache[wire.ID, S]{Limit: limit, Weigh: weigh},
		lookups: make(chan struct{}, maxLookups), failures: rate.NewLimiter(failuresPerSecond, failuresPerSecond),
		waits:  rate.NewLimiter(rate.Every(waitInterval), maxWaits),
		misses: map[wire.ID]miss{}, subjectsOf: cache.Cache[wire.ID, []string]{Limit: maxMisses},
	}
}

// Cached returns the schema with the given ID if that takes no request.
func (f *Finder[S]) Cached(id wire.ID) (S, bool) { return f.schemas.Get(id) }

// Find returns the schema with the given ID, for a record that was written at the given time.
func (f *Finder[S]) Find(ctx context.Context, id wire.ID, written time.Time) (S, error) {
	began := time.Now()
	var due time.Time // The registry must be asked at this time or later.
	if written.Before(began.Add(maxClockSkew)) {
		due = began.Add(replicaLag + min(written.Sub(began), 0))
	}
	for {
		if m := f.missOf(id); m.answered.After(began.Add(-missLifetime)) {
			if m.due.After(due) {
				due = m.due
			}
			if !m.asked.Before(due) {
				break
			}
			if !broker.Sleep(ctx.Done(), time.Until(due)) {
				return *new(S), f.client.unavailable(ctx.Err())
			}
		}
		s, err := f.schemas.Load(ctx, id, func() (S, error) { return f.lookUp(ctx, id) })
		if !errors.Is(err, ErrNotFound) {
			return s, f.client.Interrupted(ctx, err)
		}
	}
	return *new(S), f.unknown(ctx, id)
}

func (f *Finder[S]) lookUp(ctx context.Context, id wire.ID) (s S, err error) {
	select {
	case f.lookups <- struct{}{}:
		defer func() { <-f.lookups }()
	case <-ctx.Done():
		return s, ctx.Err()
	}
	asked := time.Now()
	found, err := f.client.ByID(ctx, id)
	if err == nil {
		s, err = f.parse(ctx, id, found)
	}
	if errors.Is(err, ErrNotFound) {
		f.update(id, func(m *miss) {
			if m.answered.IsZero() && f.waits.Allow() {
				m.due = time.Now().Add(replicaLag)
			}
			m.asked, m.answered = asked, time.Now()
		})
	}
	if err != nil {
		broker.Sleep(ctx.Done(), f.failures.Reserve().Delay())
	}
	return s, err
}

func (f *Finder[S]) missOf(id wire.ID) miss {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.misses[id]
}

func (f *Finder[S]) update(id wire.ID, change func(*miss)) miss {
	f.mu.Lock()
	defer f.mu.Unlock()
	m, known := f.misses[id]
	if !known && len(f.misses) >= maxMisses {
		for other := range f.misses {
			delete(f.misses, other)
			break
		}
	}
	change(&m)
	f.misses[id] = m
	return m
}
