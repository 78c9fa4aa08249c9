package inbox

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/observe"
)

// inbox is the lane of one connection of a [Queue]. It keeps each message until the broker is told about it.
type inbox[T any] struct {
	out    *broker.Outlet[T]
	lane   *broker.Lane[T]
	guard  *broker.QueueGuard[T]
	window int
	onNack broker.NackMode
	// answerable is raised when tellAnswers has something to do, and changed when the feed may have.
	answerable, changed broker.Signal
	withAdapter         broker.Budget // counts the calls of Renew and Requeue that have no answer yet
	// worn has the messages that are to be renewed. It has room for the whole window.
	worn chan *heldMessage[T]

	mu       sync.Mutex
	added    int64
	held     []*heldMessage[T] // not answered yet, oldest first
	ready    []*heldMessage[T] // not taken by the feed yet
	answered int               // how many of held have an answer
	closed   bool
}

// heldMessage is a message in an inbox, whose mutex guards it.
type heldMessage[T any] struct {
	first   inboxOrigin[T] // room for its first run through the stream
	message Message[T]
	number  int64
	answer  Answer
	offered bool        // the feed, which alone uses this, has had it before
	aside   bool        // it has left the stream, and waits for its delay or for the adapter
	delay   *time.Timer // set once it is to be requeued
}

// inboxOrigin is one run of a message through the stream.
type inboxOrigin[T any] struct {
	broker.Delivery
	inbox *inbox[T]
	held  *heldMessage[T]
}

func openInbox[T any](out *broker.Outlet[T], info lane.Info, window int, onNack broker.NackMode, notes broker.Files) *inbox[T] {
	in := &inbox[T]{out: out, window: window, onNack: onNack, answerable: broker.NewSignal(), changed: broker.NewSignal(), worn: make(chan *heldMessage[T], window)}
	info.Progress = in.progress
	in.lane = out.Open(info)
	in.guard = in.lane.GuardQueue(notes)
	in.lane.Feed(in.feed)
	return in
}

// add takes the next message of the connection. It does not block.
func (in *inbox[T]) add(m Message[T]) {
	worn := m.Worn()
	in.mu.Lock()
	h := &heldMessage[T]{message: m, number: in.added, aside: worn}
	if in.held, in.added = append(in.held, h), in.added+1; !worn {
		in.ready = append(in.ready, h)
	}
	in.mu.Unlock()
	if in.changed.Raise(); worn {
		in.withAdapter.Take(1)
		in.worn <- h
	}
}

// renewWorn renews the worn messages as they arrive, until the inbox closes. The feed cannot do it: while
// that is held at one message, those behind it would use up their deliveries.
func (in *inbox[T]) renewWorn(ctx context.Context) {
	for h := range in.worn {
		in.mu.Lock()
		closed := in.closed
		in.mu.Unlock()
		if closed || ctx.Err() != nil {
			in.withAdapter.Release(1)
		} else {
			h.message.Renew(in.adapterAnswer(h))
		}
	}
}

// tellAnswers calls tell for the messages that have an answer, and forgets them. The oldest acks take one call.
func (in *inbox[T]) tellAnswers(tell func(m Message[T], a Answer, andEarlier bool)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	run := 0
	for run < len(in.held) && in.held[run].answer == Ack {
		run++
	}
	if run > 0 {
		tell(in.held[run-1].message, Ack, true)
		clear(in.held[:run])
		in.held, in.answered = in.held[run:], in.answered-run
	}
	if in.answered > 0 {
		in.held, in.answered = slices.DeleteFunc(in.held, func(h *heldMessage[T]) bool {
			if h.answer != None {
				tell(h.message, h.answer, false)
			}
			return h.answer != None
		}), 0
	}
}

// close ends the inbox, once its lane has been lost or drained. It waits for the copies that are on their
// way, each of which would otherwise be a duplicate. The broker takes back what then has no answer.
func (in *inbox[T]) close() {
	in.guard.Close()
	in.endDelays()
	close(in.worn)
	ctx, cancel := context.WithTimeout(context.Background(), broker.CloseTimeout)
	defer cancel()
	_ = in.withAdapter.WaitBelow(ctx, 1)
}

func (in *inbox[T]) endDelays() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed = true
	for _, h := range in.held {
		if h.delay != nil && h.delay.Stop() {
			in.withAdapter.Release(1)
		}
	}
}

func (in *inbox[T]) progress() observe.Progress {
	in.mu.Lock()
	defer in.mu.Unlock()
	if i := slices.IndexFunc(in.held, (*heldMessage[T]).unfinished); i >= 0 {
		return observe.Progress{Head: in.held[i].number, Lag: -1}
	}
	return observe.Progress{Head: in.added, Lag: -1}
}

func (h *heldMessage[T]) unfinished() bool { return h.answer == None && !h.aside }

// feed pushes the unfinished messages, and then those that arrive.
func (in *inbox[T]) feed() {
	in.mu.Lock()
	in.ready = slices.DeleteFunc(slices.Clone(in.held), func(h *heldMessage[T]) bool { return !h.unfinished() })
	in.mu.Unlock()
	for batch := []*heldMessage[T](nil); ; clear(batch) {
		in.mu.Lock()
		batch, in.ready = in.ready, batch[:0]
		full := len(in.held)-in.answered >= in.window
		in.mu.Unlock()
		for _, h := range batch {
			if !in.push(h) {
				return
			}
		}
		if len(batch) == 0 && !in.await(full) {
			return
		}
	}
}

// await waits until the feed may have something to do, and reports whether the lane is still open.
func (in *inbox[T]) await(full bool) bool {
	if full { // An open batch may be what keeps the messages unsettled.
		in.out.Flush()
		defer in.lane.Stall()()
	}
	select {
	case <-in.changed:
		return true
	case <-in.lane.Done():
		return false
	}
}

func (in *inbox[T]) push(h *heldMessage[T]) bool {
	origin := &h.first
	if h.offered {
		origin = new(inboxOrigin[T])
	}
	origin.inbox, origin.held, h.offered = in, h, true
	return in.guard.Push(h.message.Value(), &origin.Delivery, origin)
}

// adapterAnswer returns the function that takes the answer of a Renew or a Requeue.
func (in *inbox[T]) adapterAnswer(h *heldMessage[T]) func(Answer) {
	return func(a Answer) {
		in.setAnswer(h, a)
		in.withAdapter.Release(1)
	}
}

func (in *inbox[T]) setAnswer(h *heldMessage[T], a Answer) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if h.answer, h.aside = a, false; a == None {
		in.ready = append(in.ready, h)
		in.changed.Raise()
		return
	}
	if len(in.held)-in.answered >= in.window {
		in.changed.Raise() // the lane is no longer stalled
	}
	in.answered++
	in.answerable.Raise()
}

func (o *inboxOrigin[T]) Message() (alo.Message, bool) { return o.held.message.Message(), true }

func (o *inboxOrigin[T]) Settled(outcome alo.Outcome, err error) {
	in, h := o.inbox, o.held
	if outcome.Acked() {
		in.setAnswer(h, Ack)
	}
	if outcome != alo.Nacked {
		return
	}
	switch in.onNack.For(err) {
	case broker.NackEmit:
		in.out.Fail(err)
	case broker.NackReject:
		in.out.Log(slog.LevelWarn, "rejected a failed element", slog.Any("error", err))
		in.setAnswer(h, Reject)
	case broker.NackRequeue:
		in.mu.Lock()
		defer in.mu.Unlock()
		if !in.closed {
			in.withAdapter.Take(1)
			h.aside, h.delay = true, time.AfterFunc(broker.NackDelay(err), func() { h.message.Requeue(in.adapterAnswer(h)) })
		}
	}
}
