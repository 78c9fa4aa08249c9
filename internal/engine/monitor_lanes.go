package engine

import (
	"cmp"
	"log/slog"
	"maps"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/observe"
)

// sampleEvery is how often the lanes' heads are looked at. Sampling gives the age of the
// oldest element without reading the clock for every element.
const sampleEvery = time.Second

// stallWarning is the age at which a lane's oldest unfinished element is logged.
const stallWarning = time.Minute

// headMark is when a lane's head was first seen where it is.
type headMark struct {
	head          int64
	since         time.Time
	warned        bool
	pushed        int64
	generatedEnds int64
	waiting       time.Time // since when the lane has had lag and no work
}

// sample returns the status of every lane, and notes the heads that have moved.
func (m *monitor) sample() []observe.LaneStatus {
	m.mu.Lock()
	marks := maps.Clone(m.lanes)
	m.mu.Unlock()
	lanes := make([]observe.LaneStatus, 0, len(marks))
	calls := m.calls.sample()
	for l, mark := range marks {
		lane := observe.LaneStatus{Input: l.input(), Partition: l.info.Partition, InFlight: l.inFlight()}
		if l.info.Progress != nil {
			lane.Progress = l.info.Progress() // takes the source's locks, so ours is not held
			if l.info.KeepsNacked {
				lane.InFlight += l.counts[alo.Nacked].Load()
			}
		} else {
			lane.Progress = observe.Progress{Head: l.pushed.Load() - lane.InFlight, Lag: -1}
		}
		var stalled bool
		m.update(func() {
			m.noteIntake(l, mark)
			if ends := l.generation.settled.Load(); ends != mark.generatedEnds { // the head waits for work that is getting on
				mark.generatedEnds, mark.since = ends, time.Time{}
			}
			lane.Age, stalled = mark.age(lane)
			lane.Waiting = mark.wait(lane)
		})
		if lane.Age >= sampleEvery {
			lane.Step, lane.Head = stepOfHead(l, lane.Head, lane.Age, calls)
		}
		if stalled {
			m.warn(lane)
		}
		lanes = append(lanes, lane)
	}
	return lanes
}

// stepOfHead names the step that a lane's oldest unfinished element is in, if it is in one. Without
// offsets, that is taken to be the element which has been in a step longest.
//
// An exactly-once lane's head may have finished, and only wait for an element that it must commit with.
// So if another has been in a step for most of the head's age, stepOfHead returns that one's offset.
func stepOfHead(l *Lane, head int64, age time.Duration, calls []call) (name string, offset int64) {
	var other string
	offset = head
	for _, c := range calls {
		if c.el.lane != l && !c.el.spansLanes() {
			continue
		}
		c.el.roots(func(root *Element) {
			if root.lane != l || name != "" {
				return
			}
			if m, ok := root.message(); !ok || m.Partition < 0 || m.Offset == head {
				name, offset = c.step.Name, head
			} else if other == "" && c.step.Before.Transactional && time.Since(c.since) > age/2 {
				other, offset = c.step.Name, m.Offset
			}
		})
	}
	return cmp.Or(name, other), offset
}

func (m *monitor) noteIntake(l *Lane, mark *headMark) {
	if pushed := l.pushed.Load(); mark != nil && pushed > mark.pushed {
		mark.pushed, mark.waiting, m.received = pushed, time.Time{}, time.Now()
	}
}

// age returns how long the lane's head has stood still, and whether that has just become too long.
func (h *headMark) age(lane observe.LaneStatus) (age time.Duration, stalled bool) {
	if lane.InFlight == 0 {
		h.since = time.Time{}
		return 0, false
	}
	if h.since.IsZero() || h.head != lane.Head {
		h.head, h.since, h.warned = lane.Head, time.Now(), false
	}
	age = time.Since(h.since)
	stalled = age >= stallWarning && !h.warned
	h.warned = h.warned || stalled
	return age, stalled
}

func (h *headMark) wait(lane observe.LaneStatus) time.Duration {
	if lane.InFlight > 0 || lane.Lag <= 0 {
		h.waiting = time.Time{}
		return 0
	}
	if h.waiting.IsZero() {
		h.waiting = time.Now()
	}
	return time.Since(h.waiting)
}

func (m *monitor) warn(lane observe.LaneStatus) {
	m.run.log.Log(m.run.values, slog.LevelWarn, "a lane is waiting for an unfinished element", func() []slog.Attr {
		attrs := []slog.Attr{slog.String("topic", lane.Topic)}
		if lane.Partition >= 0 {
			attrs = append(attrs, slog.Int("partition", int(lane.Partition)), slog.Int64("offset", lane.Head))
		}
		attrs = append(attrs, slog.Duration("age", lane.Age.Truncate(time.Second)))
		if lane.Step != "" {
			attrs = append(attrs, slog.String("step", lane.Step))
		}
		return attrs
	})
}
