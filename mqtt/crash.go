package mqtt

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/fnv"
	"io/fs"
	"log/slog"
	"math"
	"slices"

	"github.com/aloestream/aloe/stream/broker"
)

const (
	// lostAcks is how many acks are taken to be lost with a process that had already sent them.
	lostAcks = 32
	// retainedSpan is for how many messages the conviction of a retained message is kept. That comes
	// again with each subscription, after whatever has queued up.
	retainedSpan = 1 << 16
	// retainedBit is set in the crash IDs of retained messages, and in no others.
	retainedBit = 1 << 63
)

// guardCrashes gives the inbox's lane its crash guard.
func (in *inbox) guardCrashes() {
	var notes broker.CrashNotes
	var store broker.CrashStore
	if f := in.sessionFiles; f.files != nil {
		stored, err := f.files.ReadFile(f.crashNotes)
		if err == nil {
			notes, err = broker.DecodeCrashNotes(stored)
		}
		if in.hasNotes = !notes.IsZero(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			in.out.Log(slog.LevelWarn, "could not read the crash notes, so they start afresh", slog.String("file", f.crashNotes), slog.Any("error", err))
		}
		span := int64(lostAcks)
		if slices.ContainsFunc(notes.Suspects, func(s broker.Suspect) bool { return s.ID&retainedBit != 0 }) {
			span = retainedSpan
		}
		store = broker.CrashStore{
			Save: in.saveNotes, FirstNew: in.firstNew.Load,
			Committed: func() int64 { return in.progress().Head - span },
		}
	}
	in.guard = in.lane.GuardCrashes(notes, store)
	in.guarded.Store(in)
}

// saveNotes stores the notes with the positions of the next connection, which begins at the first unacked message.
func (in *inbox) saveNotes(_ context.Context, notes broker.CrashNotes) error {
	if head := in.progress().Head; notes.Until > 0 {
		notes.Until = max(notes.Until-head, 0) + min(head, lostAcks)
	}
	notes.Suspects = slices.Clone(notes.Suspects)
	for i := range notes.Suspects {
		notes.Suspects[i].Position = 0
	}
	in.hasNotes = true
	return in.sessionFiles.files.WriteFile(in.sessionFiles.crashNotes, notes.Encode())
}

// releaseGuard notes that this process has not died in the latest lane, which has ended.
func (r *receiver) releaseGuard() {
	in := r.guarded.Swap(nil)
	if in == nil {
		return
	}
	defer in.guard.Close()
	if notes := in.guard.Release(); in.hasNotes {
		if err := in.saveNotes(context.Background(), notes); err != nil {
			in.out.Log(slog.LevelWarn, "could not store the crash notes", slog.Any("error", err))
		}
	}
}

// noteArrival finds the first new message. A broker sends the unacked ones again before any others, and flags them.
func (in *inbox) noteArrival(d *delivery) {
	if in.firstNew.Load() == math.MaxInt64 && !d.received.Duplicate && !d.received.Retain {
		in.firstNew.Store(d.position)
	}
}

// enter pushes one message, through the crash guard if guarded is set.
func (in *inbox) enter(d *delivery, guarded bool) bool {
	if guarded {
		return in.guard.Push(&d.message, &d.Delivery, d, d.position, d.crashID())
	}
	return in.lane.Push(&d.message, &d.Delivery, d)
}

// crashID returns what tells the message from others at each delivery: its topic, its payload, and the
// packet identifier, which a broker must keep. Only a retained message comes again under a new one.
// A first delivery has another ID than its repeats, so that it is never taken for an earlier message.
func (d *delivery) crashID() uint64 {
	m, h := &d.received, fnv.New64a()
	var delivery uint64
	switch {
	case m.Retain:
	case m.Duplicate:
		delivery = uint64(d.packetID)
	default:
		delivery = ^uint64(d.position)
	}
	_, _ = h.Write(append(append(binary.BigEndian.AppendUint64(nil, delivery), m.Topic...), 0))
	_, _ = h.Write(m.Payload)
	if m.Retain {
		return h.Sum64() | retainedBit
	}
	return h.Sum64() &^ retainedBit
}
