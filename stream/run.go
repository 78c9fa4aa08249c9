package stream

import (
	"context"
	"log/slog"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/observe"
)

const defaultGrace = 20 * time.Second

// RunOption configures one run of a stream.
type RunOption func(*engine.Options)

// WithGrace sets how long started work may go on after a stop has begun. The default is 20 s.
func WithGrace(d time.Duration) RunOption { return func(r *engine.Options) { r.Grace = d } }

// WithLogger sets the logger. The default is [slog.Default].
func WithLogger(logger *slog.Logger) RunOption { return func(r *engine.Options) { r.Logger = logger } }

// WithName names the stream in logs, metrics and traces.
func WithName(name string) RunOption { return func(r *engine.Options) { r.Name = name } }

// WithObserver adds an observer to the run.
func WithObserver(o observe.Observer) RunOption {
	return func(r *engine.Options) {
		if o != nil {
			r.Observers = append(r.Observers, o)
		}
	}
}

// Run subscribes to the stream and acks whatever reaches its end. It returns when the
// sources have ended, a failure is emitted, or ctx is cancelled.
//
// Cancelling ctx stops the intake. Started work goes on, with live contexts, for up to the
// grace period; open batches and sends are flushed; and the sources commit. Such a clean stop
// returns nil and leaves no goroutine behind. The error wraps [ErrGraceExpired] if the grace
// ran out, and [ErrInterrupted] if a finite stream was cut short.
func (s Stream[T]) Run(ctx context.Context, opts ...RunOption) error {
	return s.run(ctx, opts, func(e engine.Env) error {
		return s.subscribe(e.Acking(), func(_ *engine.Sequence, _ T, el *engine.Element) { el.Settle(alo.Processed, nil) })
	})
}

// run calls subscribe with the env at the end of the stream.
func (s Stream[T]) run(ctx context.Context, opts []RunOption, subscribe func(engine.Env) error) error {
	options := newOptions(opts)
	s = s.require(options.Grace >= 0, "the grace period %v is negative", options.Grace)
	return engine.Run(ctx, options, func(e engine.Env) error {
		e.Err = s.facts.Err
		return subscribe(e)
	})
}

func newOptions(opts []RunOption) engine.Options {
	options := engine.Options{Grace: defaultGrace, Pause: new(syncx.Pauser)}
	for _, opt := range opts {
		opt(&options)
	}
	return options
}

// Finally calls f each time that a subscription to the steps before it has ended, however
// it ended. By then every element is settled and the source has committed. Placed after
// [Stream.ResubscribeOnError], it is called once for the whole Run.
func (s Stream[T]) Finally(f func()) Stream[T] {
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		defer func() { _ = e.Sub.Callback("Finally", f) }()
		return s.subscribe(e, next)
	}).require(f != nil, "Finally was given a nil function")
}
