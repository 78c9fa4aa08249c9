package engine

import (
	"errors"
	"sync"

	"github.com/aloestream/aloe/alo"
)

// openList has operations that observers have seen begin and not end, so that each can be ended
// in the last resort. It links them where they are, and so allocates nothing.
type openList[T any] struct {
	mu   sync.Mutex
	last *openItem[T]
}

// openItem is an operation's place in an [openList].
type openItem[T any] struct {
	operation  *T // nil unless it is in the list
	prev, next *openItem[T]
}

func (l *openList[T]) add(item *openItem[T], operation *T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if item.operation, item.prev = operation, l.last; l.last != nil {
		l.last.next = item
	}
	l.last = item
}

// remove reports whether the item was in the list.
func (l *openList[T]) remove(item *openItem[T]) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if item.operation == nil {
		return false
	}
	if item.prev != nil {
		item.prev.next = item.next
	}
	if item.next != nil {
		item.next.prev = item.prev
	} else {
		l.last = item.prev
	}
	*item = openItem[T]{}
	return true
}

// snapshot returns the operations that are open now, the latest first.
func (l *openList[T]) snapshot() (open []*T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for item := l.last; item != nil; item = item.prev {
		open = append(open, item.operation)
	}
	return open
}

// openSends has a run's unanswered sends and moves, so that they end with it.
type openSends struct{ openList[openSend] }

type openSend struct {
	item   openItem[openSend]
	report func(alo.Outcome, error)
}

func (o *openSends) track(report func(alo.Outcome, error)) func(alo.Outcome, error) {
	send := &openSend{report: report}
	o.add(&send.item, send)
	return func(outcome alo.Outcome, err error) { o.end(send, outcome, err) }
}

func (o *openSends) end(send *openSend, outcome alo.Outcome, err error) {
	if o.remove(&send.item) {
		send.report(outcome, err)
	}
}

var errUnanswered = errors.New("the stream ended before the send was answered")

func (o *openSends) abandon() {
	for _, send := range o.snapshot() {
		o.end(send, alo.Failed, errUnanswered)
	}
}

// watchList has a lane's open watches, so that they end even if their steps never do.
type watchList struct {
	binding *binding // set as the lane opens, or never
	openList[watch]
}

func (l *watchList) abandon() {
	for _, w := range l.snapshot() {
		w.root.Settle(alo.Abandoned, nil)
	}
}
