//go:build unix

package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/aloestream/aloe/internal/testenv"
)

// Kind is a kind of fault.
type Kind string

// The kinds of fault.
const (
	Kill       Kind = "kill a worker"        // SIGKILL, and another takes its place
	Freeze     Kind = "freeze a worker"      // SIGSTOP past the session timeout, then SIGCONT
	Isolate    Kind = "isolate a worker"     // no connections, past the session timeout
	Add        Kind = "add a worker"         // one more joins the group
	Remove     Kind = "remove a worker"      // SIGTERM
	Cut        Kind = "cut every connection" // between the workers and the brokers
	KillBroker Kind = "kill a broker"        // SIGKILL, then a restart
	StopBroker Kind = "shut a broker down"   // SIGTERM, then a restart

	Revoke   Kind = "revoke the right to write" // to the output, and grant it again
	Recreate Kind = "delete the output"         // and create it again
	Outage   Kind = "cut the senders off"       // past the delivery timeout, while the group goes on
)

const (
	firstWorkers = 4
	// At most one worker is frozen or isolated at a time, so at least two can work.
	leastWorkers, mostWorkers = 3, 6
)

// fault is one entry of a run's plan.
type fault struct {
	kind   Kind
	at     float64 // how far into its slice of the input it strikes
	length float64 // from 0 to 1, for a fault that lasts
	broker int
}

// plan deals the faults from a deck that is shuffled anew each time that it runs out. The deck
// begins with one of each kind, so that a short run has them all. If only is not empty, it is the deck.
func plan(random *rand.Rand, count, brokers int, only []Kind) []fault {
	deck := []Kind{Kill, Freeze, Add, Remove, Cut, Isolate, Revoke, Recreate, Outage}
	if brokers > 0 {
		deck = append(deck, KillBroker, StopBroker, KillBroker)
	}
	deck = append(deck, Kill, Cut, Add, Remove, Kill, Freeze, Cut, Kill, Add, Remove, Cut)
	if len(only) > 0 {
		deck = only
	}
	var kinds []Kind
	for len(kinds) < count {
		hand := slices.Clone(deck[:min(len(deck), count-len(kinds))])
		random.Shuffle(len(hand), func(i, j int) { hand[i], hand[j] = hand[j], hand[i] })
		kinds = append(kinds, hand...)
	}
	faults, workers := make([]fault, count), firstWorkers
	for i, kind := range kinds {
		switch {
		case kind == Add && workers < mostWorkers, kind == Remove && workers == leastWorkers:
			kind, workers = Add, workers+1
		case kind == Add, kind == Remove:
			kind, workers = Remove, workers-1
		}
		faults[i] = fault{kind, random.Float64() / 2, random.Float64(), random.IntN(max(brokers, 1))}
	}
	return faults
}

// turn returns the kind that stands for those of which only one may be under way at a time.
func (k Kind) turn() Kind {
	switch k {
	case Isolate:
		return Freeze
	case LoseAnswers:
		return LoseCommits
	case StopBroker, Revoke, Recreate, Outage: // a change of rights must reach every broker
		return KillBroker
	default:
		return k
	}
}

// inflict carries out a fault, and returns once it is over. victim is at work right now.
// It calls begun when the rest of the input may follow.
func (r *run) inflict(ctx context.Context, f fault, victim *process, begun func()) error {
	// From 1.5 to 2 sessions: the group has the time to hand the partitions on.
	outage := time.Duration((1.5 + f.length/2) * float64(r.Session))
	if r.outputFault(f.kind) != nil {
		r.fleet.release(victim)
		return r.breakOutput(ctx, f.kind, begun, outage)
	}
	begun()
	switch f.kind {
	case Freeze:
		defer r.fleet.release(victim)
		victim.signal(syscall.SIGSTOP)
		r.fleet.expel(victim)
		pause(ctx, outage)
		victim.signal(syscall.SIGCONT)
		return nil
	case Isolate:
		defer r.fleet.release(victim)
		victim.eachProxy((*testenv.Proxy).Refuse)
		r.fleet.expel(victim)
		pause(ctx, outage)
		victim.eachProxy((*testenv.Proxy).Heal)
		return nil
	case Kill:
		if err := r.fleet.end(ctx, syscall.SIGKILL, victim); err != nil {
			return err
		}
		return r.fleet.start()
	case Remove:
		return r.fleet.end(ctx, syscall.SIGTERM, victim)
	}

	r.fleet.release(victim)
	switch f.kind {
	case Add:
		return r.fleet.start()
	case Cut:
		for _, p := range r.fleet.all() {
			p.eachProxy((*testenv.Proxy).Cut)
		}
		return nil
	case StopBroker:
		if err := r.nodes[f.broker].Stop(); err != nil {
			return err
		}
	}
	return r.nodes[f.broker].Restart(ctx) // which kills it first
}
