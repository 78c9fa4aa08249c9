package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/ratelog"
	"github.com/aloestream/aloe/internal/syncx"
)

// supervised is one definition under a supervisor. Commands and the signal only change what is wanted of
// it; its one goroutine starts an instance whenever that calls for one.
type supervised struct {
	Definition
	pause syncx.Pauser
	log   *ratelog.Logger

	mu        sync.Mutex
	changed   chan struct{} // closed and replaced at every change
	begun     bool          // Run has begun
	closed    bool          // Run's context has ended
	wanted    bool          // not stopped by a command, and not failed
	allowed   bool          // the signal agrees, or has been overruled
	finished  bool          // the last instance reached the end of its input
	failed    bool
	instance  *instance
	since     time.Time
	err       error
	signalErr error
}

// instance lasts from one start of a definition until its resources are released.
type instance struct {
	ctx         context.Context // ends when it is told to stop
	cancel      context.CancelFunc
	copies      []copyState
	leaving     bool // it is ending, and nobody had told it to
	endingSince time.Time
	over        bool
	err         error
}

type copyState struct {
	run              engine.Supervised
	connected, ended bool
}

func (in *instance) ending() bool { return in.leaving || in.ctx.Err() != nil }

func (in *instance) connected() bool {
	return !in.ending() && !slices.ContainsFunc(in.copies, func(c copyState) bool { return !c.connected })
}

func newSupervised(def Definition) *supervised {
	return &supervised{Definition: def, changed: make(chan struct{}), wanted: true, allowed: def.signal == nil, since: time.Now()}
}

func (d *supervised) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("stream %s: %w", d.name, err)
}

func (d *supervised) due() bool { return d.wanted && d.allowed && !d.finished && !d.closed }

// update makes a change, stops an instance that is no longer due, and wakes whoever waits.
func (d *supervised) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	if d.instance != nil && !d.due() {
		d.instance.cancel()
	}
	if in := d.instance; in != nil && in.ending() && in.endingSince.IsZero() {
		in.endingSince = time.Now()
	}
	close(d.changed)
	d.changed = make(chan struct{})
}

// await returns once done, which is called under the lock, holds or ctx has ended.
func (d *supervised) await(ctx context.Context, done func() bool) error {
	for {
		d.mu.Lock()
		ok, changed := done(), d.changed
		d.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (d *supervised) supervise(ctx context.Context, opts []RunOption) error {
	d.log = ratelog.New(newOptions(opts).Logger, d.name)
	defer d.log.Close()

	d.update(func() { d.begun = true })
	var helpers sync.WaitGroup
	helpers.Go(func() {
		<-ctx.Done()
		d.update(func() { d.closed = true })
	})
	if d.signal != nil {
		helpers.Go(func() { d.follow(ctx) })
	}

	var unclean error
	for ctx.Err() == nil && d.await(ctx, d.due) == nil {
		if err := d.runOnce(ctx, opts); ctx.Err() != nil {
			unclean = err
		}
	}
	helpers.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failed {
		return d.err
	}
	return unclean
}

// runOnce runs the definition once, if it is still due.
func (d *supervised) runOnce(ctx context.Context, opts []RunOption) error {
	in := &instance{copies: make([]copyState, d.copies)}
	in.ctx, in.cancel = context.WithCancel(ctx)
	defer in.cancel()
	var due bool
	d.update(func() {
		if due = d.due() && ctx.Err() == nil; due {
			d.instance, d.since, d.err = in, time.Now(), nil
		}
	})
	if !due {
		return nil
	}
	d.logError(ctx, slog.LevelInfo, "starting the stream", nil)

	err := d.run(in.ctx, func(ctx context.Context, i int, p Pipeline) error {
		defer d.update(func() { in.copies[i].ended = true })
		return p.Run(ctx, append(slices.Clip(opts), d.option(in, i))...)
	}, func(err error) {
		d.update(func() {
			in.leaving = in.leaving || in.ctx.Err() == nil
			if err != nil {
				d.noteError(err)
			}
		})
	})

	var failed bool
	d.update(func() {
		d.instance, d.since, in.over, in.err = nil, time.Now(), true, err
		d.noteError(err)
		switch {
		case errors.Is(err, engine.ErrStepStuck) && !engine.RulesOutRestart(err): // it is still due, and so starts again
		case err != nil && d.wanted && (in.leaving || engine.RulesOutRestart(err)):
			d.wanted, d.failed, failed = false, true, true
		case in.leaving && in.ctx.Err() == nil:
			d.finished = true
		}
	})
	switch {
	case failed:
		d.logError(ctx, slog.LevelError, "the stream has failed, and waits to be started", err)
	case err != nil:
		d.logError(ctx, slog.LevelWarn, "the stream has stopped, but not cleanly", err)
	default:
		d.logError(ctx, slog.LevelInfo, "the stream has stopped", nil)
	}
	return err
}

// noteError keeps an error of the present instance, unless the signal has already failed the definition.
func (d *supervised) noteError(err error) {
	if !d.failed {
		d.err = err
	}
}

// option ties the run of one copy to the definition. It must come last.
func (d *supervised) option(in *instance, i int) RunOption {
	return func(r *engine.Options) {
		r.Name, r.Pause = d.name, &d.pause
		r.Attached = func(run engine.Supervised) { d.update(func() { in.copies[i].run = run }) }
		r.Connected = func() { d.update(func() { in.copies[i].connected = true }) }
	}
}

// follow passes the signal's verdicts on. Only a change counts, so that a start by command lasts.
func (d *supervised) follow(ctx context.Context) {
	var last bool
	err := engine.Safely(func() error {
		for run, err := range d.signal(ctx) {
			if ctx.Err() != nil {
				break
			}
			if errors.Is(err, ErrConfig) {
				return err
			}
			if err != nil {
				d.logError(ctx, slog.LevelWarn, "the stream's signal is in trouble", err)
			}
			if run != last {
				d.log.Log(ctx, slog.LevelInfo, "the stream's signal has changed", func() []slog.Attr {
					return []slog.Attr{slog.Bool("run", run)}
				})
			}
			d.update(func() {
				if d.signalErr = err; run != last {
					d.allowed, d.finished, last = run, false, run
				}
			})
		}
		return nil
	})
	if err != nil {
		err = fmt.Errorf("its signal: %w", err)
		d.update(func() { d.wanted, d.failed, d.err, d.signalErr, d.since = false, true, err, err, time.Now() })
		d.logError(ctx, slog.LevelError, "the stream has failed, and waits to be started", err)
	}
}

func (d *supervised) logError(ctx context.Context, level slog.Level, message string, err error) {
	d.log.Log(ctx, level, message, func() []slog.Attr {
		if err == nil {
			return nil
		}
		return []slog.Attr{slog.Any("error", err)}
	})
}
