package group

import (
	"context"
	"slices"
	"time"

	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

// lastCheckpointWait is how long a stop waits for the checkpoints of its lanes.
const lastCheckpointWait = 5 * time.Second

// awaitEnds is [member.awaitEnds], but returns only once all is committed, or intake has ended. The
// lanes stay open until then, so that an aborted transaction can be made good.
func (t *transactions) awaitEnds(alive, intake context.Context) {
	m := t.member
	for {
		setbacks := t.setbacks.Load()
		if m.awaitEnds(intake); intake.Err() != nil {
			return
		}
		m.out.Finish()
		if intake.Err() != nil {
			return
		}
		stop := context.AfterFunc(intake, t.limitSaving)
		t.checkpointAll()
		stop()
		attempt, cancel := context.WithTimeout(alive, m.commits.timeout())
		m.commits.lock()
		complete := t.commit(attempt, true) == nil && t.setbacks.Load() == setbacks &&
			!slices.ContainsFunc(m.owned(), func(p *partition) bool { return p.inputs != nil && !p.inputs.Empty() })
		pause := max(time.Until(t.notBefore), wait.RetryPause)
		m.commits.unlock()
		cancel()
		if complete || !broker.Sleep(intake.Done(), pause) {
			return
		}
		m.endsChanged.Raise()
	}
}

// stop makes the last checkpoints, for which the lanes must still be open.
func (t *transactions) stop() {
	if t.stateful {
		t.member.out.Finish()
		t.limitSaving()
		t.checkpointAll()
	}
}

func (t *transactions) limitSaving() {
	timer := time.AfterFunc(lastCheckpointWait, t.stopSaving)
	context.AfterFunc(t.saving, func() { timer.Stop() })
}

// close follows the removal of all partitions.
func (t *transactions) close() {
	t.stopSaving()
	t.checkpoints.Wait()
	t.Close()
}
