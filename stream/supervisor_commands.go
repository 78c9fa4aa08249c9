package stream

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/aloestream/aloe/alo"
)

func (d *supervised) start(ctx context.Context) error {
	// An instance that is failing would take this start down with it.
	if err := d.await(ctx, func() bool { return d.instance == nil || !d.instance.leaving }); err != nil {
		return err
	}
	d.update(func() {
		if !d.closed {
			d.wanted, d.allowed, d.finished, d.failed = true, true, false, false
		}
	})
	var result error
	err := d.await(ctx, func() bool {
		switch {
		case d.closed:
			result = ErrNotRunning
		case d.failed:
			result = d.err
		case d.finished, d.instance != nil && d.instance.connected():
		case !d.due():
			result = ErrNotRunning
		default:
			return false
		}
		return true
	})
	return cmp.Or(err, result)
}

func (d *supervised) stop(ctx context.Context) error {
	var in *instance
	d.update(func() {
		in, d.wanted, d.failed = d.instance, false, false
		if in != nil {
			in.cancel() // before the pause ends, or an element could slip in
		}
		d.pause.Set(false)
	})
	if in == nil {
		return nil
	}
	if err := d.await(ctx, func() bool { return in.over }); err != nil {
		return err
	}
	return in.err
}

func (d *supervised) setPaused(paused bool) (err error) {
	var logged bool
	d.update(func() {
		if paused && (!d.wanted || d.finished || d.closed) {
			err = ErrNotRunning
			return
		}
		logged = d.begun && d.pause.Paused() != paused
		d.pause.Set(paused)
	})
	switch {
	case logged && paused:
		d.logError(context.Background(), slog.LevelInfo, "the stream is paused", nil)
	case logged:
		d.logError(context.Background(), slog.LevelInfo, "the stream is resumed", nil)
	}
	return err
}

func (d *supervised) evict(ctx context.Context, at alo.Position) error {
	var copies []copyState
	d.update(func() {
		if d.instance != nil {
			copies = slices.Clone(d.instance.copies)
		}
	})
	err := ErrNotRunning
	for _, c := range copies {
		if c.run == nil || c.ended {
			continue
		}
		if err = c.run.Evict(ctx, at); !errors.Is(err, ErrNoSuchElement) {
			break
		}
	}
	return err
}
