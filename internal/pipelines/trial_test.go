package pipelines

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

const (
	// calm is when every disruption and outage of a plan is over.
	calm = 15 * time.Second
	// deadline is when every input must have been acked.
	deadline = 20 * time.Minute
	// downtime is the time between two runs.
	downtime  = 500 * ms
	lastGrace = 20 * time.Second
	// definition is the name under which a supervisor runs the pipeline.
	definition = "trial"
)

// trial is one run of a plan.
type trial struct {
	plan     *plan
	start    time.Time
	sources  []*streamtest.Source[item]
	endpoint *streamtest.Endpoint
	// curable is set if poison can stall the pipeline. It is then cured once all is calm.
	curable bool

	mu         sync.Mutex
	history    []event
	acked      set
	supervisor *stream.Supervisor
}

// runPlan returns the history of a trial.
func runPlan(t *testing.T, p *plan) (history []event) {
	tr := &trial{plan: p, curable: slices.ContainsFunc(p.allStages(), func(st *stage) bool { return st.stalls })}
	defer func() {
		// This is how synctest reports goroutines that will never end.
		if value := recover(); value != nil {
			tr.history = append(tr.history, event{kind: leaked, text: fmt.Sprint(value, "\n", stacksInBubbles())})
		}
		history = tr.history
	}()
	synctest.Test(t, func(*testing.T) { tr.run() })
	return nil
}

func stacksInBubbles() string {
	all := make([]byte, 1<<20)
	stacks := strings.Split(string(all[:runtime.Stack(all, true)]), "\n\n")
	return strings.Join(slices.DeleteFunc(stacks, func(s string) bool { return !strings.Contains(s, "synctest bubble") }), "\n\n")
}

func (tr *trial) run() {
	tr.start, tr.endpoint = time.Now(), tr.newEndpoint()
	var merged []items
	for _, chain := range tr.plan.sources {
		source := streamtest.NewOpenSource[item]()
		if tr.plan.checkpoints {
			source.WithCheckpoints()
		} else if tr.plan.requeues() {
			source.AsQueue()
		}
		tr.sources, merged = append(tr.sources, source), append(merged, tr.chain(source.Stream(), chain))
	}
	pipeline := merged[0]
	if len(merged) > 1 {
		pipeline = stream.Merge(merged...)
	}
	pipeline = tr.chain(pipeline, tr.plan.stages)

	var background sync.WaitGroup
	defer background.Wait()
	background.Go(tr.produce)
	for _, d := range tr.plan.timeline {
		background.Go(func() { tr.disrupt(d) })
	}
	for _, d := range tr.plan.timeline {
		if d.kind == restart {
			tr.keepRunning(pipeline, d.patience, func() { tr.sleepUntil(d.at) })
		}
	}
	tr.keepRunning(pipeline, lastGrace, func() {
		for tr.now() < deadline && len(tr.noteAcks().members()) < len(tr.plan.inputs) {
			time.Sleep(time.Second)
			for source := 0; tr.plan.checkpoints && source < len(tr.sources); source++ {
				tr.checkpoint(disruption{kind: checkpoint, source: source, patience: time.Second})
			}
		}
		if tr.now() >= deadline {
			tr.say("the deadline has passed, with these goroutines:\n%s", stacksInBubbles())
		}
	})
}

func (tr *trial) chain(s items, stages []*stage) items {
	for _, st := range stages {
		s = st.build(s, tr.use(st))
	}
	return s
}

func (tr *trial) now() time.Duration { return time.Since(tr.start) }

func (tr *trial) sleepUntil(at time.Duration) { time.Sleep(at - tr.now()) }

func (tr *trial) cured() bool { return tr.curable && tr.now() >= calm }

func (tr *trial) produce() {
	for id, in := range tr.plan.inputs {
		tr.sleepUntil(in.arrival)
		tr.sources[in.source].AddMessages(streamtest.Message[item]{
			Value: newItem(id, in), Lane: int32(in.lane), Payload: []byte(strconv.Itoa(id)),
		})
	}
}

func (tr *trial) disrupt(d disruption) {
	tr.sleepUntil(d.at)
	source := tr.sources[d.source]
	switch d.kind {
	case rebalance:
		tr.say("revoking lane %d of source %d, with a timeout of %v", d.lane, d.source, d.patience)
		source.Revoke(int32(d.lane), d.patience)
		time.Sleep(d.length)
		tr.say("assigning lane %d of source %d", d.lane, d.source)
		source.Assign(int32(d.lane))
	case rewind:
		tr.say("rewinding lane %d of source %d", d.lane, d.source)
		source.Rewind(int32(d.lane))
	case checkpoint, abort:
		tr.checkpoint(d)
	case disconnect:
		tr.say("disconnecting source %d", d.source)
		source.Fail(errDisconnected)
	case pause:
		tr.mu.Lock()
		supervisor := tr.supervisor
		tr.mu.Unlock()
		if supervisor != nil && supervisor.Pause(definition) == nil {
			tr.say("paused")
			time.Sleep(d.length)
			tr.say("resuming: %v", supervisor.Resume(definition))
		}
	case restart: // The runs are started and stopped by run.
	}
}

func (tr *trial) checkpoint(d disruption) {
	ctx, cancel := context.WithTimeout(context.Background(), d.patience)
	defer cancel()
	if source := tr.sources[d.source]; d.kind == abort {
		tr.say("aborted a checkpoint of lane %d of source %d: %v", d.lane, d.source, source.AbortCheckpoint(ctx, int32(d.lane)))
	} else {
		tr.say("made a checkpoint of source %d: %v", d.source, source.Checkpoint(ctx))
	}
}

// keepRunning runs the pipeline, and again whenever it fails, until wait has returned.
func (tr *trial) keepRunning(pipeline items, grace time.Duration, wait func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		wait()
		tr.say("stopping, with a grace of %v", grace)
		stop()
	}()
	for ctx.Err() == nil {
		tr.record(event{kind: runBegan})
		err := tr.runOnce(ctx, pipeline, stream.WithGrace(grace), stream.WithLogger(slog.New(resubscriptions{trial: tr})))
		tr.explain(err)
		tr.record(event{kind: runEnded, err: err})
		time.Sleep(downtime)
		for _, e := range tr.elements() {
			if e.Deliveries > 0 && e.Outcome == 0 {
				tr.record(event{kind: unsettled, inputs: only(e.Value.input)})
			}
		}
	}
}

// runOnce uses a supervisor only if the plan needs one, because a watched stream takes other paths.
func (tr *trial) runOnce(ctx context.Context, pipeline items, opts ...stream.RunOption) error {
	if !tr.plan.has(pause) {
		return pipeline.Run(ctx, opts...)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	supervisor, err := stream.NewSupervisor(stream.Define(definition, pipeline,
		func(_ context.Context, pipeline items, setup *stream.Setup) (stream.Pipeline, error) {
			setup.Defer(stop)
			return pipeline, nil
		}))
	if err != nil {
		return err
	}
	tr.mu.Lock()
	tr.supervisor = supervisor
	tr.mu.Unlock()
	return supervisor.Run(ctx, opts...)
}

// explain records the end of a subscription that nothing in the plan accounts for.
func (tr *trial) explain(err error) {
	reasons := []error{nil, errFlaky, errPoison, errOutage, errDisconnected, stream.ErrInactive, stream.ErrGraceExpired}
	if !slices.ContainsFunc(reasons, func(reason error) bool { return errors.Is(err, reason) }) {
		tr.record(event{kind: broke, err: err})
	}
}

// resubscriptions is a log handler. Only the log tells why ResubscribeOnError subscribed again.
type resubscriptions struct{ trial *trial }

func (h resubscriptions) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h resubscriptions) WithGroup(string) slog.Handler      { return h }

func (resubscriptions) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelError
}

func (h resubscriptions) Handle(_ context.Context, r slog.Record) error {
	for attr := range r.Attrs {
		if err, ok := attr.Value.Any().(error); ok {
			h.trial.record(event{kind: noted, text: r.Message, err: err})
			h.trial.explain(err)
		}
	}
	return nil
}

func (tr *trial) say(format string, args ...any) {
	tr.record(event{kind: noted, text: fmt.Sprintf(format, args...)})
}

// record adds an event to the history, after any acks that came before it.
func (tr *trial) record(e event) {
	tr.noteAcks()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	e.at = tr.now()
	tr.history = append(tr.history, e)
}

// noteAcks records the acks that are new, and returns all. It asks the sources, because a hook
// would be one more operator in every pipeline.
func (tr *trial) noteAcks() set {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, e := range tr.elements() {
		if !e.Acked() || tr.acked.has(e.Value.input) {
			continue
		}
		kind := finished
		switch e.Outcome {
		case alo.Skipped:
			kind = skipped
		case alo.Moved:
			kind = moved
		}
		tr.acked |= only(e.Value.input)
		tr.history = append(tr.history, event{at: tr.now(), kind: kind, inputs: only(e.Value.input)})
	}
	return tr.acked
}

func (tr *trial) elements() []streamtest.Element[item] {
	all := tr.sources[0].Elements()
	for _, source := range tr.sources[1:] {
		all = append(all, source.Elements()...)
	}
	return all
}
