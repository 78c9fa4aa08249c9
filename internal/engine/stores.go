package engine

import (
	"slices"
	"time"

	"github.com/aloestream/aloe/stream/lane"
)

// KeepStores returns the stores of the stream's operators, and says that the source's lanes have a storage for them.
func (o *Outlet[T]) KeepStores() []lane.Store {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.keepsStores = true
	return o.stores()
}

func (o *Outlet[T]) stores() (stores []lane.Store) {
	for _, keeper := range o.env.keepers {
		stores = append(stores, keeper.Store())
	}
	return stores
}

// checkStores fails if an operator's state would be lost while its input stays acked, or would mix with another's.
func (o *Outlet[T]) checkStores() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	stores := o.stores()
	for i, store := range stores {
		if !o.keepsStores && !o.finite {
			return ConfigError("the source has nowhere to keep store %q, so a restart would lose it; "+
				"state needs kafka.Receive with ExactlyOnce, a streamtest.Source, or stream.FromSeq", store.Name)
		}
		if slices.ContainsFunc(stores[:i], func(other lane.Store) bool { return other.Name == store.Name }) {
			return ConfigError("two operators use the store %q; give each a name of its own", store.Name)
		}
	}
	return nil
}

// drainKeepers tells each keeper that the input has ended, once all that those before it have generated is settled.
func (o *Outlet[T]) drainKeepers(lanes []*Lane) {
	sub := o.env.Sub
	for _, keeper := range o.env.keepers {
		o.awaitGenerated(lanes)
		o.mu.Lock()
		told := o.enqueue(lanes, func() {
			var open []lane.Lane
			for _, l := range lanes {
				if !l.stopping() {
					open = append(open, l)
				}
			}
			if len(open) == 0 {
				return
			}
			event := lane.Drained{Lanes: open}
			if err := Safely(func() error { return keeper.HandleLaneEvent(sub.all.ctx, event) }); err != nil {
				o.Fail(eventError(event, err))
			}
		})
		o.mu.Unlock()
		sub.await(told)
	}
	o.awaitGenerated(lanes)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cut = o.cut || sub.all.stopping() // a keeper may have had more to pass on
}

// awaitGenerated returns once the sealed lanes have no generator at work and nothing in flight, or are out of time.
func (o *Outlet[T]) awaitGenerated(lanes []*Lane) {
	recheck := time.NewTicker(reflushEvery) // a checkpoint may take the signal
	defer recheck.Stop()
	for _, l := range lanes {
		// An element in flight can wake a generator, and a generator can put one in flight.
		for (l.generation.atWork() || l.inFlight() > 0 || l.generation.atWork()) && l.ctx.Err() == nil { //nolint:staticcheck // read twice on purpose
			select {
			case <-l.idle:
			case <-recheck.C:
				o.env.flush(lane.Starved)
			case <-l.ctx.Done():
			}
		}
	}
}
