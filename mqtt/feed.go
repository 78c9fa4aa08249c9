package mqtt

import (
	"fmt"

	"github.com/aloestream/aloe/stream/ledger"
)

// feed pushes the inbox's messages through the stream, until the lane or the connection ends.
// At a stop it offers the lane those that have arrived by then, which that takes while some are at QoS 0.
func (in *inbox) feed() {
	in.requeue()
	var batch []*delivery
	for reported, last := false, false; !last; {
		last = in.laneStopped()
		in.mu.Lock()
		batch, in.queue = in.queue, batch[:0]
		in.stalled = len(batch) == 0 && in.starved()
		seemsFull := in.window.seemsFull(in.unacked)
		stalled, nack, nackIsOldest := in.stalled, in.nack, in.nack != nil && in.nackedAt == in.first
		in.mu.Unlock()
		if nack != nil && !reported && in.conn.Alive.Err() == nil {
			reported = true
			in.out.Report(fmt.Errorf("mqtt: a nacked message holds back all acks until the next connection: %w", nack))
		}
		guarded := in.guard.Active()
		for i, d := range batch {
			if in.conn.Alive.Err() != nil || !in.enter(d, guarded) {
				return
			}
			batch[i] = nil
		}
		if stalled && nackIsOldest {
			in.out.Fail(fmt.Errorf("mqtt: the receive window is full behind a nacked message, so the broker sends no more: %w", nack))
		}
		if len(batch) > 0 {
			in.logDropped()
		} else {
			in.awaitChange(stalled, seemsFull)
		}
	}
}

func (in *inbox) laneStopped() bool {
	select {
	case <-in.lane.Done():
		return true
	default:
		return false
	}
}

// awaitChange waits until the feed has something to do, or the lane stops.
// A window that only seems full may not be, so it flushes the operators and has no other effect.
func (in *inbox) awaitChange(stalled, seemsFull bool) {
	if stalled || seemsFull {
		in.out.Flush()
	}
	if stalled {
		defer in.lane.Stall()()
	}
	select {
	case <-in.changed:
	case <-in.lane.Done():
	}
}

// requeue queues every unfinished message again after a rewind, nacked ones included. The broker
// is not involved: it still awaits their acks. A finished message is repeated if an earlier one of
// its topic is, so that the topic ends on its newest message.
func (in *inbox) requeue() {
	in.mu.Lock()
	nacked := in.nack != nil
	if in.fed {
		end, repeated := in.ledger.End(), map[string]bool{}
		in.queue, in.nack, in.ledger = nil, nil, ledger.Ledger{}
		for i := range in.receipts {
			if r := &in.receipts[i]; !r.finished || repeated[r.received.Topic] && !in.skips(r.delivery) {
				if r.finished && r.ack == 0 {
					in.atQoS0.Add(1)
				}
				r.delivery, r.finished, repeated[r.received.Topic] = r.again(), false, true
				in.ledger.Add(ledger.Range{From: r.position, To: r.position + 1})
				in.queue = append(in.queue, r.delivery)
			}
		}
		in.ledger.Add(ledger.Range{From: end, To: end})
	} else {
		in.skipFinishedLeftovers()
	}
	in.fed = true
	in.mu.Unlock()
	if nacked && in.conn.Alive.Err() == nil {
		in.out.Report(nil)
	}
}
