package dlq

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"
)

// The lock of a topic's states is a line of tickets in the state topic. A command writes a ticket,
// has the lock once every earlier ticket is gone, and deletes its own with a tombstone. Meanwhile
// it writes its ticket again and again, so the next in line can tell when it has died.
const (
	ticketPrefix = "lock/"
	renewEvery   = time.Second
	// ticketLife is how long the first ticket may go without a renewal. It is counted in polls
	// that succeed, so neither the machines' clocks nor an outage of the cluster have a say.
	ticketLife = 5 * time.Second
	pollEvery  = 50 * time.Millisecond
)

var ticketValue = []byte(`{"aloe_state":1}`)

type ticket struct {
	key      string
	renewals int
}

// tickets are in the order in which they were first written.
type tickets []ticket

// observe takes in a ticket's record, or its tombstone.
func (ts *tickets) observe(key string, live bool) {
	switch i := slices.IndexFunc(*ts, func(t ticket) bool { return t.key == key }); {
	case live && i < 0:
		*ts = append(*ts, ticket{key: key})
	case live:
		(*ts)[i].renewals++
	case i >= 0:
		*ts = slices.Delete(*ts, i, i+1)
	}
}

func (l *topicLog) lock(ctx context.Context) (unlock func(), _ error) {
	if err := l.prepare(ctx); err != nil {
		return nil, err
	}
	key := ticketPrefix + rand.Text()
	// A ticket whose write was given up might still arrive, and would then hold the next command up.
	writing, cancel := outlast(ctx)
	defer cancel()
	if err := l.writeTicket(writing, key, ticketValue); err != nil {
		return nil, err
	}
	unlock = l.renew(context.WithoutCancel(ctx), key)
	if err := l.awaitTurn(ctx, key); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func (l *topicLog) writeTicket(ctx context.Context, key string, value []byte) error {
	return l.produce(ctx, []string{key}, [][]byte{value})
}

// renew keeps a ticket alive, and returns the function that deletes it. A write that fails needs
// no handling, since the ticket then expires.
func (l *topicLog) renew(ctx context.Context, key string) (release func()) {
	renewing, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for pause(renewing, renewEvery) == nil {
			_ = l.writeTicket(renewing, key, ticketValue)
		}
	})
	return func() {
		stop()
		renewer.Wait()
		limited, cancel := context.WithTimeout(ctx, ticketLife)
		defer cancel()
		_ = l.writeTicket(limited, key, nil)
	}
}

// awaitTurn reads the log until the ticket is the first, and deletes those that expire before it.
func (l *topicLog) awaitTurn(ctx context.Context, key string) error {
	var watched ticket
	for silence := time.Duration(0); ; silence += pollEvery {
		if err := l.read(ctx); err != nil {
			return err
		}
		var err error
		switch {
		case len(l.tickets) == 0: // The broker does not show the ticket yet.
		case l.tickets[0].key == key:
			return nil
		case l.tickets[0] != watched:
			watched, silence = l.tickets[0], 0
		case silence >= ticketLife:
			err = l.writeTicket(ctx, watched.key, nil)
		}
		if err = cmp.Or(err, pause(ctx, pollEvery)); err != nil {
			return err
		}
	}
}
