package streamotel

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/observe"
)

const (
	// timedPerSecond bounds the operations of one series that are timed. Timing one costs
	// more than relaying a message does.
	timedPerSecond = 250
	// maxSeries bounds the series with a topic, for programs that compute their topics.
	maxSeries = 1000
	// maxErrorTypes bounds the values of error.type in one series, for errors that compute theirs.
	maxErrorTypes = 50
)

// operations has a series for each kind of operation on each topic of each stream.
type operations struct {
	processing, sending metric.Float64Histogram

	mu  sync.RWMutex
	all map[seriesKey]*series
}

type seriesKey struct {
	kind                                 observe.OperationKind
	stream, system, server, topic, group string
}

func (o *operations) of(op observe.Operation) *series {
	key := seriesKey{op.Kind, op.Stream, op.System, op.Server, boundedTopic(op.System, op.Topic), op.Group}
	o.mu.RLock()
	s := o.all[key]
	o.mu.RUnlock()
	if s != nil {
		return s
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.all[key] == nil && len(o.all) >= maxSeries {
		key.topic = ""
	}
	if o.all[key] == nil {
		s := &series{seriesKey: key, duration: o.processing, errorTypes: map[string]bool{}, refused: map[string]int64{}}
		if key.kind != observe.OperationProcess {
			s.duration, s.count = o.sending, s.countSend
		}
		o.all[key] = s
	}
	return o.all[key]
}

func (o *operations) list() []*series {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return slices.Collect(maps.Values(o.all))
}

type series struct {
	seriesKey
	duration metric.Float64Histogram
	count    reporter // countSend, bound once; nil for processing, which the engine counts
	// skip is a mask of low bits. One operation in skip+1 is timed.
	skip atomic.Uint32

	_         [64]byte // sends begin and end on different cores
	confirmed atomic.Int64

	mu         sync.Mutex
	errorTypes map[string]bool
	refused    map[string]int64 // by type of error
	window     time.Time
	timed      int // since window
}

func (s *series) labels() labels {
	return labels{stream: s.stream, system: s.system, server: s.server, topic: s.topic, group: s.group, operation: operationName(s.kind)}
}

func (s *series) begin(ctx context.Context) reporter {
	if rand.Uint32()&s.skip.Load() != 0 {
		return s.count
	}
	return s.time(ctx)
}

func (s *series) time(ctx context.Context) reporter {
	began := time.Now()
	s.pace(began)
	return func(outcome alo.Outcome, err error) {
		if outcome == alo.Retried {
			return
		}
		l := s.labels()
		if err != nil {
			l.errorType = s.errorType(err)
		}
		if s.count != nil {
			s.count(outcome, err)
		} else {
			l.outcome = outcomeName(outcome)
		}
		s.duration.Record(ctx, time.Since(began).Seconds(), l.option())
	}
}

// pace lowers the share of timed operations whenever a second's allowance is used up early,
// and raises it again as the rate falls.
func (s *series) pace(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timed++
	skip, elapsed := s.skip.Load(), now.Sub(s.window)
	switch {
	case elapsed >= time.Second:
		for rate := float64(s.timed) / elapsed.Seconds(); skip > 0 && rate*2 < timedPerSecond; rate *= 2 {
			skip >>= 1
		}
	case s.timed > timedPerSecond:
		// At most to an eighth, since this may be no more than a short burst.
		for i := 0; i < 3 && elapsed<<i < time.Second; i++ {
			skip = skip<<1 | 1
		}
	default:
		return
	}
	s.skip.Store(skip)
	s.window, s.timed = now, 0
}

// errorType returns the label for err.
func (s *series) errorType(err error) string {
	name := errorType(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.errorTypes[name] && len(s.errorTypes) >= maxErrorTypes {
		return otherError
	}
	s.errorTypes[name] = true
	return name
}

func (s *series) countSend(outcome alo.Outcome, err error) {
	if outcome == alo.Processed {
		s.confirmed.Add(1)
		return
	}
	kind := s.errorType(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refused[kind]++
}

// collect adds the series' counts. It also ends the sampling of a series that has gone
// quiet, which might wait long for the timed operation that would notice.
func (s *series) collect(r readings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.window) > 2*time.Second {
		s.skip.Store(0)
	}
	if s.count == nil {
		return
	}
	l := s.labels()
	r.add(sent, l, s.confirmed.Load())
	for kind, n := range s.refused {
		l.errorType = kind
		r.add(sent, l, n)
	}
}
