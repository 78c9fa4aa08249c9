package state

import (
	"time"
)

// idleChecks is how often a partition is looked at in the time that makes it idle.
const idleChecks = 4

// idleness is what a partition with open windows knows of its pauses.
type idleness struct {
	cancel func() // set while a check is to come
	active bool   // a record has come since the last check

	since   time.Time     // of the check that followed the last record
	stalled time.Duration // the lane's reading then
	end     int64         // of the partition when it had been without records for long enough, or -1
}

func (i *idleness) stop() {
	if i.cancel != nil {
		i.cancel()
	}
}

// noteActivity makes sure that the partition will be checked for idleness.
func (t *windowTable[A]) noteActivity() {
	if t.idleness.active = true; t.Idle > 0 && t.idleness.cancel == nil {
		t.watch()
	}
}

func (t *windowTable[A]) watch() {
	if t.idleness.cancel = nil; t.gone || len(t.windows) == 0 {
		return
	}
	t.idleness.cancel = t.stage.After(max(t.Idle/idleChecks, time.Millisecond), func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if !t.gone && t.isIdle() {
			t.closeByClock()
		}
		t.watch()
	})
}

// isIdle reports whether no record has come for long enough, and none is on its way.
func (t *windowTable[A]) isIdle() bool {
	i, stalled := &t.idleness, t.lane.Stalled()
	if i.active || len(t.busy) > 0 {
		i.active, i.since, i.stalled, i.end = false, time.Now(), stalled, -1
		return false
	}
	if time.Since(i.since)-(stalled-i.stalled) < t.Idle {
		return false
	}
	progress := t.lane.Info().Progress
	if progress == nil {
		return t.stage.InOrder()
	}
	// A record may be waiting in an earlier step. So all that the partition has now must finish first.
	p := progress()
	if i.end < 0 && p.Lag >= 0 {
		i.end = p.Head + p.Lag
	}
	return i.end >= 0 && p.Head >= i.end
}

// closeByClock closes the windows of the records so far, unless their grace has yet to pass in real time.
func (t *windowTable[A]) closeByClock() {
	now, latest := horizon(0), t.clock.Latest
	if leap := t.clock.Leap; latest == never || leap >= now-t.longestStep() { // no second record is coming to bear it out
		latest = max(latest, leap)
	}
	if latest != never {
		t.closeThrough(min(t.lastStart(latest)+int64(t.Size), now-int64(t.Grace)))
	}
}
