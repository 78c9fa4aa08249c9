package state

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/state/internal/index"
	"github.com/aloestream/aloe/stream/state/internal/stored"
)

const (
	// slotBytes is the most that an index takes for an entry, with the rounding of the key's bytes.
	slotBytes = 64
	// framingBytes bounds what the changelog has besides a key and its held value, and numericBytes the
	// JSON of a value that is held as it is.
	framingBytes, numericBytes = 64, 32 * stored.LargestNumeric
)

// store is what the partitions of one operator share, in one subscription.
type store[A any] struct {
	settings
	coder     *stored.Coder[A]
	outcomeOf func(alo.Handle) alo.Outcome
	layout    string
	// newShape returns the operator's own part of a partition.
	newShape func(*partition[A]) shape

	used, loading atomic.Int64 // the bytes of the partitions that are open, and of those that are being loaded
	partitions    sync.Map     // of *partition[A], by lane.Lane
}

// shape is how an operator arranges the cells of a partition. Its methods have the partition to themselves.
type shape interface {
	// load applies one record of the changelog.
	load(key, value []byte) error
	// opened follows the last call of load.
	opened()
	// prepare writes the changes since the last checkpoint.
	prepare()
	// drained says that the input has ended: for good, or until a later run.
	drained(final bool)
	closed()
}

// partition is the state of one lane.
type partition[A any] struct {
	*store[A]
	lane      lane.Lane
	changelog lane.Changelog // nil if the state is in memory alone
	maxRecord int
	shape     shape
	letters   deadLetters[A]

	mu      sync.Mutex
	bytes   int64
	account *atomic.Int64 // counts them in the store
	gone    bool
	busy    []string      // the keys that are being folded
	freed   chan struct{} // set while somebody waits for one of those
}

// cell is the value of one key, or of one key in one window.
type cell[A any] struct {
	held stored.Value[A]
	key  string
	// at is the start of its window, or else when it was last changed, in Unix nanoseconds.
	at           int64
	older, newer *cell[A] // by their last changes, if keys expire

	dirty, stored, deleted bool
}

// Key is for the index.
func (c *cell[A]) Key() string { return c.key }

// Store implements lane.Keeper.
func (s *store[A]) Store() lane.Store { return lane.Store{Name: s.name, Layout: s.layout} }

// Flush implements stream.Operator, which holds no elements.
func (*store[A]) Flush() {}

// HandleLaneEvent implements lane.Keeper. Neither Commit nor Abort needs anything: the changelog is in the
// source's transaction, and after an abort the lane is loaded anew.
func (s *store[A]) HandleLaneEvent(ctx context.Context, event lane.Event) error {
	switch e := event.(type) {
	case lane.Opened:
		return s.open(ctx, e.Lane)
	case lane.Prepare:
		s.each(e.Lanes, func(p *partition[A]) {
			if p.changelog != nil {
				p.letters.update()
				p.letters.known.prepare()
				p.shape.prepare()
			}
		})
	case lane.Drained:
		s.each(e.Lanes, func(p *partition[A]) { p.shape.drained(p.changelog == nil || !p.lane.Info().Storage.Continues()) })
	case lane.Closed:
		s.each(e.Lanes, func(p *partition[A]) {
			p.shape.closed()
			p.grow(-p.bytes)
			p.gone = true
			s.partitions.Delete(p.lane)
		})
	}
	return nil
}

func (s *store[A]) each(lanes []lane.Lane, f func(*partition[A])) {
	for _, l := range lanes {
		if found, ok := s.partitions.Load(l); ok {
			p := found.(*partition[A])
			p.mu.Lock()
			f(p)
			p.mu.Unlock()
		}
	}
}

func (s *store[A]) newPartition(l lane.Lane, account *atomic.Int64) *partition[A] {
	p := &partition[A]{store: s, lane: l, account: account, maxRecord: math.MaxInt}
	p.shape, p.letters.known = s.newShape(p), newKeyTable(p, letterPrefix, letterLifetime)
	return p
}

func (s *store[A]) open(ctx context.Context, l lane.Lane) (err error) {
	var p *partition[A]
	switch info := l.Info(); {
	case info.Storage != nil:
		p, err = s.load(ctx, l, info.Storage.Changelog(s.name))
	case info.System != "":
		err = configError(s.name, "%s has nowhere to keep it, and would not deliver its input again after a restart", info.System)
	default:
		p = s.newPartition(l, &s.used)
	}
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s.partitions.Store(l, p)
	p.shape.opened()
	return nil
}

// partitionOf returns the partition of an element, or the error that its step is to fail with.
func (s *store[A]) partitionOf(element alo.Handle) (*partition[A], error) {
	l, ok := lane.Of(element.Context())
	if !ok {
		return nil, configError(s.name, "an element was made of several partitions' records, so it has no state; "+
			"do not batch after ConcurrentByKey, Concurrent or Sequential and before this step")
	}
	found, ok := s.partitions.Load(l)
	if !ok {
		return nil, context.Canceled // its lane has closed
	}
	return found.(*partition[A]), nil
}

// checkRoom fails if the store cannot take so many more bytes. Even 0 may be too many, once [deadLetters] has grown.
func (s *store[A]) checkRoom(more int64) error {
	if s.used.Load()+more <= s.maxBytes {
		return nil
	}
	return configError(s.name, "%w: it would take more than %d bytes; raise state.MaxBytes, spread the partitions over more "+
		"processes, or keep keys for a shorter time", ErrFull, s.maxBytes)
}

// update is the outcome of one fold, which has yet to be applied.
type update[A any] struct {
	old    *cell[A]        // nil for a new key
	before stored.Value[A] // what old had
	after  stored.Value[A]
	action error // nil, ErrDelete or ErrUnchanged
}

func updateOf[A any](old *cell[A]) update[A] {
	if old == nil {
		return update[A]{}
	}
	return update[A]{old: old, before: old.held}
}

// fold completes u, and returns the fold's value and the bytes that the store would grow by. The partition is not locked.
func fold[T, A any](ctx context.Context, p *partition[A], u *update[A], key string, input T,
	f func(context.Context, A, T) (A, error)) (value A, growth int64, err error) {
	if value, err = p.read(u.before); err != nil {
		return value, 0, err
	}
	switch value, err = f(ctx, value, input); {
	case err == nil:
	case errors.Is(err, ErrDelete):
		u.action = ErrDelete
		u.after, _ = p.storable(key, value) // only a replay needs it
		return value, 0, nil
	case errors.Is(err, ErrUnchanged):
		u.action = ErrUnchanged
		return value, 0, nil
	default:
		return value, 0, err
	}
	if u.after, err = p.storable(key, value); err != nil {
		return value, 0, err
	}
	if growth = sizeOf(key, u.after); u.old != nil {
		growth -= sizeOf(key, u.before)
	}
	return value, growth, nil
}

// read fails only for a type whose own methods disagree.
func (s *store[A]) read(h stored.Value[A]) (A, error) {
	value, err := s.coder.Open(h)
	if err != nil {
		err = configError(s.name, "a value has not come back from its JSON: %v", err)
	}
	return value, err
}

// storable fails for a value that the changelog could not take.
func (p *partition[A]) storable(key string, value A) (stored.Value[A], error) {
	h, err := p.coder.Hold(value)
	if err != nil {
		return stored.Value[A]{}, err
	}
	size := framingBytes + len(key) + h.Len()
	if p.coder.Numeric() && size+numericBytes > p.maxRecord {
		size += len(p.coder.JSON(h))
	}
	if size > p.maxRecord {
		return stored.Value[A]{}, badData(ErrTooLarge, "they take %d bytes, and the changelog of store %q has room for %d", size, p.name, p.maxRecord)
	}
	return h, nil
}

func sizeOf[A any](key string, h stored.Value[A]) int64 {
	return int64(unsafe.Sizeof(cell[A]{})) + int64(slotBytes+len(key)+h.Extra())
}

// The methods below are called with the partition locked.

func (p *partition[A]) grow(bytes int64) {
	if bytes != 0 && !p.gone {
		p.bytes += bytes
		p.account.Add(bytes)
	}
}

// put gives c, or a new cell if that is nil, its value.
func (p *partition[A]) put(cells *index.Index[*cell[A]], c *cell[A], key string, value stored.Value[A]) *cell[A] {
	if c == nil {
		c = &cell[A]{key: strings.Clone(key), held: value} // the key may be part of a large payload
		cells.Add(c)
		p.grow(sizeOf(key, value))
		return c
	}
	p.grow(int64(value.Extra() - c.held.Extra()))
	c.held = value
	return c
}

// drop takes c out, and does not tell the changelog.
func (p *partition[A]) drop(cells *index.Index[*cell[A]], c *cell[A]) {
	cells.Delete(c.key)
	p.grow(-sizeOf(c.key, c.held))
	c.held, c.deleted = stored.Value[A]{}, true
}

// restore applies a record of the changelog, and returns the cell that it is about, if there is one.
func (p *partition[A]) restore(cells *index.Index[*cell[A]], key, value []byte) (*cell[A], error) {
	name := unsafe.String(unsafe.SliceData(key), len(key)) // put copies it
	c := cells.Get(name)
	if value == nil {
		if c != nil {
			p.drop(cells, c)
		}
		return c, nil
	}
	loaded, err := p.coder.Load(value)
	c = p.put(cells, c, name, loaded)
	c.stored = true
	return c, err
}

// changes is the cells of one table that the next checkpoint is to write.
type changes[A any] struct {
	*partition[A]
	dirty []*cell[A]
}

// touch has the next checkpoint write c.
func (p *changes[A]) touch(c *cell[A]) {
	if !c.dirty && p.changelog != nil && (c.stored || !c.deleted) {
		c.dirty, p.dirty = true, append(p.dirty, c)
	}
}

// writeDirty writes the cells that have changed, under the keys and with the values that the functions append.
func (p *changes[A]) writeDirty(appendKey, appendValue func([]byte, *cell[A]) []byte) {
	var key, value []byte
	for _, c := range p.dirty {
		if key = appendKey(key[:0], c); !c.deleted {
			value = appendValue(value[:0], c)
			p.changelog.Write(key, value)
		} else if c.stored {
			p.changelog.Write(key, nil)
		}
		c.dirty, c.stored = false, !c.deleted
	}
	clear(p.dirty)
	p.dirty = p.dirty[:0]
}
