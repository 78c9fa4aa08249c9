package state

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/state/internal/index"
	"github.com/aloestream/aloe/stream/state/internal/stored"
)

// windowTable is the [shape] of a windowed store.
//
// In the changelog, a key is "w:", the window's start in Unix nanoseconds, ":" and the key, and a value is the
// JSON. The key "time" has the partition's [eventTime].
type windowTable[A any] struct {
	changes[A]
	Windows
	stage *stream.Stage[Windowed[A]]

	clock, saved eventTime
	horizon      int64 // no time up to this one is too far ahead of the clock
	leapOffset   int64 // of the record that has leapt, or -1
	idleness     idleness

	windows []*window[A]    // by their starts, with those that have closed and are still to be emitted
	leaving []sortedCell[A] // of the first window, in reverse order, while that is being emitted
	emit    func()
}

type window[A any] struct {
	start int64
	cells index.Index[*cell[A]]
}

// sortedCell has the first bytes of its key at hand, since a sort that follows pointers is slow.
type sortedCell[A any] struct {
	head uint64
	*cell[A]
}

func inReverseOrder[A any](cells []*cell[A]) []sortedCell[A] {
	sorted := make([]sortedCell[A], 0, len(cells))
	for _, c := range cells {
		var head [8]byte
		copy(head[:], c.key)
		sorted = append(sorted, sortedCell[A]{binary.BigEndian.Uint64(head[:]), c})
	}
	slices.SortFunc(sorted, func(a, b sortedCell[A]) int {
		if a.head != b.head {
			return cmp.Compare(b.head, a.head)
		}
		return strings.Compare(b.key, a.key)
	})
	return sorted
}

const windowPrefix, timeKey = "w:", "time"

func newWindowTable[A any](p *partition[A], w Windows, stage *stream.Stage[Windowed[A]]) *windowTable[A] {
	t := &windowTable[A]{changes: changes[A]{partition: p}, Windows: w, stage: stage, clock: noTime, saved: noTime, horizon: never, leapOffset: -1}
	t.emit = stage.Generator(p.lane, t.next)
	return t
}

func (t *windowTable[A]) end(w *window[A]) int64 { return w.start + int64(t.Size) }

// window returns the window with this start. If there is none, it returns nil unless create is set.
func (t *windowTable[A]) window(start int64, create bool) *window[A] {
	if n := len(t.windows); n > 0 && t.windows[n-1].start == start {
		return t.windows[n-1]
	}
	i, found := slices.BinarySearchFunc(t.windows, start, func(w *window[A], start int64) int { return cmp.Compare(w.start, start) })
	if !found && !create {
		return nil
	}
	if !found {
		t.windows = slices.Insert(t.windows, i, &window[A]{start: start})
	}
	return t.windows[i]
}

// closedFor returns the end of the last window that is closed to a record.
func (t *windowTable[A]) closedFor(record arrival) int64 {
	if t.stage.InOrder() && t.confirms(record) {
		return max(t.clock.Closed, t.clock.Leap-int64(t.Grace))
	}
	return t.clock.Closed
}

// admit returns a record's time in Unix nanoseconds, unless it is late or in the future.
func (t *windowTable[A]) admit(ctx context.Context, at time.Time) (int64, error) {
	if at.Before(firstTime) {
		return 0, badData(ErrLate, "its time is %v, which looks as if it was not set", at.UTC())
	}
	if at.After(lastTime) {
		return 0, badData(ErrFuture, "it is %v", at.UTC())
	}
	nanos := at.UnixNano()
	if nanos > t.horizon {
		if t.horizon = horizon(min(clockSkew, t.MaxAhead)); nanos > horizon(t.MaxAhead) {
			return 0, badData(ErrFuture, "%v is more than Windows.MaxAhead, %v, ahead of the clock", at.UTC(), t.MaxAhead)
		}
	}
	if closed := t.closedFor(arrival{ctx, nanos}); t.lastStart(nanos)+int64(t.Size) <= closed {
		return 0, badData(ErrLate, "its time is %v, and the windows that end by %v have closed", at.UTC(), utc(closed))
	}
	return nanos, nil
}

// find appends an update for each open window that the record lies in, the last one first.
func (t *windowTable[A]) find(updates []update[A], key string, record arrival) []update[A] {
	for start, after := t.lastStart(record.at), max(record.at, t.closedFor(record)); start+int64(t.Size) > after; start -= int64(t.Advance) {
		var old *cell[A]
		if w := t.window(start, false); w != nil {
			old = w.cells.Get(key)
		}
		updates = append(updates, updateOf(old))
	}
	return updates
}

// apply makes the updates of a record, and moves the partition's time on.
func (t *windowTable[A]) apply(key string, updates []update[A], record arrival) {
	start := t.lastStart(record.at)
	for i := range updates {
		switch u := &updates[i]; {
		case u.action == nil:
			c := t.put(&t.window(start, true).cells, u.old, key, u.after)
			c.at = start
			t.touch(c)
		case u.action == ErrDelete && u.old != nil: //nolint:errorlint // never wrapped
			t.drop(&t.window(start, false).cells, u.old)
			t.touch(u.old)
		}
		start -= int64(t.Advance)
	}
	t.observe(record)
	if t.stage.InOrder() && len(t.busy) == 1 {
		t.closeDue()
	}
	t.noteActivity()
}

// closeDue closes the windows whose grace the partition's time has passed.
func (t *windowTable[A]) closeDue() {
	t.closeThrough(max(t.clock.Latest, never+int64(t.Grace)) - int64(t.Grace))
}

// closeThrough closes the windows that end by the given time. No other record of the partition is being folded.
func (t *windowTable[A]) closeThrough(end int64) {
	if t.clock.Closed = max(t.clock.Closed, end); t.due() {
		t.emit()
	}
}

func (t *windowTable[A]) due() bool {
	return !t.gone && len(t.windows) > 0 && t.end(t.windows[0]) <= t.clock.Closed
}

// next takes out the next value of a closed window.
func (t *windowTable[A]) next() (result Windowed[A], message func() alo.Message, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.due() && t.windows[0].cells.Len()+len(t.leaving) == 0 {
		t.windows[0], t.windows, t.leaving = nil, t.windows[1:], nil
	}
	if !t.due() {
		return result, nil, false
	}
	w := t.windows[0]
	if t.leaving == nil {
		t.leaving, w.cells = inReverseOrder(w.cells.Values()), index.Index[*cell[A]]{}
	}
	last := len(t.leaving) - 1
	c := t.leaving[last].cell
	t.leaving[last].cell, t.leaving = nil, t.leaving[:last]
	kept, key, start := c.held, c.key, w.start
	value, err := t.read(kept)
	if err != nil { // the value must not be lost for it
		panic(err)
	}
	t.drop(&w.cells, c)
	t.touch(c)
	return Windowed[A]{Key: key, Start: utc(start), End: utc(t.end(w)), Value: value}, func() alo.Message { return t.message(key, start, kept) }, true
}

// message is what stands for a window's value in a dead letter.
func (t *windowTable[A]) message(key string, start int64, value stored.Value[A]) alo.Message {
	end := utc(start).Add(t.Size)
	return alo.Message{
		Position: alo.Position{System: "state", Topic: t.name, Partition: -1, Offset: -1}, Group: t.lane.Info().Group,
		Timestamp: end, Key: []byte(key),
		Value: fmt.Appendf(nil, `{"Start":%q,"End":%q,"Value":%s}`, utc(start).Format(time.RFC3339Nano), end.Format(time.RFC3339Nano), t.coder.JSON(value)),
	}
}

func (t *windowTable[A]) load(key, value []byte) error {
	if string(key) == timeKey {
		return json.Unmarshal(value, &t.clock)
	}
	key, prefixed := bytes.CutPrefix(key, []byte(windowPrefix))
	text, key, whole := bytes.Cut(key, []byte(":"))
	start, err := strconv.ParseInt(string(text), 10, 64)
	if !prefixed || !whole || err != nil {
		return errMalformed
	}
	w := t.window(start, value != nil)
	if w == nil {
		return nil
	}
	c, err := t.restore(&w.cells, key, value)
	if c != nil {
		c.at = start
	}
	if w.cells.Len() == 0 { // a changelog that has not been compacted has every window that there ever was
		t.windows = slices.DeleteFunc(t.windows, func(other *window[A]) bool { return other == w })
	}
	return err
}

func (t *windowTable[A]) opened() {
	t.saved = t.clock
	t.closeDue()
	t.noteActivity()
}

func (t *windowTable[A]) prepare() {
	t.closeDue() // every earlier record has been folded now, in whatever order they came
	t.writeDirty(func(to []byte, c *cell[A]) []byte {
		return append(append(strconv.AppendInt(append(to, windowPrefix...), c.at, 10), ':'), c.key...)
	}, func(to []byte, c *cell[A]) []byte { return append(to, t.coder.JSON(c.held)...) })
	if t.saved != t.clock {
		t.saved = t.clock
		encoded, _ := json.Marshal(t.clock) // it has only integers
		t.changelog.Write([]byte(timeKey), encoded)
	}
}

func (t *windowTable[A]) drained(final bool) {
	if t.closeDue(); final && len(t.windows) > 0 {
		t.closeThrough(t.end(t.windows[len(t.windows)-1]))
	}
}
