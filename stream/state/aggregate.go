package state

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/state/internal/index"
	"github.com/aloestream/aloe/stream/state/internal/stored"
)

// How many expired keys are taken out for each record, and at each checkpoint. A limit keeps transactions small.
const expiredPerRecord, expiredPerCheckpoint = 2, 10_000

// Keyed is the new value of a key.
type Keyed[A any] struct {
	Key   string
	Value A
	// Deleted is set if the fold has returned Value with [ErrDelete].
	Deleted bool `json:",omitempty"`
}

// Aggregate folds each record into the value of its key, and emits the new value in the record's place. So
// order, acks and dead letters are those of a Map. A record that a later step gives up has still been folded.
// So the replay of its dead letter is not folded again, and emits the value that the key has by then.
//
// store names the state, and must stay the same from one release of the program to the next.
func Aggregate[T, A any](s stream.Stream[T], store string, key func(T) string,
	fold func(context.Context, A, T) (A, error), opts ...Option) stream.Stream[Keyed[A]] {
	return aggregate(s, "Aggregate", store, key, fold, opts, func(_ T, result Keyed[A]) Keyed[A] { return result })
}

// Deduplicate passes on the first record with each ID, and drops those that repeat it within the given time,
// by the clock. Unlike stream.Deduplicate it holds no record back, and remembers the IDs through restarts.
// An empty ID is bad data. If the first record becomes a dead letter later on, its replay is passed on too.
func Deduplicate[T any](s stream.Stream[T], store string, id func(T) string, within time.Duration, opts ...Option) stream.Stream[T] {
	see := func(_ context.Context, seen bool, record T) (bool, error) {
		switch {
		case id(record) == "": // or all records that lack an ID would be repeats of the first
			return false, errNoID
		case seen:
			return true, ErrUnchanged
		}
		return true, nil
	}
	return aggregate(s, "Deduplicate", store, id, see, append(slices.Clip(opts), ExpireAfter(within)), func(record T, _ Keyed[bool]) T { return record })
}

func aggregate[T, A, U any](s stream.Stream[T], operator, name string, key func(T) string,
	f func(context.Context, A, T) (A, error), opts []Option, output func(T, Keyed[A]) U) stream.Stream[U] {
	config, err := newSettings(operator, name, key != nil && f != nil, opts)
	if err != nil {
		return stream.FromSource(broker.Invalid[U](err))
	}
	coder, err := stored.NewCoder[A]()
	if err != nil {
		return stream.FromSource(broker.Invalid[U](configError(name, "%w", err)))
	}
	return stream.Operate(s, func(stage *stream.Stage[U]) stream.Operator[T] {
		op := &aggregator[T, A, U]{fold: f, output: output, store: &store[A]{settings: config, coder: coder, outcomeOf: stage.MessageOutcome, layout: "a value for each key"}}
		op.newShape = func(p *partition[A]) shape { return newKeyTable(p, keyPrefix, config.expiry) }
		op.turns = turns[T, A, U]{store: op.store, stage: stage, key: key, try: op.try}
		return op
	}, config.step...)
}

// aggregator is the operator of [Aggregate], for one subscription.
type aggregator[T, A, U any] struct {
	*store[A]
	turns  turns[T, A, U]
	fold   func(context.Context, A, T) (A, error)
	output func(T, Keyed[A]) U
}

// Push implements stream.Operator.
func (op *aggregator[T, A, U]) Push(a alo.Alo[T]) {
	t := op.turns.run(a)
	if t == nil {
		return
	}
	u := t.updates[0]
	// The key stays busy until its value has been passed on, so that a newer one cannot overtake it.
	defer func() {
		t.mu.Lock()
		op.turns.end(t)
	}()
	if u.action == ErrUnchanged { //nolint:errorlint // never wrapped
		a.Handle().Settle(alo.Dropped, nil)
		return
	}
	t.mu.Lock()
	if !t.repeat {
		if u.action != nil {
			t.deleted = u.after
		}
		t.shape.(*keyTable[A]).apply(t.key, u, t.time)
	}
	t.letters.follow(pendingFold[A]{a.Handle(), t.key, t.deleted})
	t.mu.Unlock()
	op.turns.stage.Emit(alo.Of(op.output(t.input, Keyed[A]{Key: t.key, Value: t.value, Deleted: u.action != nil}), a.Handle()))
}

func (op *aggregator[T, A, U]) try(ctx context.Context, t *turn[T, A]) (err error) {
	table := t.shape.(*keyTable[A])
	if op.expires {
		t.time = time.Now().UnixNano()
	}
	t.mu.Lock()
	t.updates = append(t.updates, updateOf(table.find(t.key, t.time)))
	t.mu.Unlock()
	if u := &t.updates[0]; t.repeat {
		if u.old == nil {
			u.before, u.action = t.deleted, ErrDelete
		}
		t.value, err = t.read(u.before)
		return err
	}
	var growth int64
	if t.value, growth, err = fold(ctx, t.partition, &t.updates[0], t.key, t.input, op.fold); err != nil {
		return err
	}
	if op.expires && op.checkRoom(growth) != nil { // an idle partition may be keeping expired keys
		for l := range op.partitions.Range {
			op.each([]lane.Lane{l.(lane.Lane)}, func(p *partition[A]) { p.shape.(*keyTable[A]).expire(t.time, expiredPerCheckpoint) })
		}
	}
	return op.checkRoom(growth)
}

// keyTable is the [shape] of an aggregate.
//
// In the changelog, a key is the prefix and the key. A value is the Unix millisecond of the last change, a space, and the JSON.
type keyTable[A any] struct {
	changes[A]
	prefix         string
	lifetime       time.Duration // 0 unless keys expire
	cells          index.Index[*cell[A]]
	oldest, newest *cell[A] // if keys expire
}

const keyPrefix = "k:"

func newKeyTable[A any](p *partition[A], prefix string, lifetime time.Duration) *keyTable[A] {
	return &keyTable[A]{changes: changes[A]{partition: p}, prefix: prefix, lifetime: lifetime}
}

// find returns the cell of a key, unless that has none or has expired.
func (k *keyTable[A]) find(key string, now int64) *cell[A] {
	c := k.cells.Get(key)
	if k.lifetime > 0 {
		if c != nil && k.expired(c, now) {
			k.remove(c)
			c = nil
		}
		k.expire(now, expiredPerRecord)
	}
	return c
}

func (k *keyTable[A]) expired(c *cell[A], now int64) bool {
	return time.Duration(now-c.at) >= k.lifetime
}

// expire takes out up to n keys. It stops at one that is being folded.
func (k *keyTable[A]) expire(now int64, n int) {
	for ; n > 0 && k.oldest != nil && k.expired(k.oldest, now) && !slices.Contains(k.busy, k.oldest.key); n-- {
		k.remove(k.oldest)
	}
}

func (k *keyTable[A]) apply(key string, u update[A], now int64) {
	switch {
	case u.action == nil:
		c := k.put(&k.cells, u.old, key, u.after)
		k.renew(c, now)
		k.touch(c)
	case u.old != nil:
		k.remove(u.old)
	}
}

func (k *keyTable[A]) remove(c *cell[A]) {
	k.unlink(c)
	k.drop(&k.cells, c)
	k.touch(c)
}

// renew makes c the newest cell.
func (k *keyTable[A]) renew(c *cell[A], at int64) {
	if c.at = at; k.lifetime == 0 {
		return
	}
	k.unlink(c)
	if c.older = k.newest; c.older != nil {
		c.older.newer = c
	} else {
		k.oldest = c
	}
	k.newest = c
}

func (k *keyTable[A]) unlink(c *cell[A]) {
	if c.older != nil {
		c.older.newer = c.newer
	} else if k.oldest == c {
		k.oldest = c.newer
	}
	if c.newer != nil {
		c.newer.older = c.older
	} else if k.newest == c {
		k.newest = c.older
	}
	c.older, c.newer = nil, nil
}

func (k *keyTable[A]) load(key, value []byte) (err error) {
	key, ok := bytes.CutPrefix(key, []byte(k.prefix))
	var millis int64
	if value != nil {
		var text []byte
		text, value, _ = bytes.Cut(value, []byte(" "))
		millis, err = strconv.ParseInt(string(text), 10, 64)
		ok = ok && err == nil && value != nil
	}
	if !ok {
		return errMalformed
	}
	c, err := k.restore(&k.cells, key, value)
	if value != nil {
		k.renew(c, millis*int64(time.Millisecond))
	} else if c != nil {
		k.unlink(c)
	}
	return err
}

func (k *keyTable[A]) prepare() {
	now := time.Now().UnixNano()
	k.expire(now, expiredPerCheckpoint)
	k.writeDirty(func(to []byte, c *cell[A]) []byte {
		return append(append(to, k.prefix...), c.key...)
	}, func(to []byte, c *cell[A]) []byte {
		if k.lifetime == 0 { // the time is kept all the same, so that expiry can be turned on later
			c.at = now
		}
		return append(append(strconv.AppendInt(to, c.at/int64(time.Millisecond), 10), ' '), k.coder.JSON(c.held)...)
	})
}

func (*keyTable[A]) opened()      {}
func (*keyTable[A]) drained(bool) {}
func (*keyTable[A]) closed()      {}
