package stream

import (
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

const (
	maxQueued    = 1 << 16 // elements waiting in one ConcurrentByKey
	maxSpareKeys = 1 << 10
	// queuedPerWorker is enough elements, twice over, while every worker is busy.
	queuedPerWorker = 32
)

// ConcurrentByKey makes each key a lane, and runs the steps after it on a pool of workers.
// Elements with one key keep their order. There may be any number of keys, and an idle one
// costs nothing. The key function is a step.
//
// A slow key holds back only itself, until 65,536 elements are queued or the source's own
// limit is reached. A key that waits in a backoff lends its worker to the others.
//
// At a shutdown the queues are worked off for up to half of the grace period. If only [Pure]
// steps came before, that covers just the elements that are older than one that has started.
func ConcurrentByKey[T any, K comparable](s Stream[T], workers int, key func(T) K, opts ...StepOption) Stream[T] {
	s, config := newPlainStep(s, "ConcurrentByKey", key, pure(opts))
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		k := &keyedWorkers[T, K]{next: next, inline: e.Inline, before: s.facts, keys: map[K]*keyQueue[T, K]{}}
		k.pool.Init(&k.mu, workers, func() { e.Sub.Spawn(k.work) }, k.makeRoom)
		k.room.L, k.backlog.Next = &k.mu, e.Flush
		defer k.pool.Close()
		keyOf := newKeyCall(config, e, key)
		return s.subscribe(e.Holding(k.backlog.Flush, k.sweep), func(seq *engine.Sequence, v T, el *engine.Element) {
			if key, ok := keyOf.Run(seq, v, el); ok && !k.enqueue(key, v, el) {
				seq.Abandon(el)
			}
		})
	}).with(engine.Facts{Worked: true}).require(workers > 0, "ConcurrentByKey: the number of workers, %d, is not positive", workers)
}

// keyedWorkers is the ConcurrentByKey operator of one subscription.
type keyedWorkers[T any, K comparable] struct {
	next    engine.Sink[T]
	inline  bool
	before  engine.Facts
	backlog engine.Backlog // counts the jobs that are queued or running
	layers  syncx.Slab[keyLayer[T, K]]

	mu        sync.Mutex
	pool      engine.WorkerPool
	room      sync.Cond
	blocked   int // pushers waiting for room
	keys      map[K]*keyQueue[T, K]
	ready     syncx.Queue[*keyQueue[T, K]] // keys that have work and no worker
	queued    int
	arrived   uint64 // the number of the last job to arrive
	started   uint64 // the highest number of a job that has started
	spareKeys []*keyQueue[T, K]
}

type job[T any] struct {
	value  T
	el     *engine.Element
	number uint64
}

// keyQueue exists while its key has an element that is not settled.
type keyQueue[T any, K comparable] struct {
	seq     engine.Sequence
	worker  engine.Worker
	op      *keyedWorkers[T, K]
	key     K
	jobs    syncx.Queue[job[T]]
	active  bool // ready or running
	pending int  // elements that have left its worker and are still held by a later operator
}

// keyLayer keeps a key's lane alive while a later operator holds its element.
type keyLayer[T any, K comparable] struct {
	element engine.Element
	engine.Link
	key *keyQueue[T, K]
}

func (l *keyLayer[T, K]) Settled(o alo.Outcome, err error) {
	l.Link.Settled(o, err)
	if parent := l.Parent[0]; parent.Unfinished() {
		l.key.seq.Halt(parent) // before the lane can be retired, and its next element get a new one
	}
	k := l.key.op
	k.mu.Lock()
	defer k.mu.Unlock()
	l.key.pending--
	k.retire(l.key)
}

// unwanted reports whether a job that has not started should be left for redelivery.
func (k *keyedWorkers[T, K]) unwanted(el *engine.Element, number uint64) bool {
	l := el.Lane
	if l.Gone() {
		return true
	}
	// One that a newer job has passed would leave a gap, and a source that acks in order
	// would deliver the newer one again.
	return l.Interrupted() && !l.MustFinish(k.before) && (number > k.started || l.Queueing.Err() != nil)
}

// full reports whether to hold the source back, at the high mark (2) or the low one (1).
// The queue grows long only in search of work for an idle worker.
func (k *keyedWorkers[T, K]) full(mark int) bool {
	size := k.pool.Size
	return k.queued >= maxQueued || k.ready.Len()/mark >= size ||
		k.pool.Permits >= size && k.queued/(mark*queuedPerWorker) >= size
}

func (k *keyedWorkers[T, K]) enqueue(key K, v T, el *engine.Element) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	for {
		if k.unwanted(el, k.arrived+1) {
			return false
		}
		if !k.full(2) {
			break
		}
		k.blocked++
		k.room.Wait()
		k.blocked--
	}
	kl := k.keys[key]
	if kl == nil {
		kl = k.newKey(key)
	}
	k.arrived++
	k.queued++
	k.backlog.Add()
	kl.jobs.Push(job[T]{value: v, el: el, number: k.arrived})
	if !kl.active {
		kl.active = true
		k.ready.Push(kl)
		k.pool.Demand(1)
	}
	return true
}

func (k *keyedWorkers[T, K]) newKey(key K) (kl *keyQueue[T, K]) {
	if last := len(k.spareKeys) - 1; last >= 0 {
		kl, k.spareKeys = k.spareKeys[last], k.spareKeys[:last]
	} else {
		kl = &keyQueue[T, K]{op: k}
		kl.worker.Pool, kl.seq.Worker = &k.pool, &kl.worker
	}
	kl.key, k.keys[key] = key, kl
	return kl
}

func (k *keyedWorkers[T, K]) retire(kl *keyQueue[T, K]) {
	if kl.active || kl.pending > 0 || kl.seq.Stopped() {
		return
	}
	delete(k.keys, kl.key)
	// Later operators keep state in the lane, such as halted lanes of their own.
	if k.inline && kl.seq.Halted.Load() == nil && len(k.spareKeys) < maxSpareKeys {
		kl.key = *new(K)
		kl.jobs.Shrink()
		k.spareKeys = append(k.spareKeys, kl)
	}
}

func (k *keyedWorkers[T, K]) work() {
	k.mu.Lock()
	k.pool.Arrive()
	for k.pool.Await() {
		kl := k.ready.Pop()
		// Stay with a key while its next job is the oldest, so that a busy key keeps up.
		for kl.jobs.Len() > 0 {
			k.runJob(kl)
			if kl.jobs.Len() > 0 && (k.pool.Wanted() || k.readyBefore(kl.jobs.Peek().number)) {
				break
			}
		}
		if kl.active = kl.jobs.Len() > 0; kl.active {
			k.ready.Push(kl)
			k.pool.Pending++
		} else {
			k.retire(kl)
		}
		k.makeRoom()
	}
	k.mu.Unlock()
}

func (k *keyedWorkers[T, K]) readyBefore(number uint64) bool {
	if k.ready.Len() == 0 {
		return false
	}
	jobs := &k.ready.Peek().jobs
	return jobs.Len() == 0 || jobs.Peek().number < number
}

func (k *keyedWorkers[T, K]) makeRoom() {
	if k.blocked > 0 && !k.full(1) {
		k.room.Broadcast()
	}
}

// runJob runs the key's next job. It is called with the mutex held, and releases it meanwhile.
func (k *keyedWorkers[T, K]) runJob(kl *keyQueue[T, K]) {
	j := kl.jobs.Pop()
	k.queued--
	k.makeRoom()
	unwanted := k.unwanted(j.el, j.number)
	if !unwanted {
		k.started = max(k.started, j.number)
		if !k.inline {
			kl.pending++
		}
	}
	k.mu.Unlock()
	switch {
	case unwanted:
		kl.seq.Abandon(j.el)
	case k.inline:
		engine.Forward(&kl.seq, k.next, j.value, j.el)
	default:
		layer := k.layers.Next()
		layer.Parent[0], layer.key = j.el, kl
		engine.Forward(&kl.seq, k.next, j.value, layer.element.Over(j.el, layer))
	}
	k.backlog.Done()
	k.mu.Lock()
}

func (k *keyedWorkers[T, K]) sweep() {
	var removed []*engine.Element
	k.mu.Lock()
	for _, kl := range k.keys {
		for range kl.jobs.Len() {
			if j := kl.jobs.Pop(); j.el.Lane.Gone() {
				removed = append(removed, j.el)
			} else {
				kl.jobs.Push(j)
			}
		}
		k.retire(kl)
	}
	k.queued -= len(removed)
	k.room.Broadcast()
	k.mu.Unlock()
	engine.AbandonAll(removed)
	for range removed {
		k.backlog.Done()
	}
}
