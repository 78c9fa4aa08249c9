package streamtest

import (
	"slices"
	"time"

	"github.com/aloestream/aloe/alo"
)

// partition is the log behind one lane of a Source, whose mutex guards it.
type partition[T any] struct {
	records []*record[T]
	head    int // the first record that is not acked
	revoked bool
	stores  map[string]map[string][]byte // the saved state, by store and key
}

// advance moves the head past the records that are acked.
func (p *partition[T]) advance() {
	for p.head < len(p.records) && p.records[p.head].element().Acked() {
		p.head++
	}
}

// due returns the first requeued record before end whose delay is over, or nil.
func (p *partition[T]) due(end int) *record[T] {
	for _, r := range p.records[min(p.head, end):end] {
		if !r.dueAt.IsZero() && !time.Now().Before(r.dueAt) {
			return r
		}
	}
	return nil
}

// record is a message in a partition.
type record[T any] struct {
	given      Message[T]
	received   alo.Message // shares no memory with the value, to which a step may write
	deliveries []*delivery[T]
	requeues   int
	dueAt      time.Time // set from a requeue until the next delivery
}

func newRecord[T any](m Message[T], offset int64) *record[T] {
	m = m.withDefaults()
	headers := slices.Clone(m.Headers)
	for i, h := range headers {
		headers[i].Value = slices.Clone(h.Value)
	}
	return &record[T]{given: m, received: alo.Message{
		Position:  alo.Position{System: system, Topic: Topic, Partition: m.Lane, Offset: offset},
		Timestamp: time.Now(),
		Key:       slices.Clone(m.Key),
		Value:     slices.Clone(m.Payload),
		Headers:   headers,
	}}
}

// element describes the record by its last delivery.
func (r *record[T]) element() Element[T] {
	e := Element[T]{Message: r.given, Offset: r.received.Offset, Deliveries: len(r.deliveries)}
	if e.Deliveries > 0 {
		last := r.deliveries[e.Deliveries-1]
		e.Outcome, e.Err, e.Provisional = last.outcome, last.err, last.provisional
	}
	return e
}
