package stream

import (
	"maps"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

const (
	maxQueued    = 1 << 16 // elements of one lane that are waiting in one ConcurrentByKey
	maxSpareKeys = 1 << 10
	// While all workers are busy, the intake stops at highMark times this many queued elements
	// for each worker, and goes on below lowMark times as many.
	queuedPerWorker   = 32
	lowMark, highMark = 1, 2
)

// ConcurrentByKey runs the steps after it on a pool of workers, and keeps order by key in place
// of by lane. There may be any number of keys, and an idle one costs nothing. The key function is
// a step. No more than workers calls run at once, also in the steps after a [Batch] or a send.
//
// A slow key holds back only itself, until 65,536 elements of its lane are queued or the source's
// own limit is reached. Then it holds back that lane. A key that waits in a backoff or a hold
// lends its worker to the others.
//
// At a shutdown the queues are worked off for up to half of the grace period. If only [Pure]
// steps came before, that covers just the elements that are older than one that has started.
func ConcurrentByKey[T any, K comparable](s Stream[T], workers int, key func(T) K, opts ...StepOption) Stream[T] {
	s, config := newPlainStep(s, "ConcurrentByKey", key, pure(opts))
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		keyOf := newKeyCall(config, e, key)
		k := &keyedWorkers[T, K]{
			next: next, size: workers, inline: e.Inline(), before: s.facts,
			keys: map[K]*keyQueue[T, K]{}, lanes: map[*engine.Lane]*int{},
		}
		k.buffer, e = engine.NewBuffer(e, nil)
		k.bin = k.buffer.NewBin(k)
		k.pool = engine.NewPool(k.bin, workers, k.work, k.makeRoom)
		defer k.pool.Close()
		return s.subscribe(e, func(seq *engine.Sequence, v T, el *engine.Element) {
			if key, ok := keyOf.Run(seq, v, el); ok {
				k.enqueue(seq, key, v, el)
			}
		})
	}).with(engine.Facts{Worked: true, Mixed: true}).require(workers > 0, "ConcurrentByKey: the number of workers, %d, is not positive", workers)
}

// keyedWorkers is the ConcurrentByKey operator of one subscription.
type keyedWorkers[T any, K comparable] struct {
	next   engine.Sink[T]
	size   int
	inline bool
	before engine.Facts
	buffer *engine.Buffer
	layers syncx.Slab[keyLayer[T, K]]

	bin       *engine.Bin // its lock guards the rest
	pool      *engine.Pool
	keys      map[K]*keyQueue[T, K]
	lanes     map[*engine.Lane]*int        // how many jobs of each are queued
	ready     syncx.Queue[*keyQueue[T, K]] // keys that have work and no worker
	queued    int
	saturated bool   // a lane is waiting for the workers to catch up
	arrived   uint64 // the number of the last job to arrive
	started   uint64 // the highest number of a job that has started
	spareKeys []*keyQueue[T, K]
}

type job[T any] struct {
	value  T
	el     *engine.Element
	number uint64
	ofLane *int
}

// keyQueue exists while its key has an element that is not settled.
type keyQueue[T any, K comparable] struct {
	seq     engine.Sequence
	op      *keyedWorkers[T, K]
	key     K
	jobs    syncx.Queue[job[T]]
	active  bool // ready or running
	pending int  // elements that have left its worker and are still held by a later operator
}

// keyLayer keeps a key's sequence alive while a later operator holds its element.
type keyLayer[T any, K comparable] struct {
	engine.Link
	element engine.Element
	key     *keyQueue[T, K]
}

func (l *keyLayer[T, K]) Settled(o alo.Outcome, err error) {
	l.Link.Settled(o, err)
	// This comes before the key can be retired, and its next element get a new sequence.
	l.key.seq.HaltIfUnfinished(l.Parent())
	k := l.key.op
	k.bin.Lock()
	defer k.bin.Unlock()
	l.key.pending--
	k.retire(l.key)
}

// enough reports whether the workers have enough to do, at the given mark.
// The queues grow long only in search of work for an idle worker.
func (k *keyedWorkers[T, K]) enough(mark int) bool {
	return k.ready.Len()/mark >= k.size || k.pool.Busy() && k.queued/(mark*queuedPerWorker) >= k.size
}

func (k *keyedWorkers[T, K]) makeRoom() {
	if k.saturated && !k.enough(lowMark) {
		k.saturated = false
		k.bin.MakeRoom()
	}
}

func (k *keyedWorkers[T, K]) enqueue(seq *engine.Sequence, key K, v T, el *engine.Element) {
	var ofLane *int
	if !k.bin.Admit(seq, el, func() (full bool) {
		if k.enough(highMark) {
			k.saturated = true
			return true
		}
		ofLane = k.lanes[el.Lane()]
		return ofLane != nil && *ofLane >= maxQueued
	}) {
		return
	}
	defer k.bin.Unlock()
	if ofLane == nil {
		ofLane = new(int)
		k.lanes[el.Lane()] = ofLane
	}
	q := k.keys[key]
	if q == nil {
		q = k.newKey(key)
	}
	k.arrived++
	k.queued++
	*ofLane++
	q.jobs.Push(job[T]{value: v, el: el, number: k.arrived, ofLane: ofLane})
	if !q.active {
		q.active = true
		k.ready.Push(q)
		k.pool.Add()
	}
}

// dequeued accounts for a job that has left its queue.
func (k *keyedWorkers[T, K]) dequeued(j job[T]) {
	k.queued--
	if *j.ofLane--; *j.ofLane == maxQueued-1 {
		k.bin.MakeRoom()
	}
	k.makeRoom()
}

func (k *keyedWorkers[T, K]) newKey(key K) (q *keyQueue[T, K]) {
	if last := len(k.spareKeys) - 1; last >= 0 {
		q, k.spareKeys = k.spareKeys[last], k.spareKeys[:last]
	} else {
		q = &keyQueue[T, K]{op: k}
		k.pool.Adopt(&q.seq)
	}
	q.key, k.keys[key] = key, q
	return q
}

func (k *keyedWorkers[T, K]) retire(q *keyQueue[T, K]) {
	if q.active || q.pending > 0 || q.seq.Halted() {
		return
	}
	delete(k.keys, q.key)
	// Later operators that hold elements keep state in the sequence, which another key must not inherit.
	if k.inline && len(k.spareKeys) < maxSpareKeys {
		q.key = *new(K)
		q.jobs.Shrink()
		k.spareKeys = append(k.spareKeys, q)
	}
}

// work runs the jobs of the next ready key.
func (k *keyedWorkers[T, K]) work() {
	q := k.ready.Pop()
	// Stay with a key while its next job is the oldest, so that a busy key keeps up.
	for q.jobs.Len() > 0 {
		k.runJob(q)
		if q.jobs.Len() > 0 && (k.pool.ShouldYield() || k.readyBefore(q.jobs.Peek().number)) {
			break
		}
	}
	if q.active = q.jobs.Len() > 0; q.active {
		k.ready.Push(q)
		k.pool.PutBack()
	} else {
		k.retire(q)
	}
	k.makeRoom()
}

func (k *keyedWorkers[T, K]) readyBefore(number uint64) bool {
	if k.ready.Len() == 0 {
		return false
	}
	jobs := &k.ready.Peek().jobs
	return jobs.Len() == 0 || jobs.Peek().number < number
}

// runJob runs the key's next job. It is called with the lock held, and releases it meanwhile.
func (k *keyedWorkers[T, K]) runJob(q *keyQueue[T, K]) {
	j := q.jobs.Pop()
	k.dequeued(j)
	start := k.buffer.MayStart(j.el, k.before, j.number <= k.started)
	if start {
		k.started = max(k.started, j.number)
		if !k.inline {
			q.pending++
		}
	}
	k.bin.Unlock()
	switch {
	case !start:
		q.seq.Abandon(j.el)
	case k.inline:
		engine.Forward(&q.seq, k.next, j.value, j.el)
	default:
		layer := k.layers.Next()
		layer.key = q
		engine.Forward(&q.seq, k.next, j.value, layer.Cover(j.el, &layer.element, layer))
	}
	k.bin.Lock()
	k.bin.Release(1)
}

// Flush has nothing to do, since the jobs wait only for workers.
func (k *keyedWorkers[T, K]) Flush() {}

func (k *keyedWorkers[T, K]) Evict(lost func(*engine.Element) bool) (evicted []*engine.Element) {
	for _, q := range k.keys {
		q.jobs.Retain(func(j job[T]) bool {
			if !lost(j.el) {
				return true
			}
			evicted = append(evicted, j.el)
			k.dequeued(j)
			return false
		})
		k.retire(q)
	}
	maps.DeleteFunc(k.lanes, func(_ *engine.Lane, queued *int) bool { return *queued == 0 })
	return evicted
}
