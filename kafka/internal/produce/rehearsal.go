package produce

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/outbox"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

// rehearsalSuffix makes the transactional ID of rehearsals.
const rehearsalSuffix = ":rehearsal"

// rehearsal is how far a draft has come in a [rehearsalQueue]. Only the queue's goroutine changes it.
type rehearsal struct {
	deadline   time.Time
	foundStale bool // its topic seemed to have changed, which a new client may get past
	judged     bool
	verdict    error
}

// rehearsalQueue gets the broker's verdict on sends before they are staged, while their elements can still
// fail. It writes them in a transaction of its own, which it always aborts. The zero value is ready.
//
// A send is rehearsed if it has failed a transaction before, or looks as if it would. Many go at a time,
// and after a refusal in groups half as large, until the culprit is alone.
type rehearsalQueue struct {
	size atomic.Int64

	mu      sync.Mutex
	waiting []*draft
	untried []*draft               // those that need a rehearsal, in the order in which they get one
	series  map[*broker.Series]int // how many of the waiting are in each
	running chan struct{}          // closes when the goroutine ends; nil if there is none

	session *session // the goroutine's
}

// admit reports whether it has taken the draft: because that is in doubt, or so that it does not overtake one that is.
func (q *rehearsalQueue) admit(d *draft) bool {
	t, doubted := d.transactor, d.doubted()
	if !doubted && q.size.Load() == 0 {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	series := d.done.Series()
	if !doubted && (series == nil || q.series[series] == 0) {
		return false
	}
	if q.series == nil {
		q.series = map[*broker.Series]int{}
	}
	d.rehearsal = rehearsal{deadline: time.Now().Add(d.to.sender.DeliveryTimeout), judged: !doubted}
	if q.waiting = append(q.waiting, d); doubted {
		q.untried = append(q.untried, d)
	}
	q.series[series]++
	d.to.rehearsing.Take(int64(d.bytes))
	if q.size.Add(1); q.running == nil {
		q.running = make(chan struct{})
		go q.run(t, q.running)
	}
	return true
}

// doubted reports whether the draft has failed a transaction before, or looks as if it would.
func (d *draft) doubted() bool {
	first, topic := &d.records[0], d.to.topic
	return d.traits.Large || first.Key == nil && topic.description.Load().compacted ||
		d.traits.Dated && d.to.dates.cover(first.Timestamp) || d.transactor.doubts.cover(topic.name, d.inputs)
}

func (q *rehearsalQueue) run(t *Transactor, running chan struct{}) {
	defer close(running)
	backoff := broker.Backoff{First: wait.RetryPause, Longest: time.Second}
	for most := math.MaxInt; ; {
		group := q.advance(t, most)
		if len(group) == 0 {
			return
		}
		refused, failed := q.rehearse(t, group)
		q.mu.Lock()
		q.untried = slices.Concat(refused, q.untried, failed) // an outage of one topic is not to keep the others waiting
		q.mu.Unlock()
		switch {
		case len(refused) > 0:
			most = max(len(refused)/2, 1)
		case len(failed) > 0:
			broker.Sleep(t.ctx.Done(), backoff.Next())
		default:
			most, backoff.Waits = max(most, 2*len(group)), 0
		}
	}
}

// advance answers the drafts that have their verdicts, in the order of each series, and returns the
// next group to rehearse. If there is none, the queue is empty and its goroutine must end.
func (q *rehearsalQueue) advance(t *Transactor, most int) (group []*draft) {
	var answered []*draft
	q.mu.Lock()
	behind := map[*broker.Series]bool{}
	q.waiting = slices.DeleteFunc(q.waiting, func(d *draft) bool {
		series := d.done.Series()
		switch {
		case series.Broken():
			d.verdict = broker.ErrUnsent
		case d.ctx.Err() != nil || t.ctx.Err() != nil:
			d.verdict = d.to.sender.mark(context.Canceled)
		case !d.judged || behind[series]:
			behind[series] = series != nil
			return false
		case d.verdict == nil:
			d.verdict = d.stage()
		}
		if d.verdict != nil {
			series.Break()
		}
		if q.series[series]--; q.series[series] == 0 {
			delete(q.series, series)
		}
		d.judged, answered = true, append(answered, d)
		return true
	})
	for room := int(t.window.Load() / 2); len(q.untried) > 0; q.untried = q.untried[1:] {
		d := q.untried[0]
		if d.judged {
			continue
		}
		if room -= d.bytes; len(group) > 0 && (len(group) == most || room < 0) {
			break
		}
		group = append(group, d)
	}
	if q.size.Store(int64(len(q.waiting))); len(group) == 0 {
		q.running, q.untried = nil, nil
	}
	q.mu.Unlock()
	for _, d := range answered {
		d.to.rehearsing.Release(int64(d.bytes))
		d.resolve(d.verdict)
	}
	return group
}

// rehearse judges the drafts that the group's fate says something about. It returns the others: those
// that were refused, of which any may be the culprit, and those that failed for a reason that may pass.
func (q *rehearsalQueue) rehearse(t *Transactor, group []*draft) (refused, failed []*draft) {
	errs, failing := q.write(t, group), map[string]bool{}
	for _, d := range group {
		err, topic := errs[d], d.to.topic.name
		_, stale := staleTopic(err)
		_, missing := fault.MissingPartition(err)
		switch {
		case err == nil:
			d.judged = true
		case (stale || missing) && !d.foundStale:
			d.foundStale, failed = true, append(failed, d)
		case mayBeRecord(err) && len(group) > 1:
			refused = append(refused, d)
		case mayBeRecord(err) || fault.Classify(err).Kind.Denial() || stale:
			d.judge(err)
		case time.Now().After(d.deadline):
			if !errors.Is(err, kgo.ErrRecordTimeout) {
				err = fmt.Errorf("%w: %w", kgo.ErrRecordTimeout, err)
			}
			d.judge(err)
		default:
			failed = append(failed, d)
		}
		failing[topic] = failing[topic] || err != nil && !mayBeRecord(err)
	}
	for topic, still := range failing {
		t.doubts.setFailing(topic, still)
	}
	return refused, failed
}

// judge takes err for the broker's verdict on the draft alone.
func (d *draft) judge(err error) {
	d.judged = true
	if errors.Is(err, errChunksScattered) {
		d.verdict = fault.ConfigError("%w", err)
		return
	}
	if fault.Classify(err).Kind == fault.Group { // of which the sender knows nothing
		d.verdict = d.transactor.History.Mark(fault.Explain("send in a transaction", err))
		return
	}
	if d.traits.Dated && errors.Is(err, kerr.InvalidTimestamp) {
		d.to.dates.note(d.records[0].Timestamp)
	}
	sender := d.to.sender
	alone := pendingSend{sender: sender, topic: d.to.topic, client: new(producerClient), expiry: sender.ctx, alone: true, dated: d.traits.Dated}
	d.verdict = alone.refused(err)
}

// write writes the group and aborts. It returns the first error of each draft that has failed.
func (q *rehearsalQueue) write(t *Transactor, group []*draft) map[*draft]error {
	errs := map[*draft]error{}
	want := shape{id: t.ID() + rehearsalSuffix, wide: true, timeout: t.patience.timeout()}
	ctx, cancel := context.WithTimeout(t.ctx, want.timeout+abortTimeout)
	defer cancel()
	if q.session == nil || q.session.shape != want {
		q.drop()
		var err error
		if q.session, err = t.newSession(ctx, want); err != nil {
			for _, d := range group {
				errs[d] = err
			}
			return errs
		}
	}
	var outputs []*outbox.Output
	drafts := map[*outbox.Output]*draft{}
	for _, d := range group {
		var lead *outbox.Output
		for _, r := range d.records {
			out := &outbox.Output{Record: r, Bytes: framedBytes(&r), Lead: lead}
			if outputs, drafts[out] = append(outputs, out), d; lead == nil {
				lead = out
			}
		}
	}
	s := q.session
	err := s.write(ctx, outputs, len(group) == 1)
	if err == nil {
		err = s.flush(ctx)
	}
	if err != nil && fault.Classify(err).Kind != fault.Record || s.abort(ctx) != nil {
		q.drop()
	}
	for _, f := range s.takeFailures() {
		if d := drafts[f.output]; errs[d] == nil {
			errs[d] = f.err
		}
	}
	return errs
}

func (q *rehearsalQueue) drop() {
	if q.session != nil {
		q.session.close()
		q.session = nil
	}
}

// close must follow the end of the transactor's context, after which nothing is rehearsed.
func (q *rehearsalQueue) close() {
	q.mu.Lock()
	running := q.running
	q.mu.Unlock()
	if running != nil {
		<-running
	}
	q.drop()
}
