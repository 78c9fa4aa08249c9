package client

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/time/rate"

	"github.com/aloestream/aloe/delegate"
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

	// floodMisses is how many unknown IDs make a flood. From then on the registry is asked for its
	// highest ID, once a second at most, and an ID far above that needs no lookup of its own.
	// floodMargin is more schemas than a registry takes in within that second.
	floodMisses = 10
	floodMargin = 250

	// maxDoubtful is how often one ID is blamed on its records while nothing shows that this is
	// the registry that their producers use.
	maxDoubtful = 100
	// subjectsLifetime is how long the list of subjects is remembered, in seconds.
	subjectsLifetime = 5
)

// ErrUnknownID is schema.ErrUnknownID.
var ErrUnknownID = delegate.BadData(errors.New("the registry has no schema with the payload's ID"))

// Finder finds and caches the schemas that records name, parsed into an S. It keeps the IDs of
// junk from flooding the registry, and decides whether an unknown ID is the record's fault.
type Finder[S any] struct {
	client  *Client
	parse   func(context.Context, wire.ID, sr.Schema) (S, error)
	schemas cache.Cache[wire.ID, S]

	lookups  chan struct{}
	failures *rate.Limiter
	trusted  atomic.Bool
	// These hold one answer each, under the period of time that it is good for.
	highest  cache.Cache[int64, int]
	subjects cache.Cache[int64, []string]

	mu     sync.Mutex
	misses map[wire.ID]miss
}

// miss is the registry's word that it does not know an ID.
type miss struct {
	asked, answered time.Time
	doubtful        int
}

// NewFinder returns a finder that keeps schemas up to a total weight of limit.
func NewFinder[S any](c *Client, limit int, weigh func(S) int, parse func(context.Context, wire.ID, sr.Schema) (S, error)) *Finder[S] {
	return &Finder[S]{
		client: c, parse: parse, schemas: cache.Cache[wire.ID, S]{Limit: limit, Weigh: weigh},
		lookups: make(chan struct{}, maxLookups), failures: rate.NewLimiter(failuresPerSecond, failuresPerSecond),
		misses: map[wire.ID]miss{},
	}
}

// Trust says that a record has been decoded with a schema of this registry, so that it is the right one.
func (f *Finder[S]) Trust() { f.trusted.Store(true) }

// Cached returns the schema with the given ID if that takes no request.
func (f *Finder[S]) Cached(id wire.ID) (S, bool) { return f.schemas.Get(id) }

// Find returns the schema with the given ID, for a record that was written to a topic at the given time.
func (f *Finder[S]) Find(ctx context.Context, id wire.ID, topic string, written time.Time) (S, error) {
	began := time.Now()
	var due time.Time // The registry must be asked at this time or later.
	if written.Before(began.Add(maxClockSkew)) {
		due = began.Add(replicaLag + min(written.Sub(began), 0))
	}
	for {
		m, flood := f.missOf(id)
		if m.answered.After(began.Add(-missLifetime)) {
			if !m.asked.Before(due) {
				break
			}
			if !broker.Sleep(ctx.Done(), time.Until(due)) {
				return *new(S), f.client.unavailable(ctx.Err())
			}
		}
		if flood && f.farTooHigh(ctx, id) {
			break
		}
		s, err := f.schemas.Load(ctx, id, func() (S, error) { return f.lookUp(ctx, id) })
		if !errors.Is(err, ErrNotFound) {
			return s, f.client.Interrupted(ctx, err)
		}
	}
	return *new(S), f.blame(ctx, id, topic)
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
		f.update(id, func(m *miss) { m.asked, m.answered = asked, time.Now() })
	}
	if err != nil {
		broker.Sleep(ctx.Done(), f.failures.Reserve().Delay())
	}
	return s, err
}

func (f *Finder[S]) missOf(id wire.ID) (m miss, flood bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.misses[id], len(f.misses) >= floodMisses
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

func (f *Finder[S]) farTooHigh(ctx context.Context, id wire.ID) bool {
	if id.Number <= floodMargin {
		return false
	}
	highest, err := f.highest.Load(ctx, time.Now().Unix(), func() (int, error) { return f.client.HighestID(ctx), ctx.Err() })
	return err == nil && highest > 0 && int(id.Number)-floodMargin > highest
}

// blame returns the error for an ID that the registry does not know. That is the record's fault,
// unless Config.URL leads to another registry than the one that the topic's producers use.
func (f *Finder[S]) blame(ctx context.Context, id wire.ID, topic string) error {
	if f.trusted.Load() {
		return ErrUnknownID
	}
	subjects, err := f.subjects.Load(ctx, time.Now().Unix()/subjectsLifetime, func() ([]string, error) {
		subjects, err := f.client.Subjects(ctx)
		if errors.Is(err, delegate.ErrConfig) {
			return []string{""}, nil // The list is not for us to see, so it shows nothing either way.
		}
		return subjects, err
	})
	switch {
	case err != nil:
		return f.client.Interrupted(ctx, err)
	case len(subjects) == 0:
		return ConfigError("%v has no schemas at all, and so not schema %v; check Config.URL", f.client, id)
	case slices.ContainsFunc(subjects, func(subject string) bool { return strings.HasPrefix(subject, topic+"-") }):
	case f.update(id, func(m *miss) { m.doubtful++ }).doubtful > maxDoubtful:
		return ConfigError("%v has no subject for the topic %q, nor schema %v, which more than %d records name; check Config.URL",
			f.client, topic, id, maxDoubtful)
	}
	return ErrUnknownID
}
