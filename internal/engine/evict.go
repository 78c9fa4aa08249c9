package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/syncx"
)

// evictionPatience is how long each stage of freeing an evicted element's lane may take.
const evictionPatience = time.Second

// The errors of an eviction. Package stream publishes and explains the first two.
var (
	ErrNoSuchElement   = errors.New("no element from there is in a step")
	ErrEvictionRefused = errors.New("the eviction is refused")
	// ErrStepStuck ends a subscription that cannot get a goroutine back from an evicted element.
	ErrStepStuck = errors.New("a step in the lane of an evicted element ignores its context, so the stream starts afresh without it")
)

// Evict has the policies give up the element from the given position, and returns once they have.
func (m *monitor) Evict(ctx context.Context, at alo.Position) error {
	c, root := m.find(at)
	if root == nil {
		return fmt.Errorf("%v: %w", at, ErrNoSuchElement)
	}
	result := make(chan error, 1)
	c.step.sub.Go(func() {
		err := c.giveUp(root, m.evictionError(c))
		if result <- err; err == nil {
			c.free(root.lane)
		}
	})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// find returns the call that has the message from the given position, and that message's root.
// A broker without offsets cannot name one message. There it is the one that has been in a step
// longest, if that is long enough to rule out a healthy one.
func (m *monitor) find(at alo.Position) (c call, found *Element) {
	for _, c = range m.calls.sample() {
		c.el.roots(func(root *Element) {
			message, ok := root.message()
			switch {
			case !ok || found != nil || root.Outcome() != 0 || root.lane.closed.Load() || at.System != "" && at.System != message.System:
			case message.Partition >= 0:
				if at.Topic == message.Topic && at.Partition == message.Partition && at.Offset == message.Offset {
					found = root
				}
			case at.Partition < 0 && (at.Topic == message.Topic || at.Topic == root.lane.info.Topic) && time.Since(c.since) >= sampleEvery:
				found = root
			}
		})
		if found != nil {
			break
		}
	}
	return c, found
}

// evictionError returns ErrEvicted, with the text of the failure that the call is waiting out, if any.
// It does not wrap that failure, whose marks could keep the policies from giving the element up.
func (m *monitor) evictionError(c call) error {
	var last error
	m.update(func() {
		for w, trouble := range m.retries {
			if w.step == c.step && &w.seq.call == c.slot && trouble.Err != nil {
				last = trouble.Err
			}
		}
	})
	if last == nil {
		return fault.ErrEvicted
	}
	return fmt.Errorf("%w; its last attempt had failed: %s", fault.ErrEvicted, last.Error())
}

// evictedFrom marks an eviction with its step, whose policies are asked if the message comes again. It adds no text.
type evictedFrom struct {
	error
	step *step
}

func (e evictedFrom) Unwrap() error { return e.error }

// giveUp settles a root as the step's policies decide for an eviction, whatever its call is doing.
func (c call) giveUp(root *Element, eviction error) error {
	r := c.step.newRetrier(new(Sequence), root, nil)
	d := r.decide(evictedFrom{eviction, c.step})
	refuse := func(why any) error { return fmt.Errorf("%w: step %s: %v", ErrEvictionRefused, c.step.Name, why) }
	switch {
	case d.Action == actionAbandon:
		return refuse("its lane is stopping")
	case r.policyErr != nil:
		return refuse(r.policyErr)
	case d.Action != delegate.ActionSkip && d.Action != delegate.ActionMove:
		return refuse("no policy that covers it would move or skip the element")
	case d.Action == delegate.ActionMove && !root.intact():
		return refuse(errAltered)
	case !root.claimEviction():
		return refuse("the element is being moved or evicted already, and waits for the endpoint")
	}
	c.step.sub.run.undoAttempts(root)
	done, publish := make(chan struct{}), d.Done
	d.Done = func() {
		if close(done); publish != nil {
			publish()
		}
	}
	r.dispose(d)
	select {
	case <-done:
	case <-root.lane.ctx.Done():
	}
	if o := root.Outcome(); o != alo.Skipped && o != alo.Moved {
		return fmt.Errorf("the element was %v before its eviction was complete", o)
	}
	r.log(slog.LevelWarn, "evicted an element")
	return nil
}

// free gets the lane of an evicted element going again, by the gentlest means that works. An element
// that is alone with its message only has to be woken from its wait. Otherwise a rewind ends that wait,
// and closing the lane cancels a running step. But a goroutine that never returns keeps whatever it
// holds, and only a new subscription does without that.
func (c call) free(l *Lane) {
	sub := c.step.sub
	ends := func(going func() bool) bool {
		for deadline := time.Now().Add(evictionPatience); going() && time.Now().Before(deadline); {
			if !syncx.Sleep(sub.all.ctx, evictionPatience/100) {
				return true
			}
		}
		return !going()
	}
	if from := c.el.lineage(); from.Joins == 0 && from.Children == nil && c.slot.wake(c.el) && ends(c.going) {
		return
	}
	// The lane's other calls count too: one that hangs would keep the rewind, or its own key, waiting for ever.
	laneIsInAStep := func() bool {
		return slices.ContainsFunc(c.step.calls.sample(), func(other call) bool {
			return other.el.anyLane(func(of *Lane) bool { return of == l })
		})
	}
	if l.Rewind(); ends(laneIsInAStep) {
		return
	}
	if l.sub.closeLane(l); ends(laneIsInAStep) {
		return
	}
	sub.Fail(ErrStepStuck)
	ends(laneIsInAStep) // the other lanes' steps get that long to finish
	sub.endGrace()
}
