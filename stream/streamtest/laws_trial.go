package streamtest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
)

// maxRuns is far more than the failures and the upsets of a plan can call for.
const maxRuns = 1000

var errInjected = errors.New("failure injected by streamtest")

// trial is the running of one plan. This file drives the stream; laws_judge.go watches it.
type trial[T, U any] struct {
	laws   Laws[T, U]
	plan   *plan
	source *Source[T]
	acks   sync.WaitGroup

	mu      sync.Mutex
	cancel  context.CancelFunc // of the present Run
	through []bool             // by input
	newest  map[sequence]int   // the last input to get through
	breach  *breach
}

func (tr *trial[T, U]) run(operator func(stream.Stream[T]) stream.Stream[U]) {
	before := goroutines()
	tr.source, tr.cancel = NewOpenSource[T](), func() {}
	tr.through, tr.newest = make([]bool, len(tr.plan.inputs)), map[sequence]int{}
	in := tr.source.Stream()
	if tr.plan.handling == delegating {
		in = in.AddErrorDelegation(delegate.Func[T](takeInjected[T]))
	}
	out := cover(tr.plan, operator(in).Consume(tr.downstream, stream.Named("downstream")))

	messages := make([]Message[T], len(tr.plan.inputs))
	for n, input := range tr.plan.inputs {
		messages[n] = Message[T]{Value: tr.laws.Input(n), Lane: input.lane, Key: fmt.Append(nil, n)}
	}
	var script sync.WaitGroup
	script.Go(func() { tr.feed(messages) })
	script.Go(tr.upset)
	for runs := 0; !tr.over(); runs++ {
		if runs == maxRuns {
			tr.judgeAcked(fmt.Sprintf("after %d runs", runs))
			break
		}
		tr.runOnce(out)
		time.Sleep(tick)
	}
	script.Wait()
	if tr.plan.abrupt {
		time.Sleep(stopLimit) // Run does not wait for work that ignores a cancellation
	}
	tr.judgeGoroutines(before)
}

func takeInjected[T any](_ context.Context, _ T, cause error) error {
	if injected(cause) {
		return nil
	}
	return cause
}

// injected goes by the text, since an operator need not wrap the errors that it reports.
func injected(err error) bool { return strings.Contains(err.Error(), errInjected.Error()) }

func (tr *trial[T, U]) over() bool {
	elements := tr.source.Elements()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.breach != nil || len(elements) == len(tr.plan.inputs) &&
		!slices.ContainsFunc(elements, func(e Element[T]) bool { return !e.Outcome.Acked() })
}

func (tr *trial[T, U]) feed(messages []Message[T]) {
	for n, m := range messages {
		time.Sleep(tr.plan.inputs[n].after)
		tr.source.AddMessages(m)
	}
	tr.source.Close()
}

func (tr *trial[T, U]) upset() {
	for _, u := range tr.plan.upsets {
		time.Sleep(u.after)
		switch u.kind {
		case cancellation:
			tr.mu.Lock()
			tr.cancel()
			tr.mu.Unlock()
		case lostConnection:
			tr.source.Fail(errInjected)
		case revocation:
			tr.source.Revoke(u.lane, tr.plan.grace)
			time.Sleep(tick)
			tr.judgeSettled("its lane was revoked", func(e Element[T]) bool { return e.Lane == u.lane })
			tr.source.Assign(u.lane)
		}
	}
}

func (tr *trial[T, U]) runOnce(out stream.Stream[U]) {
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), faultKey{}, tr.fault))
	defer cancel()
	tr.mu.Lock()
	tr.cancel = cancel
	tr.mu.Unlock()
	defer time.AfterFunc(runLimit, func() {
		tr.judgeAcked("an hour after the input had ended")
		cancel()
	}).Stop()

	var err error
	opts := []stream.RunOption{stream.WithGrace(tr.plan.grace), stream.WithLogger(slog.New(slog.DiscardHandler))}
	if tr.plan.byHand {
		err = out.Subscribe(ctx, tr.ackLater, opts...)
	} else {
		err = out.Run(ctx, opts...)
	}
	tr.acks.Wait()
	tr.judgeError(err)
}

// fault is what [Fault] does in this trial.
func (tr *trial[T, U]) fault(ctx context.Context) error {
	inputs := inputOf(ctx)
	if len(inputs) == 0 {
		return nil
	}
	err := tr.behave(ctx, &tr.plan.inputs[inputs[0]].own)
	tr.judgeUnacked(ctx, inputs, "the operator was still working on it")
	if err != nil && tr.plan.handling.givesUp() { // its lane goes on, and it comes again if no checkpoint covers that
		tr.mu.Lock()
		defer tr.mu.Unlock()
		tr.through[inputs[0]] = true
	}
	return err
}

// downstream is the step after the operator.
func (tr *trial[T, U]) downstream(ctx context.Context, u U) error {
	inputs := tr.inputsOf(ctx, u)
	if len(inputs) == 0 {
		return nil
	}
	err := tr.behave(ctx, &tr.plan.inputs[inputs[0]].downstream)
	tr.judgeUnacked(ctx, inputs, "its output was still in the next step")
	if ctx.Err() == nil && (err == nil || tr.plan.handling.givesUp()) {
		tr.judgeOrder(inputs)
	}
	return err
}

func (tr *trial[T, U]) ackLater(a alo.Alo[U]) {
	inputs := tr.inputsOf(a.Context(), a.Value())
	if len(inputs) == 0 {
		a.Ack()
		return
	}
	tr.acks.Go(func() {
		pause(a.Context(), tr.plan.inputs[inputs[0]].ackAfter)
		tr.judgeUnacked(a.Context(), inputs, "its output was not yet acked")
		a.Ack()
	})
}

func (tr *trial[T, U]) behave(ctx context.Context, b *behaviour) error {
	pause(ctx, b.takes)
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if ctx.Err() != nil || b.failures == 0 {
		return ctx.Err()
	}
	b.failures--
	return errInjected
}
