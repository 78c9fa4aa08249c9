package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/aloestream/aloe/dlq/internal/ledger"
	"github.com/aloestream/aloe/dlq/letter"
)

// State says whether a letter still needs attention. No letter ever becomes open again.
type State = letter.State

// The states of a letter.
const (
	StateOpen      = letter.StateOpen      // nobody has dealt with it
	StateReplayed  = letter.StateReplayed  // its message has been sent back
	StateDismissed = letter.StateDismissed // it was closed without being sent
	// AnyState is for a [Filter] that selects letters in all the states. No letter has it.
	AnyState = letter.AnyState
)

// Status is a letter's state, and how it came about.
type Status = letter.Status

// MaxNoteBytes is the length of the longest note of a replay or a dismissal.
const MaxNoteBytes = 1000

func checkNote(note string) error {
	if len(note) > MaxNoteBytes || !utf8.ValidString(note) {
		return configError("the note must be UTF-8 text of at most %d bytes", MaxNoteBytes)
	}
	return nil
}

// purpose is what a call wants the states for.
type purpose int

const (
	toRead  purpose = iota
	toPlan          // Changes are made in memory alone.
	toWrite         // Changes are stored.
)

// states is what one call knows of the states of the letters within some spans.
type states struct {
	purpose purpose
	spans   []span
	// sent, unless nil, gathers the fingerprints of what has been sent after the time again.
	sent  fingerprints
	again time.Time
	// onChange, if set, is called after each change.
	onChange func()

	// queueName and queueID identify the queue. topicID is the ID of a topic, whose states outlive it.
	queueName, queueID, topicID string

	log   stateLog
	table ledger.Table
	// migrated has the marks of the progress of version 1 that has become states, and
	// unmigrated is the progress that still counts by itself.
	migrated   []string
	unmigrated []*oldSelection
}

// load reads the log. Somebody who may read the letters but not their states is warned, and
// sees every letter as open.
func (s *states) load(ctx context.Context, q *Queue) (err error) {
	if s.queueName, s.queueID, err = q.store.identify(ctx); err != nil {
		return err
	}
	if _, ok := q.store.(*topicStore); ok {
		s.topicID = s.queueID
	}
	s.log = q.store.openLog(func(text []byte) error {
		c, err := ledger.Decode(text, s.sent != nil)
		if err != nil {
			return mistake{err}
		}
		s.apply(c)
		return nil
	})
	if err = s.log.read(ctx); isDenied(err) && s.purpose != toWrite {
		q.warn(fmt.Errorf("letters that were replayed or dismissed are shown as open: %w", err))
		return nil
	}
	return err
}

func (s *states) apply(c *ledger.Change) {
	if s.sent != nil && (s.again.IsZero() || c.Time.After(s.again)) {
		for f := range slices.Chunk(c.Fingerprints, len(ledger.Fingerprint{})) {
			s.sent.add(ledger.Fingerprint(f))
		}
	}
	if c.TopicID != "" && s.topicID != "" && c.TopicID != s.topicID { // It was about an earlier topic of this name.
		return
	}
	if c.Migrated != "" {
		s.migrated = append(s.migrated, c.Migrated)
	}
	if within, ok := spanOf(s.spans, c.Partition); ok {
		s.table.Apply(c, within.start, within.end)
	}
	if s.onChange != nil {
		s.onChange()
	}
}

func spanOf(spans []span, partition int32) (span, bool) {
	for _, s := range spans {
		if s.partition == partition {
			return s, true
		}
	}
	return span{}, false
}

// fill sets the status of a letter of the queue, and the ID of the queue in which it has that.
func (s *states) fill(l *Letter) {
	l.Status, l.QueueID = s.table.Status(ledger.PlaceOf(l)), s.queueID
	for _, old := range s.unmigrated {
		if l.Status.State != StateReplayed && old.sent(l, l.Partition, l.Offset) {
			l.Status = old.status()
		}
	}
}

// update calls decide while nobody else can change a state, with the states as they then are.
// It stores what decide has added even if that fails, or if ctx has just ended.
func (s *states) update(ctx context.Context, decide func(*ledger.Changes) error) error {
	if s.purpose == toWrite {
		unlock, err := s.log.lock(ctx)
		if err != nil {
			return err
		}
		defer unlock()
	}
	var changes ledger.Changes
	err := decide(&changes)
	var lines [][]byte
	for _, c := range changes.List {
		c.TopicID = s.topicID
		if s.apply(c); s.purpose == toWrite {
			lines = append(lines, c.Encode())
		}
	}
	if len(lines) == 0 {
		return err
	}
	storing, cancel := outlast(ctx)
	defer cancel()
	return errors.Join(err, s.log.append(storing, lines))
}

// stopGrace is how long the work that is under way may take once its context has ended.
const stopGrace = 5 * time.Second

// outlast returns a context that ends stopGrace after ctx does.
func outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })
	return longer, func() { stop(); cancel() }
}

// changeTime returns the time for a change that is made now, as precise as a table keeps it.
func changeTime() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }
