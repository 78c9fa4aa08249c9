package produce

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/outbox"
)

// doubts says which sends may fail a transaction as they did before. The zero value has none.
type doubts struct {
	any atomic.Bool

	mu      sync.Mutex
	inputs  map[doubtKey]offsetSpan // whose outputs have failed
	failing map[string]bool         // the topics that have failed through no fault of a record, and not worked since
}

type doubtKey struct {
	partition outbox.Partition
	topic     string // of the outputs
	generated bool   // the inputs stand for no records, and so count apart
}

func doubtKeyOf(in *outbox.Input, topic string) doubtKey {
	return doubtKey{in.Lane().Partition(), topic, in.Offset() < 0}
}

type offsetSpan struct{ first, last int64 }

// add notes the failures of an aborted transaction.
func (d *doubts) add(t *Transactor, failures []failure) {
	d.change(func() {
		var last failure
		for _, f := range failures {
			topic := f.output.Record.Topic
			if t.isChangelog(topic) {
				continue
			}
			if last.output == nil || last.output.Record.Topic != topic || last.err != f.err { //nolint:errorlint // spares the work for a batch's other records
				to := t.writer(topic).topic
				to.outdated.Store(true)
				to.batchLimit.noteRefusal(f.err)
				if last = f; !mayBeRecord(f.err) {
					d.failing[topic] = true
				}
			}
			for _, in := range f.output.Inputs() {
				key := doubtKeyOf(in, topic)
				span, known := d.inputs[key]
				if !known {
					span = offsetSpan{in.Offset(), in.Offset()}
				}
				d.inputs[key] = offsetSpan{min(span.first, in.Offset()), max(span.last, in.Offset())}
			}
		}
	})
}

// mayBeRecord reports whether err may be about one record, and not about all of its topic.
func mayBeRecord(err error) bool {
	_, missing := fault.MissingPartition(err)
	return missing || fault.Classify(err).Kind == fault.Record || fault.IsAny(err, errChunksScattered)
}

// setFailing notes how a topic has fared in a rehearsal.
func (d *doubts) setFailing(topic string, failing bool) {
	d.change(func() {
		if delete(d.failing, topic); failing {
			d.failing[topic] = true
		}
	})
}

// ForgetDoubts is called after a commit. passed reports whether a partition's record at an offset will not come again.
func (t *Transactor) ForgetDoubts(passed func(outbox.Partition, int64) bool) {
	if d := &t.doubts; d.any.Load() {
		d.change(func() {
			maps.DeleteFunc(d.inputs, func(key doubtKey, span offsetSpan) bool { return passed(key.partition, span.last) })
		})
	}
}

func (d *doubts) change(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.inputs == nil {
		d.inputs, d.failing = map[doubtKey]offsetSpan{}, map[string]bool{}
	}
	f()
	d.any.Store(len(d.inputs)+len(d.failing) > 0)
}

// cover reports whether a send for these inputs is in doubt.
func (d *doubts) cover(topic string, inputs []*outbox.Input) bool {
	if !d.any.Load() {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, in := range inputs {
		if span, ok := d.inputs[doubtKeyOf(in, topic)]; ok && span.first <= in.Offset() && in.Offset() <= span.last {
			return true
		}
	}
	return d.failing[topic]
}

// refusedDates remembers how far from the present a topic has refused timestamps. A source of wrong
// dates seldom has only one, and each would otherwise abort a transaction. The zero value knows of none.
type refusedDates struct{ ahead, behind atomic.Int64 }

// limitFor returns the nearest distance that has been refused on the timestamp's side, and its own.
func (r *refusedDates) limitFor(timestamp time.Time) (limit *atomic.Int64, distance int64) {
	until := time.Until(timestamp)
	if until < 0 {
		return &r.behind, int64(until.Abs())
	}
	return &r.ahead, int64(until)
}

func (r *refusedDates) note(timestamp time.Time) {
	if limit, distance := r.limitFor(timestamp); limit.Load() == 0 || distance < limit.Load() {
		limit.Store(distance)
	}
}

// cover reports whether the timestamp is about as far off as one that was refused.
func (r *refusedDates) cover(timestamp time.Time) bool {
	if r.ahead.Load()|r.behind.Load() == 0 {
		return false
	}
	limit, distance := r.limitFor(timestamp)
	return limit.Load() != 0 && distance >= limit.Load()/10*9
}
