package mqtt

import (
	"bytes"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"
)

// leftover is a QoS 0 message that was unfinished when its connection ended. The broker will not
// deliver it again, so the next connection of the Run begins with it.
type leftover struct {
	received Message
	arrival  time.Time
	size     int32
	finished atomic.Bool // its steps have finished after all, in the time that a lost connection gives them
}

// leave keeps the unfinished QoS 0 message of r for the next connection, unless the user wants none twice.
func (in *inbox) leave(r *receipt) {
	if in.subscription.QoS == AtMostOnce {
		in.dropped++
		return
	}
	if r.leftover == nil {
		r.leftover = &leftover{received: r.received, arrival: r.arrival, size: r.size}
	}
	in.state.leftovers = append(in.state.leftovers, r.leftover)
}

// takeLeftovers queues the leftovers in a new inbox.
func (in *inbox) takeLeftovers() {
	for _, left := range in.state.leftovers {
		d := &delivery{inbox: in, arrival: left.arrival, received: left.received}
		d.message = d.copy(bytes.Clone)
		in.add(receipt{delivery: d, size: left.size, leftover: left})
		in.queue = append(in.queue, d)
	}
	in.state.leftovers = nil
}

// skipFinishedLeftovers is for a new inbox, once the work on the connection before has ended.
func (in *inbox) skipFinishedLeftovers() {
	in.queue = slices.DeleteFunc(in.queue, func(d *delivery) bool {
		left := in.receipts[d.position-in.first].leftover
		finished := left != nil && left.finished.Load()
		if finished {
			in.finishLocked(d.position)
		}
		return finished
	})
}

// logLeftovers is for the end of a subscription.
func (r *receiver) logLeftovers() {
	r.state.leftovers = slices.DeleteFunc(r.state.leftovers, func(left *leftover) bool { return left.finished.Load() })
	if n := len(r.state.leftovers); n > 0 {
		r.out.Log(slog.LevelWarn, "QoS 0 messages are unfinished, and are lost unless this run subscribes again", slog.Int("messages", n))
	}
}
