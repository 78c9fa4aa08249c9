package share

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/stream/broker"
)

const (
	defaultPrefetch = 20_000
	partitionLocks  = 2000                   // as many as Kafka gives out in one partition, by default
	ackInterval     = 100 * time.Millisecond // the longest that a verdict waits while the session makes no request
	closeEpoch      = -1                     // ends a session
)

// session is the member's conversation with one broker, which takes one request at a time. The
// broker ties the records' locks to it, and releases them if it or its connection ends.
type session struct {
	*member
	broker   *kgo.Broker
	name     string
	prefetch int64
	wanted   atomic.Pointer[assignment]
	working  atomic.Int64 // records that are locked and have no verdict
	wake     broker.Signal
	resends  sync.WaitGroup

	// The rest is the session's own goroutine's.
	epoch      int32      // 0 until the broker has opened the session
	fetching   assignment // what the broker has been asked for
	partitions map[partitionKey]*partition
	patience   time.Duration // of the next fetch
	renewEvery time.Duration
	renewed    time.Time
	pace       broker.Prefetch
}

func (m *member) startSession(intake context.Context, node int32) *session {
	s := &session{
		member: m, broker: m.client.Broker(int(node)), name: fmt.Sprint("broker ", node), prefetch: int64(cmp.Or(m.Prefetch, defaultPrefetch)),
		wake: broker.NewSignal(), partitions: map[partitionKey]*partition{},
	}
	s.wanted.Store(new(assignment))
	m.running.Go(func() { s.run(intake) })
	return s
}

func (s *session) run(intake context.Context) {
	for backoff := (broker.Backoff{}); s.drained.Err() == nil; {
		if err := s.exchange(intake); err != nil {
			s.problems.Set(s.name, err)
			s.stale.Raise()
			for _, p := range s.partitions {
				p.drop(s.out.Lose)
			}
			_ = s.close() // the broker has most likely closed it already
			broker.Sleep(s.drained.Done(), backoff.Next())
			backoff.Connected()
		}
	}
	s.resends.Wait()
	if err := s.close(); err != nil {
		s.out.Log(slog.LevelWarn, "could not send the last acks, so their records will come again", slog.Any("error", err))
	}
	for _, p := range s.partitions {
		p.drop(func(...*broker.Lane[*kgo.Record]) {}) // the drain has ended its lane
	}
}

// exchange sends the verdicts and renewals that are due, and then fetches or waits. After an error
// it is unknown which records are still locked.
func (s *session) exchange(intake context.Context) error {
	if err := s.acknowledge(s.epoch); err != nil {
		return err
	}
	wanted := *s.wanted.Load()
	for key, p := range s.partitions {
		if wanted[key] == "" && len(p.locks) == 0 {
			p.drop(func(l ...*broker.Lane[*kgo.Record]) { s.out.Revoke(ackInterval, l...) })
		}
	}
	records, bytes := s.room()
	switch {
	case len(wanted) == 0 && len(s.partitions) == 0:
		s.problems.Set(s.name, nil)
		_ = s.close() // it has no records
	case len(wanted) > 0 && records > 0 && bytes > 0 && intake.Err() == nil:
		if err := s.fetch(wanted, records, bytes); err != nil || s.working.Load() <= s.prefetch/2 {
			return err
		}
	}
	select { // Larger requests are cheaper, so let half of the records finish.
	case <-s.wake:
	case <-time.After(ackInterval):
	case <-s.drained.Done():
	}
	return nil
}

// room returns how much the next fetch may bring. It flushes the stream if that must settle something first.
func (s *session) room() (records, bytes int32) {
	unstarted, free, size, full := int64(0), s.prefetch-s.working.Load(), s.bytesPerBroker, false
	for _, p := range s.partitions {
		left := p.unstarted.Load()
		s.pace.StartedMany(int(max(p.queued-left, 0)))
		p.queued, unstarted, size, full = min(p.queued, left), unstarted+left, size-p.bytes, full || len(p.locks) >= partitionLocks
		if p.lane != nil && p.guard.Careful() {
			free = min(free, 1-s.working.Load()) // so that the next death costs no other record a delivery
		}
	}
	if unstarted == 0 && (free <= 0 || size <= 0 || full && s.patience > leastPatience) {
		s.out.Flush() // An open batch may be what keeps the records unsettled.
	}
	return int32(min(free, int64(s.pace.Window())-unstarted)), int32(min(max(size, 0), fetchBytes))
}

// close sends the last verdicts, and releases every other record.
func (s *session) close() (err error) {
	if s.epoch > 0 {
		err = s.acknowledge(closeEpoch)
	}
	s.epoch, s.fetching = 0, nil
	return err
}

// answered returns the error of a request, or of its response's code. Without one it moves on to the next epoch.
func (s *session) answered(what string, err error, code func() int16) error {
	if err == nil {
		err = kerr.ErrorForCode(code())
	}
	if err != nil {
		return fault.Explain(what+" "+s.name, err)
	}
	s.epoch = max(s.epoch+1, 1)
	return nil
}
