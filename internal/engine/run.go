package engine

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/ctxkey"
	"github.com/aloestream/aloe/internal/ratelog"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/observe"
)

// Options configure one run of a stream.
type Options struct {
	Name      string
	Grace     time.Duration
	Logger    *slog.Logger
	Observers []observe.Observer
	// Pause keeps new elements out of the stream while it is paused.
	Pause *syncx.Pauser
	// Attached and Connected, if set, tell a supervisor that the run has begun and that a source
	// has started.
	Attached  func(Supervised)
	Connected func()
}

// Supervised is a run as its supervisor sees it.
type Supervised interface {
	Status() observe.Status
	Evict(context.Context, alo.Position) error
}

// run is what all the subscriptions of one Run share.
type run struct {
	// slowPath is on while no step may be called without asking: for a suspension, or a turnstile.
	slowPath   syncx.Suspension
	suspension syncx.Suspension
	turnstile  atomic.Pointer[Turnstile]

	undoable sync.Map // the undo logs of the attempts under way, with their elements

	Options
	began   time.Time
	log     *ratelog.Logger
	monitor *monitor  // nil unless someone watches
	calls   *callList // nil unless a supervisor does

	values     context.Context // Run's context without its cancellation
	propagator any
	crashed    context.Context
	crash      context.CancelCauseFunc
	tables     tables
	routes     sync.Map // of *routeBranch, by RouteID
	sources    sync.Map // each source's function for this run
}

// Run calls subscribe with the env at the end of a stream, and returns once that subscription has
// fully ended. Cancelling ctx stops it.
func Run(ctx context.Context, options Options, subscribe func(Env) error) error {
	r := &run{Options: options, began: time.Now(), values: context.WithoutCancel(ctx), propagator: ctx.Value(ctxkey.Propagator{})}
	r.log = ratelog.New(r.Logger, r.Name)
	defer r.log.Close()

	r.crashed, r.crash = context.WithCancelCause(context.Background())
	defer r.crash(nil)
	stop, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.crashed, cancel)()
	defer r.watch(stop)()
	defer r.tables.close()

	err := r.subscribe(stop, nil, func(sub *Subscription) error {
		return subscribe(Env{Sub: sub, flush: func(lane.Reason) {}})
	})
	return cmp.Or(context.Cause(r.crashed), err)
}
