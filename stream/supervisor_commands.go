package stream

import (
	"cmp"
	"context"
	"log/slog"
)

func (u *supervised) start(ctx context.Context) error {
	// A life that is failing would take this start down with it.
	if err := u.await(ctx, func() bool { return u.instance == nil || !u.instance.leaving }); err != nil {
		return err
	}
	u.update(func() {
		if !u.closed {
			u.wanted, u.allowed, u.finished, u.failed = true, true, false, false
		}
	})
	var result error
	err := u.await(ctx, func() bool {
		switch {
		case u.closed:
			result = ErrNotRunning
		case u.failed:
			result = u.err
		case u.finished, u.instance != nil && u.instance.connected():
		case !u.due():
			result = ErrNotRunning
		default:
			return false
		}
		return true
	})
	return cmp.Or(err, result)
}

func (u *supervised) stop(ctx context.Context) error {
	var l *instance
	u.update(func() {
		l, u.wanted, u.failed = u.instance, false, false
		if l != nil {
			l.cancel() // before the pause ends, or an element could slip in
		}
		u.pause.Set(false)
	})
	if l == nil {
		return nil
	}
	if err := u.await(ctx, func() bool { return l.over }); err != nil {
		return err
	}
	return l.err
}

func (u *supervised) setPaused(paused bool) (err error) {
	var logged bool
	u.update(func() {
		if paused && (!u.wanted || u.finished || u.closed) {
			err = ErrNotRunning
			return
		}
		logged = u.begun && u.pause.Paused() != paused
		u.pause.Set(paused)
	})
	switch {
	case logged && paused:
		u.logError(context.Background(), slog.LevelInfo, "the stream is paused", nil)
	case logged:
		u.logError(context.Background(), slog.LevelInfo, "the stream is resumed", nil)
	}
	return err
}
