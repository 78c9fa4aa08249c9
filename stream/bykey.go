package stream

import (
	"sync"

	"github.com/aloestream/aloe/alo"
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
	return derive(s, func(e env, next sink[T]) error {
		k := &keyedWorkers[T, K]{next: next, inline: e.inline, before: s.facts, keys: map[K]*keyQueue[T, K]{}}
		k.pool.init(&k.mu, workers, func() { e.sub.spawn(k.work) }, k.makeRoom)
		k.room.L, k.backlog.next = &k.mu, e.flush
		defer k.pool.close()
		keyOf := newKeyCall(config, e, key)
		return s.subscribe(e.holding(k.backlog.flush, k.sweep), func(seq *sequence, v T, el *element) {
			if key, ok := keyOf.run(seq, v, el); ok && !k.enqueue(key, v, el) {
				seq.abandon(el)
			}
		})
	}).with(facts{worked: true}).require(workers > 0, "ConcurrentByKey: the number of workers, %d, is not positive", workers)
}

// keyedWorkers is the ConcurrentByKey operator of one subscription.
type keyedWorkers[T any, K comparable] struct {
	next    sink[T]
	inline  bool
	before  facts
	backlog backlog // counts the jobs that are queued or running
	layers  slab[keyLayer[T, K]]

	mu        sync.Mutex
	pool      workerPool
	room      sync.Cond
	blocked   int // pushers waiting for room
	keys      map[K]*keyQueue[T, K]
	ready     queue[*keyQueue[T, K]] // keys that have work and no worker
	queued    int
	arrived   uint64 // the number of the last job to arrive
	started   uint64 // the highest number of a job that has started
	spareKeys []*keyQueue[T, K]
}

type job[T any] struct {
	value  T
	el     *element
	number uint64
}

// keyQueue exists while its key has an element that is not settled.
type keyQueue[T any, K comparable] struct {
	seq     sequence
	worker  worker
	op      *keyedWorkers[T, K]
	key     K
	jobs    queue[job[T]]
	active  bool // ready or running
	pending int  // elements that have left its worker and are still held by a later operator
}

// keyLayer keeps a key's lane alive while a later operator holds its element.
type keyLayer[T any, K comparable] struct {
	element element
	link
	key *keyQueue[T, K]
}

func (l *keyLayer[T, K]) Settled(o alo.Outcome, err error) {
	l.link.Settled(o, err)
	if parent := l.parent[0]; parent.unfinished() {
		l.key.seq.halt(parent) // before the lane can be retired, and its next element get a new one
	}
	k := l.key.op
	k.mu.Lock()
	defer k.mu.Unlock()
	l.key.pending--
	k.retire(l.key)
}

// unwanted reports whether a job that has not started should be left for redelivery.
func (k *keyedWorkers[T, K]) unwanted(el *element, number uint64) bool {
	l := el.lane
	if l.gone() {
		return true
	}
	// One that a newer job has passed would leave a gap, and a source that acks in order
	// would deliver the newer one again.
	return l.interrupted() && !l.mustFinish(k.before) && (number > k.started || l.queueing.Err() != nil)
}

// full reports whether to hold the source back, at the high mark (2) or the low one (1).
// The queue grows long only in search of work for an idle worker.
func (k *keyedWorkers[T, K]) full(mark int) bool {
	size := k.pool.size
	return k.queued >= maxQueued || k.ready.len()/mark >= size ||
		k.pool.permits >= size && k.queued/(mark*queuedPerWorker) >= size
}

func (k *keyedWorkers[T, K]) enqueue(key K, v T, el *element) bool {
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
	k.backlog.add()
	kl.jobs.push(job[T]{value: v, el: el, number: k.arrived})
	if !kl.active {
		kl.active = true
		k.ready.push(kl)
		k.pool.demand(1)
	}
	return true
}

func (k *keyedWorkers[T, K]) newKey(key K) (kl *keyQueue[T, K]) {
	if last := len(k.spareKeys) - 1; last >= 0 {
		kl, k.spareKeys = k.spareKeys[last], k.spareKeys[:last]
	} else {
		kl = &keyQueue[T, K]{op: k}
		kl.worker.pool, kl.seq.worker = &k.pool, &kl.worker
	}
	kl.key, k.keys[key] = key, kl
	return kl
}

func (k *keyedWorkers[T, K]) retire(kl *keyQueue[T, K]) {
	if kl.active || kl.pending > 0 || kl.seq.stopped() {
		return
	}
	delete(k.keys, kl.key)
	// Later operators keep state in the lane, such as halted lanes of their own.
	if k.inline && kl.seq.halted.Load() == nil && len(k.spareKeys) < maxSpareKeys {
		kl.key = *new(K)
		kl.jobs.shrink()
		k.spareKeys = append(k.spareKeys, kl)
	}
}

func (k *keyedWorkers[T, K]) work() {
	k.mu.Lock()
	k.pool.arrive()
	for k.pool.await() {
		kl := k.ready.pop()
		// Stay with a key while its next job is the oldest, so that a busy key keeps up.
		for kl.jobs.len() > 0 {
			k.runJob(kl)
			if kl.jobs.len() > 0 && (k.pool.wanted() || k.readyBefore(kl.jobs.peek().number)) {
				break
			}
		}
		if kl.active = kl.jobs.len() > 0; kl.active {
			k.ready.push(kl)
			k.pool.pending++
		} else {
			k.retire(kl)
		}
		k.makeRoom()
	}
	k.mu.Unlock()
}

func (k *keyedWorkers[T, K]) readyBefore(number uint64) bool {
	if k.ready.len() == 0 {
		return false
	}
	jobs := &k.ready.peek().jobs
	return jobs.len() == 0 || jobs.peek().number < number
}

func (k *keyedWorkers[T, K]) makeRoom() {
	if k.blocked > 0 && !k.full(1) {
		k.room.Broadcast()
	}
}

// runJob runs the key's next job. It is called with the mutex held, and releases it meanwhile.
func (k *keyedWorkers[T, K]) runJob(kl *keyQueue[T, K]) {
	j := kl.jobs.pop()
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
		kl.seq.abandon(j.el)
	case k.inline:
		forward(&kl.seq, k.next, j.value, j.el)
	default:
		layer := k.layers.next()
		layer.parent[0], layer.key = j.el, kl
		forward(&kl.seq, k.next, j.value, layer.element.over(j.el, layer))
	}
	k.backlog.done()
	k.mu.Lock()
}

func (k *keyedWorkers[T, K]) sweep() {
	var removed []*element
	k.mu.Lock()
	for _, kl := range k.keys {
		for range kl.jobs.len() {
			if j := kl.jobs.pop(); j.el.lane.gone() {
				removed = append(removed, j.el)
			} else {
				kl.jobs.push(j)
			}
		}
		k.retire(kl)
	}
	k.queued -= len(removed)
	k.room.Broadcast()
	k.mu.Unlock()
	abandonAll(removed)
	for range removed {
		k.backlog.done()
	}
}
