package pipelines

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/streamtest"
)

// use is a stage in a running trial. Its methods are what an operator's functions call: they
// misbehave as the plan says, and record what happened.
type use struct {
	*stage
	*trial

	mu    sync.Mutex
	calls map[visit]int
}

func (tr *trial) use(st *stage) *use { return &use{stage: st, trial: tr, calls: map[visit]int{}} }

// do is the step of one item.
func (u *use) do(ctx context.Context, it item) error { return u.doAll(ctx, []item{it}) }

// must is do for a function that can only fail by a panic.
func (u *use) must(it item) item {
	if err := u.do(context.Background(), it); err != nil {
		panic(err)
	}
	return it
}

// doAll is the step of a batch that succeeds or fails as a whole.
func (u *use) doAll(ctx context.Context, batch []item) error {
	return worst(u.call(ctx, batch, true))
}

// call returns an error for each item. If it is atomic, no item has its effect unless all do.
func (u *use) call(ctx context.Context, batch []item, atomic bool) []error {
	u.record(event{kind: began, stage: u.stage, items: slices.Clone(batch)})
	defer u.record(event{kind: returned, stage: u.stage})
	if u.latency > 0 {
		select {
		case <-time.After(u.latency):
		case <-ctx.Done():
			return slices.Repeat([]error{ctx.Err()}, len(batch))
		}
	}
	errs := make([]error, len(batch))
	for i, it := range batch {
		errs[i] = u.verdict(it)
	}
	for i, it := range batch {
		if errs[i] != nil || !atomic || worst(errs) == nil {
			u.recordResult(it, errs[i])
		}
	}
	return errs
}

// worst prefers an outage to poison, and poison to any other error.
func worst(errs []error) error {
	for _, matches := range []func(error) bool{isOutage, isPoison, func(err error) bool { return err != nil }} {
		if i := slices.IndexFunc(errs, matches); i >= 0 {
			return errs[i]
		}
	}
	return nil
}

func (u *use) verdict(it item) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	v := visit{u.stage, it.input, it.path}
	u.calls[v]++
	switch now := u.now(); {
	case now >= u.downFrom && now < u.downFrom+u.downFor:
		return delegate.Unavailable(errOutage)
	case u.poison.has(it.input) && !u.cured():
		// An unmarked refusal by a sender would be an outage.
		if u.badData || u.step == sendStep {
			return delegate.BadData(errPoison)
		}
		return errPoison
	case u.calls[v] <= u.flaky[it.input]:
		return errFlaky
	}
	return nil
}

func (u *use) recordResult(it item, err error) {
	kind := succeeded
	if err != nil {
		kind = failed
	}
	u.record(event{kind: kind, stage: u.stage, items: []item{it}, err: err})
}

func (u *use) note(format string, args ...any) {
	u.record(event{kind: noted, stage: u.stage, text: fmt.Sprintf(format, args...)})
}

// sender returns a sender whose verdicts are the stage's step.
func (u *use) sender() *streamtest.Sender[item] {
	sender := streamtest.NewSender[item](u.id)
	sender.Delay(u.latency)
	sender.KeyBy(func(it item) []byte { return strconv.AppendInt(nil, int64(it.key), 10) })
	sender.Refuse(func(it item) error {
		err := u.verdict(it)
		if errors.Is(err, errFlaky) && it.key%2 == 0 {
			err = fmt.Errorf("%w: %w", broker.ErrSharedRefusal, err)
		}
		u.recordResult(it, err)
		return err
	})
	return sender
}

// newEndpoint returns the dead-letter endpoint. It refuses a flaky input's letter outright.
func (tr *trial) newEndpoint() *streamtest.Endpoint {
	u := tr.use(&stage{operator: &operator{}, id: "dead letters", faults: tr.plan.deadLetters})
	endpoint := streamtest.NewEndpoint("dead")
	endpoint.Delay(u.latency)
	endpoint.Refuse(func(letter alo.Message) error {
		id, err := strconv.Atoi(string(letter.Value))
		if err == nil {
			err = u.verdict(item{input: id})
		}
		if err == nil {
			u.record(event{kind: taken, stage: u.stage, inputs: only(id)})
			return nil
		}
		u.note("refused %d: %v", id, err)
		if errors.Is(err, errFlaky) {
			return delegate.BadData(err)
		}
		return err
	})
	return endpoint
}

// takePoison is a delegator.
func (u *use) takePoison(_ context.Context, it item, cause error) error {
	if !isPoison(cause) {
		return cause
	}
	u.record(event{kind: taken, stage: u.stage, inputs: it.settledWith})
	return nil
}

func (u *use) branch(i int) stream.Branch[item, item] {
	return func(s items) items { return u.chain(s, u.branches[i]) }
}
