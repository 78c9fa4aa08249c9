// Package cache has a bounded cache that is read without a lock, and filled by one caller at a time.
package cache

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
)

// Cache is meant for values that are read very often and loaded rarely: each load copies its table.
type Cache[K comparable, V any] struct {
	// Limit bounds the total weight of the values. The newest is kept even if it weighs more.
	Limit int
	// Weigh gives a value's weight. Without it, each weighs 1.
	Weigh func(V) int

	table  atomic.Pointer[map[K]*entry[K, V]]
	newest atomic.Pointer[entry[K, V]] // is in the table, and spares most reads the hash of their key

	mu     sync.Mutex
	loads  map[K]*load[V]
	queue  []K // oldest first
	weight int
}

type entry[K comparable, V any] struct {
	key    K
	value  V
	weight int
	used   atomic.Bool // since the entry was last up for eviction
}

type load[V any] struct {
	done  chan struct{}
	value V
	err   error
	// finished is false if the loader's caller gave up or panicked, which is no answer for the others.
	finished bool
}

// Get returns the value of a key, if it is there.
func (c *Cache[K, V]) Get(key K) (value V, ok bool) {
	e := c.newest.Load()
	if e != nil && e.key != key {
		e = (*c.table.Load())[key]
	}
	if e == nil {
		return value, false
	}
	if !e.used.Load() {
		e.used.Store(true)
	}
	return e.value, true
}

// Load returns the value of a key, and calls fetch if it is not there. Callers who want the same
// key meanwhile wait for that call and share its result. An error is not kept.
func (c *Cache[K, V]) Load(ctx context.Context, key K, fetch func() (V, error)) (V, error) {
	for {
		c.mu.Lock()
		if value, ok := c.Get(key); ok {
			c.mu.Unlock()
			return value, nil
		}
		l, running := c.loads[key]
		if !running {
			if l = (&load[V]{done: make(chan struct{})}); c.loads == nil {
				c.loads = map[K]*load[V]{}
			}
			c.loads[key] = l
		}
		c.mu.Unlock()

		if !running {
			defer c.finish(key, l)
			l.value, l.err = fetch()
			l.finished = l.err == nil || ctx.Err() == nil
			return l.value, l.err
		}
		select {
		case <-l.done:
			if l.finished {
				return l.value, l.err
			}
		case <-ctx.Done():
			return *new(V), ctx.Err()
		}
	}
}

func (c *Cache[K, V]) finish(key K, l *load[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(l.done)
	delete(c.loads, key)
	if l.finished && l.err == nil {
		c.add(key, l.value)
	}
}

// add makes room by evicting the oldest entries, but gives each that is in use a second chance.
func (c *Cache[K, V]) add(key K, value V) {
	added := &entry[K, V]{key: key, value: value, weight: 1}
	if c.Weigh != nil {
		added.weight = c.Weigh(value)
	}
	table := map[K]*entry[K, V]{}
	if old := c.table.Load(); old != nil {
		table = maps.Clone(*old)
	}
	c.weight += added.weight
	for chances := len(c.queue); c.weight > c.Limit && len(c.queue) > 0; chances-- {
		oldest := c.queue[0]
		if c.queue = c.queue[1:]; table[oldest].used.Swap(false) && chances > 0 {
			c.queue = append(c.queue, oldest)
			continue
		}
		c.weight -= table[oldest].weight
		delete(table, oldest)
	}
	table[key], c.queue = added, append(c.queue, key)
	c.table.Store(&table)
	c.newest.Store(added)
}
