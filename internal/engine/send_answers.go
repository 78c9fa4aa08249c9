package engine

import (
	"slices"
	"sync"
	"unsafe"

	"github.com/aloestream/aloe/internal/fault"
)

// answer is what a sender has said of one send. In a pending send it is the slot, which only the drainer touches.
type answer[R any] struct {
	result   R
	err      error
	answered bool
	queued   bool // it began to wait for a worker while there was still time to start
}

// postedAnswer is an answer on its way to its slot.
type postedAnswer[R any] struct {
	to     *answer[R]
	serial uint64
	answer[R]
}

// answerInbox takes the answers for one window from the sender to the drainer.
//
// A broker answers partition by partition, which is not the order of the window. Writing each answer
// to its slot at once would cost the sender a cache miss for each. The drainer writes many in one
// loop, in which those misses overlap.
type answerInbox[R any] struct {
	mu       sync.Mutex // no other lock is taken under it
	posted   *[]postedAnswer[R]
	awaited  *answer[R] // the window's first, when the drainer last collected
	due      bool       // since then, its answer or a failure has been posted
	draining bool
}

// extend returns the place for one more answer.
func (in *answerInbox[R]) extend(lists *sync.Pool) *postedAnswer[R] {
	if in.posted == nil {
		in.posted = lists.Get().(*[]postedAnswer[R])
	}
	n := len(*in.posted)
	if n == cap(*in.posted) {
		*in.posted = slices.Grow(*in.posted, n+1)
	}
	*in.posted = (*in.posted)[:n+1]
	return &(*in.posted)[n]
}

// resolve posts an answer, and starts the drainer if that has work now.
func (w *sendWindow[T, M, R]) resolve(to *answer[R], serial uint64, result R, err error) {
	if err != nil {
		err = fault.FromAdapter(err)
	}
	queued := w.out.pool != nil && w.op.step.sub.all.queueing.Err() == nil
	in := &w.inbox
	in.mu.Lock()
	a := in.extend(&w.op.answerLists) // filled in place, since a copy of what has just been written stalls the processor
	a.to, a.serial, a.result, a.err, a.answered, a.queued = to, serial, result, err, true, queued
	if err != nil {
		w.failed.Store(true)
	}
	in.due = in.due || to == in.awaited || err != nil
	start := in.due && !in.draining
	in.draining = in.draining || start
	in.mu.Unlock()
	if start {
		w.out.start(w.op.step.sub, w.start)
	}
}

// reportAndResolve is for a send whose answer must be reported at once, and not when its turn has come.
func (w *sendWindow[T, M, R]) reportAndResolve(to *answer[R], reports uint64, result R, err error) {
	p := (*pendingSend[T, M, R])(unsafe.Pointer(to))
	if !p.reports.CompareAndSwap(reports, reports+1) {
		return
	}
	reported := err // the window marks err itself, and a second mark would make a user's error an outage
	if err != nil {
		reported = fault.FromAdapter(err)
	}
	w.op.reportAnswer(p.report, p.message, result, reported)
	w.resolve(to, p.serial, result, err)
}

// collect moves the posted answers to their slots. It ignores a second answer to a send, whose slot
// may be in other use by now.
func (w *sendWindow[T, M, R]) collect() {
	in := &w.inbox
	in.mu.Lock()
	posted := in.posted
	in.posted, in.awaited, in.due = nil, &w.head.answer, false
	in.mu.Unlock()
	if posted == nil {
		return
	}
	for i := range *posted {
		if a := &(*posted)[i]; a.serial >= w.delivered && !a.to.answered {
			*a.to = a.answer
		}
	}
	clear(*posted)
	*posted = (*posted)[:0]
	w.op.answerLists.Put(posted)
}

// rest reports whether the drainer may end, since nothing is due. An empty window then takes sends again.
func (w *sendWindow[T, M, R]) rest() bool {
	in := &w.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if w.failed.Load() && w.size.Load() == 0 {
		w.failed.Store(false)
		w.room.Raise()
	}
	in.draining = in.due
	return !in.draining
}
