package engine

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/aloestream/aloe/stream/lane"
)

// enqueue runs f on a goroutine of the subscription, once the earlier events of the lanes have
// been handled. So a listener never runs on the source's goroutine, and cannot keep it past its
// deadline. The outlet's mutex is held. The channel closes when f has returned.
func (o *Outlet[T]) enqueue(lanes []*Lane, f func()) <-chan struct{} {
	done := make(chan struct{})
	var earlier []<-chan struct{}
	for _, l := range lanes {
		if l.lastEvent != nil && !slices.Contains(earlier, l.lastEvent) {
			earlier = append(earlier, l.lastEvent)
		}
		l.lastEvent = done
	}
	o.env.Sub.Go(func() {
		defer close(done)
		for _, event := range earlier {
			<-event
		}
		f()
	})
	return done
}

// announce tells the listeners of an event about those of the lanes that are still open. event is
// called at once, with the outlet's mutex held.
func (o *Outlet[T]) announce(ctx context.Context, lanes []*Lane, event func(open []lane.Lane) lane.Event) <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	var open []lane.Lane
	for _, l := range lanes {
		if _, ok := o.lanes[l]; ok {
			open = append(open, l)
		}
	}
	e := event(open)
	return o.enqueue(lanes, func() {
		if len(open) > 0 {
			o.Fail(o.tell(ctx, e))
		}
	})
}

// tell calls the listeners in turn, and returns the first error. An error in Opened or Prepare
// skips the remaining listeners. Every other event reaches all of them, and a listener that
// gives it up because ctx has ended has not failed.
func (o *Outlet[T]) tell(ctx context.Context, event lane.Event) (first error) {
	for _, listener := range o.env.listeners {
		err := Safely(func() error { return listener.HandleLaneEvent(ctx, event) })
		if err == nil {
			continue
		}
		err = eventError(event, err)
		switch event.(type) {
		case lane.Opened, lane.Prepare:
			return err
		}
		if first == nil && ctx.Err() == nil {
			first = err
		}
	}
	return first
}

// eventError says what the stream was doing when a listener failed.
func eventError(event lane.Event, err error) error {
	var doing string
	switch e := event.(type) {
	case lane.Opened:
		doing = "starting to read " + inputOf(e.Lane.Info())
	case lane.Flush:
		doing = "passing on what an operator holds"
	case lane.Prepare:
		doing = "preparing a checkpoint"
	case lane.Commit:
		doing = "completing a checkpoint"
	case lane.Abort:
		doing = "undoing a checkpoint"
	case lane.Drained:
		doing = "finishing at the end of the input"
	case lane.Closed:
		doing = fmt.Sprintf("letting go of an input (%s)", e.Reason)
	}
	return fmt.Errorf("%s: %w", doing, err)
}

func inputOf(info lane.Info) string {
	switch {
	case info.Topic == "":
		return "the source"
	case info.Partition < 0:
		return strconv.Quote(info.Topic)
	}
	return fmt.Sprintf("partition %d of %q", info.Partition, info.Topic)
}
