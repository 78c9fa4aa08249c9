//go:build unix

package chaos

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/internal/testenv"
)

// The kinds of fault that only an exactly-once run has. To a worker the two look the same.
const (
	LoseCommits Kind = "lose the commits"            // no request to end a transaction reaches a broker
	LoseAnswers Kind = "lose the answers to commits" // each reaches its broker, and gets no answer
)

var writeTransactions = testenv.Right{
	Operation: kmsg.ACLOperationWrite, Resource: kmsg.ACLResourceTypeTransactionalId, Name: "aloe:" + group + ":",
}.AsPrefix()

// withLostCommits turns half of a plan's cuts into faults of the commits.
func withLostCommits(faults []fault) []fault {
	kinds, cuts := []Kind{LoseAnswers, Cut, LoseCommits, Cut}, 0
	for i := range faults {
		if faults[i].kind == Cut {
			faults[i].kind = kinds[cuts%len(kinds)]
			cuts++
		}
	}
	return faults
}

// losing returns the toggle of a fault that loses some of the workers' requests.
func (f *fleet) losing(kind Kind) toggle {
	return func(_ context.Context, on bool) error {
		f.lossy.Store(kind, on)
		return nil
	}
}

// fate decides about a request of any worker. Transactions are written over connections of the
// subscription, so an outage that leaves the workers in their group has to pick their writes out.
func (f *fleet) fate(key kmsg.Key) testenv.Fate {
	during := func(kind Kind) bool {
		on, _ := f.lossy.Load(kind)
		return on == true
	}
	switch {
	case key == kmsg.Produce && during(Outage):
		return testenv.RequestLost
	case key == kmsg.EndTxn && during(LoseCommits):
		f.meet(LoseCommits)
		return testenv.RequestLost
	case key == kmsg.EndTxn && during(LoseAnswers):
		f.meet(LoseAnswers)
		return testenv.AnswerLost
	}
	return testenv.Forwarded
}

func (f *fleet) meet(kind Kind) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.met[kind]++
}

// retryTimeout is franz-go's default, but for the end of a transaction. The client gives that up
// while a fault of the commits still lasts, and so leaves it to the library to learn the outcome.
func (w *worker) retryTimeout(key int16) time.Duration {
	switch kmsg.Key(key) {
	case kmsg.EndTxn:
		return w.Session / 2
	case kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat:
		return w.Session
	default:
		return 30 * time.Second
	}
}
