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
	"github.com/aloestream/aloe/stream/observe"
)

// supervised is one supervised definition. Commands and the signal only change what is wanted of
// it; its one goroutine starts a life whenever that calls for one.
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
	finished  bool          // the last life reached the end of its input
	failed    bool
	instance  *instance
	since     time.Time
	err       error
	signalErr error
}

// instance is the time from one start of a definition until its resources are released.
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
	status           func() observe.Status
	connected, ended bool
}

func (l *instance) ending() bool { return l.leaving || l.ctx.Err() != nil }

func (l *instance) connected() bool {
	return !l.ending() && !slices.ContainsFunc(l.copies, func(c copyState) bool { return !c.connected })
}

func newSupervised(d Definition) *supervised {
	return &supervised{Definition: d, changed: make(chan struct{}), wanted: true, allowed: d.signal == nil, since: time.Now()}
}

func (u *supervised) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("stream %s: %w", u.name, err)
}

func (u *supervised) due() bool { return u.wanted && u.allowed && !u.finished && !u.closed }

// update makes a change, stops a life that is no longer due, and wakes whoever waits.
func (u *supervised) update(change func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	change()
	if u.instance != nil && !u.due() {
		u.instance.cancel()
	}
	if l := u.instance; l != nil && l.ending() && l.endingSince.IsZero() {
		l.endingSince = time.Now()
	}
	close(u.changed)
	u.changed = make(chan struct{})
}

// await returns once done, which is called under the lock, holds or ctx has ended.
func (u *supervised) await(ctx context.Context, done func() bool) error {
	for {
		u.mu.Lock()
		ok, changed := done(), u.changed
		u.mu.Unlock()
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

func (u *supervised) supervise(ctx context.Context, opts []RunOption) error {
	u.log = ratelog.New(newOptions(opts).Logger, u.name)
	defer u.log.Close()

	u.update(func() { u.begun = true })
	var helpers sync.WaitGroup
	helpers.Go(func() {
		<-ctx.Done()
		u.update(func() { u.closed = true })
	})
	if u.signal != nil {
		helpers.Go(func() { u.follow(ctx) })
	}

	var unclean error
	for ctx.Err() == nil && u.await(ctx, u.due) == nil {
		if err := u.runOnce(ctx, opts); ctx.Err() != nil {
			unclean = err
		}
	}
	helpers.Wait()
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.failed {
		return u.err
	}
	return unclean
}

// runOnce runs the definition once, if it is still due.
func (u *supervised) runOnce(ctx context.Context, opts []RunOption) error {
	l := &instance{copies: make([]copyState, u.copies)}
	l.ctx, l.cancel = context.WithCancel(ctx)
	defer l.cancel()
	var due bool
	u.update(func() {
		if due = u.due() && ctx.Err() == nil; due {
			u.instance, u.since, u.err = l, time.Now(), nil
		}
	})
	if !due {
		return nil
	}
	u.logError(ctx, slog.LevelInfo, "starting the stream", nil)

	err := u.run(l.ctx, func(ctx context.Context, i int, p Pipeline) error {
		defer u.update(func() { l.copies[i].ended = true })
		return p.Run(ctx, append(slices.Clip(opts), u.option(l, i))...)
	}, func(err error) {
		u.update(func() {
			l.leaving = l.leaving || l.ctx.Err() == nil
			if err != nil {
				u.noteError(err)
			}
		})
	})

	var failed bool
	u.update(func() {
		u.instance, u.since, l.over, l.err = nil, time.Now(), true, err
		u.noteError(err)
		switch {
		case err != nil && u.wanted && (l.leaving || engine.IsFinal(err)):
			u.wanted, u.failed, failed = false, true, true
		case l.leaving && l.ctx.Err() == nil:
			u.finished = true
		}
	})
	switch {
	case failed:
		u.logError(ctx, slog.LevelError, "the stream has failed, and waits to be started", err)
	case err != nil:
		u.logError(ctx, slog.LevelWarn, "the stream has stopped, but not cleanly", err)
	default:
		u.logError(ctx, slog.LevelInfo, "the stream has stopped", nil)
	}
	return err
}

// noteError keeps an error of the present life, unless the signal has already failed the unit.
func (u *supervised) noteError(err error) {
	if !u.failed {
		u.err = err
	}
}

// option ties the run of one copy to the unit. It must come last.
func (u *supervised) option(l *instance, i int) RunOption {
	return func(r *engine.Options) {
		r.Name, r.Pause = u.name, &u.pause
		r.Attached = func(status func() observe.Status) { u.update(func() { l.copies[i].status = status }) }
		r.Connected = func() { u.update(func() { l.copies[i].connected = true }) }
	}
}

// follow passes the signal's verdicts on. Only a change counts, so that a start by command lasts.
func (u *supervised) follow(ctx context.Context) {
	var last bool
	err := engine.Safely(func() error {
		for run, err := range u.signal(ctx) {
			if ctx.Err() != nil {
				break
			}
			if errors.Is(err, ErrConfig) {
				return err
			}
			if err != nil {
				u.logError(ctx, slog.LevelWarn, "the stream's signal is in trouble", err)
			}
			if run != last {
				u.log.Log(ctx, slog.LevelInfo, "the stream's signal has changed", func() []slog.Attr {
					return []slog.Attr{slog.Bool("run", run)}
				})
			}
			u.update(func() {
				if u.signalErr = err; run != last {
					u.allowed, u.finished, last = run, false, run
				}
			})
		}
		return nil
	})
	if err != nil {
		err = fmt.Errorf("its signal: %w", err)
		u.update(func() { u.wanted, u.failed, u.err, u.signalErr, u.since = false, true, err, err, time.Now() })
		u.logError(ctx, slog.LevelError, "the stream has failed, and waits to be started", err)
	}
}

func (u *supervised) logError(ctx context.Context, level slog.Level, message string, err error) {
	u.log.Log(ctx, level, message, func() []slog.Attr {
		if err == nil {
			return nil
		}
		return []slog.Attr{slog.Any("error", err)}
	})
}
