package stream

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/ctxkey"
)

const defaultGrace = 20 * time.Second

// RunOption configures one run of a stream.
type RunOption func(*run)

// WithGrace sets how long started work may go on after a stop has begun. The default is 20 s.
func WithGrace(d time.Duration) RunOption { return func(r *run) { r.grace = d } }

// WithLogger sets the logger. The default is [slog.Default].
func WithLogger(logger *slog.Logger) RunOption { return func(r *run) { r.log.logger = logger } }

// WithName names the stream in logs, metrics and traces.
func WithName(name string) RunOption { return func(r *run) { r.name = name } }

// run is what all the subscriptions of one Run share.
type run struct {
	suspension suspension

	name      string
	began     time.Time
	grace     time.Duration
	log       limitedLog
	observers []Observer
	monitor   *monitor // nil unless someone watches
	pause     *pauser

	values     context.Context // Run's context without its cancellation
	propagator any
	crashed    context.Context
	crash      context.CancelCauseFunc
	sources    sync.Map // each source's function for this run
}

// Run subscribes to the stream and acks whatever reaches its end. It returns when the
// sources have ended, a failure is emitted, or ctx is cancelled.
//
// Cancelling ctx stops the intake. Started work goes on, with live contexts, for up to the
// grace period; open batches and sends are flushed; and the sources commit. Such a clean stop
// returns nil and leaves no goroutine behind. The error wraps [ErrGraceExpired] if the grace
// ran out, and [ErrInterrupted] if a finite stream was cut short.
func (s Stream[T]) Run(ctx context.Context, opts ...RunOption) error {
	return s.run(ctx, opts, func(e env) error {
		e.inline = true
		return s.subscribe(e, func(_ *sequence, _ T, el *element) { el.Settle(alo.Processed, nil) })
	})
}

// run calls subscribe with the env at the end of the stream.
func (s Stream[T]) run(ctx context.Context, opts []RunOption, subscribe func(env) error) error {
	r := &run{began: time.Now(), grace: defaultGrace, pause: new(pauser), values: context.WithoutCancel(ctx)}
	for _, opt := range opts {
		opt(r)
	}
	s = s.require(r.grace >= 0, "the grace period %v is negative", r.grace)
	r.propagator = ctx.Value(ctxkey.Propagator{})
	r.log.open(r.name)
	defer r.log.close()

	r.crashed, r.crash = context.WithCancelCause(context.Background())
	defer r.crash(nil)
	stop, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.crashed, cancel)()
	defer r.watch(stop)()

	err := r.subscribe(stop, nil, func(sub *subscription) error {
		return subscribe(env{sub: sub, err: s.facts.err, flush: func() {}, sweep: func() {}})
	})
	if crash := context.Cause(r.crashed); crash != nil {
		return crash
	}
	return err
}

// Finally calls f each time that a subscription to the steps before it has ended, however
// it ended. By then every element is settled and the source has committed. Placed after
// [Stream.ResubscribeOnError], it is called once for the whole Run.
func (s Stream[T]) Finally(f func()) Stream[T] {
	return derive(s, func(e env, next sink[T]) error {
		defer func() { _ = e.sub.callback("Finally", f) }()
		return s.subscribe(e, next)
	}).require(f != nil, "Finally was given a nil function")
}
