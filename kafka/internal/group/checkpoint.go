package group

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/outbox"
	"github.com/aloestream/aloe/stream/broker"
)

// A checkpoint holds a lane back until its elements have finished. If that takes too long, as when one
// waits for a later record, the lane goes on, and the next checkpoint waits twice as long.
const (
	firstPatience   = 2 * time.Second
	longestPatience = time.Minute
)

// checkpointing is the state of a partition whose stream has listeners with state. Each partition makes
// its own checkpoints, so a slow one holds back no other, and those that are ready share a transaction.
type checkpointing struct {
	saving  chan error // set while a checkpoint waits for a transaction
	entered bool       // all of that checkpoint is in the open one
	storage *storage   // nil unless the stream has stores

	turn     chan struct{} // is taken for a checkpoint, and guards patience
	patience time.Duration
}

// startCheckpoints starts one for each partition that has something to save, and none under way.
func (t *transactions) startCheckpoints() {
	if !t.stateful {
		return
	}
	for _, p := range t.member.owned() {
		select {
		case p.turn <- struct{}{}:
			t.checkpoints.Go(func() { p.checkpoint(t.saving) })
		default:
		}
	}
}

// checkpointAll returns once each partition has had a checkpoint that began after the call.
func (t *transactions) checkpointAll() {
	if !t.stateful {
		return
	}
	var all sync.WaitGroup
	for _, p := range t.member.owned() {
		all.Go(func() {
			p.turn <- struct{}{}
			p.checkpoint(t.saving)
		})
	}
	all.Wait()
}

// checkpoint gives up the partition's turn when it is done.
func (p *partition) checkpoint(ctx context.Context) {
	defer func() { <-p.turn }()
	if !p.wantsCheckpoint() {
		return
	}
	m, began := p.member, time.Now()
	p.patience = max(p.patience, firstPatience)
	inTime, cancel := context.WithTimeout(ctx, p.patience)
	defer cancel()
	switch err := m.out.Checkpoint(inTime, func(context.Context) error { return p.save(ctx) }, p.lane); {
	case err != nil:
		m.transactions.setbacks.Add(1)
		p.patience = min(2*p.patience, longestPatience)
		if p.lane.Context().Err() == nil {
			m.out.Log(slog.LevelWarn, "a checkpoint has failed",
				slog.String("topic", p.id.Topic), slog.Int("partition", int(p.id.Partition)), slog.Any("error", err))
		}
	case time.Since(began) < p.patience/4:
		p.patience /= 2
	}
}

func (p *partition) wantsCheckpoint() bool {
	s := p.storage
	if s != nil && s.load.Load() != nil {
		return false
	}
	return p.tracker.Unfinished() > 0 || s != nil && s.generated.Load() > s.committed.Load()
}

// save has the partition's finished records committed. Once they are in a transaction, it waits for
// the outcome until ctx ends, since the listeners must follow it.
func (p *partition) save(ctx context.Context) error {
	commits, saved := &p.member.commits, make(chan error, 1)
	if !commits.lockUnless(ctx.Done()) {
		return ctx.Err()
	}
	switch {
	case p.member.lookup(p.id) != p:
		saved <- errRemoved
	case p.inputsOf != p.lane.Done(): // the lane is new, and has not been fed yet
		saved <- nil
	default:
		p.saving = saved
		p.inputs.Withhold(false)
	}
	commits.unlock()
	commits.soon.Raise()
	for withdraw := time.After(cluster.RequestTimeout); ; {
		select {
		case err := <-saved:
			return err
		case <-ctx.Done():
			return broker.ErrInDoubt
		case <-withdraw:
			commits.lock()
			if !p.member.transactions.written[p] {
				p.endSave(context.DeadlineExceeded)
			}
			commits.unlock()
		}
	}
}

func (p *partition) endSave(err error) {
	if p.saving != nil {
		if s := p.storage; s != nil && err == nil {
			s.committed.Store(s.generated.Load())
		}
		p.inputs.Withhold(true)
		p.saving <- err
		p.saving, p.entered = nil, false
	}
}

// enterCheckpoints adds their changes of state to the transaction, for the checkpoints whose inputs are now in it.
func (t *transactions) enterCheckpoints(c outbox.Collection) (changes []*outbox.Output) {
	for _, p := range t.member.owned() {
		if p.saving == nil || p.entered || !slices.Contains(c.Lanes, p.inputs) && !p.inputs.Empty() {
			continue
		}
		if p.entered = true; p.storage == nil {
			continue
		}
		if own := p.storage.takeChanges(slices.Contains(c.Advanced, p.inputs)); len(own) > 0 {
			changes, t.written[p] = append(changes, own...), true
		}
	}
	return changes
}
