package produce

import (
	"context"
	"errors"
	"math"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/stream/broker"
)

// sendAlone sends a record, and returns a refusal only if it is about this record. If the topic
// seems to have changed, it describes the topic again and tries once more.
//
// After one refused batch, thousands of keys may each ask for this at once. So the records that are
// waiting travel together, and those of a refused group try again in groups half as large.
func (s *Sender) sendAlone(ctx context.Context, r *kgo.Record, c content) (Result, error) {
	for maxGroup, refreshed := math.MaxInt, false; ; {
		p, err := s.prepare(ctx, aloneRoute, r, c)
		if err != nil {
			return Result{}, s.mark(err)
		}
		t := &trial{send: p, ctx: ctx, maxGroup: maxGroup, answered: make(chan struct{})}
		p.topic.trials.add(t)
		select {
		case <-t.answered:
		case <-ctx.Done():
			return Result{}, s.mark(ctx.Err())
		}
		switch pause, stale := staleTopic(t.err); {
		case t.err != nil && ctx.Err() != nil:
			return Result{}, s.mark(ctx.Err())
		case t.group > 1 && (errors.Is(t.err, broker.ErrSharedRefusal) || errors.Is(t.err, context.Canceled)):
			maxGroup = t.group / 2
		case errors.Is(t.err, errRenewed):
		case stale && !refreshed:
			refreshed = true
			broker.Sleep(ctx.Done(), pause)
		default:
			return t.result, t.err
		}
	}
}

// trial is one attempt of [Sender.sendAlone].
type trial struct {
	send     *pendingSend
	ctx      context.Context
	maxGroup int // the most records that it may travel among, itself included

	answered chan struct{} // closes once the rest is set
	group    int           // how many it did travel among
	result   Result
	err      error
}

// trialQueue sends a topic's trials one group at a time, so that the client has no other record of
// the topic. The zero value is ready.
type trialQueue struct {
	mu      sync.Mutex
	waiting []*trial
	running bool
}

func (q *trialQueue) add(t *trial) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting = append(q.waiting, t); !q.running {
		q.running = true
		go q.run()
	}
}

func (q *trialQueue) run() {
	for group := q.take(); len(group) > 0; group = q.take() {
		sendGroup(group)
	}
}

// take returns the next group, which fits in one batch. It drops the trials that have been given up.
func (q *trialQueue) take() (group []*trial) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for maxGroup, bytes := math.MaxInt, int64(0); len(q.waiting) > 0; q.waiting[0], q.waiting = nil, q.waiting[1:] {
		t := q.waiting[0]
		if t.ctx.Err() != nil {
			t.send.discard()
			continue
		}
		maxGroup, bytes = min(maxGroup, t.maxGroup), bytes+t.send.bytes
		if len(group) > 0 && (len(group) >= maxGroup || bytes > int64(t.send.sender.batchBytes(t.send.topic.name))) {
			break
		}
		group = append(group, t)
	}
	q.running = len(group) > 0
	return group
}

// sendGroup returns once the client is done with the records. If the context of one ends first,
// all are cancelled, since franz-go cannot take back a single record.
func sendGroup(group []*trial) {
	s, name := group[0].send.sender, group[0].send.topic.name
	parent := s.ctx
	if len(group) == 1 {
		parent = group[0].ctx
	}
	expiry, cancel := context.WithTimeout(parent, s.DeliveryTimeout)
	defer cancel()
	for _, t := range group {
		p, stop := t.send, context.AfterFunc(t.ctx, cancel)
		p.expiry, p.alone = expiry, len(group) == 1
		p.done = broker.NewPromise(func(result Result, err error) {
			stop()
			s.noteResult(name, err)
			t.group, t.result, t.err = len(group), result, err
			close(t.answered)
		})
		p.client.Produce(expiry, &p.record, resolve)
	}
	for _, t := range group {
		<-t.answered
	}
}
