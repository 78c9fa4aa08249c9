package state

import "time"

// idleChecks is how often a partition is looked at in the time that makes it idle.
const idleChecks = 4

// idleness is what a partition with open windows knows of its pauses.
type idleness struct {
	cancel func() // set while a check is to come
	active bool   // a record has come since the last check

	since   time.Time     // of the check that followed the last record, or the last long stall
	stalled time.Duration // the lane's reading then
	until   time.Time     // the partition has been without records up to this time, once it has come to end
	end     int64         // of the partition at that time, or -1
}

func (t *windowTable[A]) closed() {
	if t.idleness.cancel != nil {
		t.idleness.cancel()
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
		if !t.gone && len(t.windows) > 0 && t.isIdle() {
			t.closeByClock(horizon(time.Until(t.idleness.until)))
		}
		t.watch()
	})
}

// isIdle reports whether no record has come for long enough, and none was on its way at idleness.until.
// Each call looks anew, since a partition may be idle for long before the clock passes the end of its window.
func (t *windowTable[A]) isIdle() bool {
	i, stalled, now := &t.idleness, t.lane.Stalled(), time.Now()
	if i.active || len(t.busy) > 0 {
		i.active, i.since, i.stalled, i.end = false, now, stalled, -1
		return false
	}
	if i.end < 0 {
		if i.until = now.Add(i.stalled - stalled); i.until.Sub(i.since) < t.Idle {
			return false
		}
	}
	if stalled-i.stalled > t.Idle/idleChecks { // what has piled up meanwhile needs time to show
		i.since, i.stalled = now, stalled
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
	if i.end < 0 || p.Head < i.end {
		return false
	}
	i.end = -1
	return true
}

// closeByClock closes the windows of the records so far, unless their grace has yet to pass in real time.
func (t *windowTable[A]) closeByClock(now int64) {
	end := t.end(t.windows[len(t.windows)-1])
	if c := t.clock; c.Latest != never && max(c.Latest, c.Leap) < now-t.longestStep(never) { // among old records, a leap is still in doubt
		end = t.lastStart(c.Latest) + int64(t.Size)
	}
	t.closeThrough(min(end, now-int64(t.Grace)))
}
