package engine

import (
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/internal/fault"
)

// answer is what a sender has said of one send.
type answer[R any] struct {
	result   R
	err      error
	answered bool
	queued   bool // it began to wait for a worker while there was still time to start
}

// slot is the place for the answer to a pending send. Only the window's drainer touches the answer.
type slot[R any] struct {
	serial atomic.Uint32 // changes with each use, so that a second answer cannot be taken for a later send's
	answer[R]
}

// postedAnswer is an answer on its way to its slot.
type postedAnswer[R any] struct {
	to     *slot[R]
	serial uint32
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
	awaited  *slot[R] // the window's first, when the drainer last collected
	due      bool     // since then, its answer or a failure has been posted
	draining bool
}

// resolve posts an answer, and starts the drainer if that has work now.
func (w *sendWindow[T, M, R]) resolve(to *slot[R], serial uint32, result R, err error) {
	if err != nil {
		err = fault.FromAdapter(err)
	}
	queued := w.out.pool != nil && w.op.step.sub.all.queueing.Err() == nil
	in := &w.inbox
	in.mu.Lock()
	if in.posted == nil {
		in.posted = w.op.answerLists.Get().(*[]postedAnswer[R])
	}
	*in.posted = append(*in.posted, postedAnswer[R]{to, serial, answer[R]{result, err, true, queued}})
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

// resolve is for a send whose answer must be reported at once, and not when its turn has come.
func (p *pendingSend[T, M, R]) resolve(_ *slot[R], serial uint32, result R, err error) {
	if !p.serial.CompareAndSwap(serial, serial+1) {
		return
	}
	reported := err // the window marks err itself, and a second mark would make a user's error an outage
	if err != nil {
		reported = fault.FromAdapter(err)
	}
	p.window.op.reportAnswer(p.report, p.message, result, reported)
	p.window.resolve(&p.slot, serial+1, result, err)
}

// collect moves the posted answers to their slots. It ignores a second answer to a send.
func (w *sendWindow[T, M, R]) collect() {
	in := &w.inbox
	in.mu.Lock()
	posted := in.posted
	in.posted, in.awaited, in.due = nil, &w.head.slot, false
	in.mu.Unlock()
	if posted == nil {
		return
	}
	for i := range *posted {
		if a := &(*posted)[i]; a.to.serial.Load() == a.serial && !a.to.answered {
			a.to.answer = a.answer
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
