package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

// tableCopy is one reading of a table's topic, from its start until a failure, or until nobody needs it.
type tableCopy[T any] struct {
	table         *Table[T]
	stop          context.CancelFunc
	loaded, ended chan struct{}
	err           error // is set before ended closes
	reading       tableObserver

	mu    sync.RWMutex
	rows  map[string]tableRow[T]
	bytes int64
	// deleted is set while the table loads, when another partition may still have an older value of a deleted key.
	// It is outside the limit, since the keys that a topic has once had say nothing of the table's size.
	deleted map[keyHash]rowVersion
}

// tableRow is the latest record of a key.
type tableRow[T any] struct {
	value   T
	err     error // if it could not be decoded, or is a tombstone
	bytes   int32
	version rowVersion
}

// rowVersion says which of two records of a key is the later. A key that is in two partitions, because their
// number has changed, goes by the timestamps.
type rowVersion struct {
	partition int32
	millis    int64
}

func (v rowVersion) outlasts(next rowVersion) bool {
	return v.partition != next.partition && v.millis > next.millis
}

// keyHash is long enough to stand for its key.
type keyHash [2]uint64

var keySeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func hashOfKey(key []byte) keyHash {
	return keyHash{maphash.Bytes(keySeeds[0], key), maphash.Bytes(keySeeds[1], key)}
}

// errDeleted marks a tombstone.
var errDeleted = errors.New("deleted")

func startTableCopy[T any](t *Table[T], logger *slog.Logger) *tableCopy[T] {
	ctx, stop := context.WithCancel(context.Background())
	c := &tableCopy[T]{table: t, stop: stop, loaded: make(chan struct{}), ended: make(chan struct{}), rows: map[string]tableRow[T]{}, deleted: map[keyHash]rowVersion{}}
	go func() {
		defer close(c.ended)
		defer stop()
		c.err = c.run(ctx, stream.WithLogger(logger), stream.WithName("table "+t.topic), stream.WithObserver(&c.reading))
	}()
	return c
}

func (c *tableCopy[T]) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// run reads what the topic has, and then follows it. The source outlasts outages by itself.
func (c *tableCopy[T]) run(ctx context.Context, opts ...stream.RunOption) error {
	selection, reached := Selection{Topics: []string{c.table.topic}, Bounded: true}, map[TopicPartition]int64{}
	if err := c.fill(Read(c.table.config, selection), reached).Run(ctx, opts...); err != nil {
		return err
	}
	if err := checkRetention(ctx, c.table.config, c.table.topic); err != nil {
		return err
	}
	c.mu.Lock()
	c.deleted = nil
	c.mu.Unlock()
	c.table.publish(c)
	close(c.loaded)

	selection.Bounded, selection.FromOffsets = false, reached
	return c.fill(Read(c.table.config, selection), map[TopicPartition]int64{}).Run(ctx, opts...)
}

// fill returns a stream that applies the records, and notes in reached the next offset of each partition.
func (c *tableCopy[T]) fill(records stream.Stream[*Record], reached map[TopicPartition]int64) stream.Stream[Decoded[T]] {
	values := stream.FilterMap(records, func(_ context.Context, r *Record) (*Record, bool, error) {
		c.mu.Lock()
		reached[TopicPartition{r.Topic, r.Partition}] = r.Offset + 1
		c.mu.Unlock()
		if r.Key == nil || r.Value == nil {
			return nil, false, c.put(r, tableRow[T]{err: errDeleted})
		}
		r.Value = bytes.Clone(r.Value) // a value that points into it must not keep a whole fetch in memory
		return r, true, nil
	}, stream.Named("Table"))
	decoded := c.table.decode(values).OnError(delegate.Skip().Publish(func(_ context.Context, f delegate.Failure) {
		m := f.Source
		// The cause is not wrapped, since no record that looks this key up is at fault.
		err := delegate.Unavailable(fmt.Errorf("kafka: the table's value from %v cannot be decoded: %s", m.Position, f.Err.Error()))
		_ = c.put(&Record{Key: m.Key, Partition: m.Partition, Timestamp: m.Timestamp}, tableRow[T]{err: err}) // the next record finds the table full
	}))
	return decoded.Consume(func(_ context.Context, d Decoded[T]) error { return c.put(d.Record, tableRow[T]{value: d.Value}) }, stream.Named("Table"))
}

// put makes r the latest record of its key.
func (c *tableCopy[T]) put(r *Record, row tableRow[T]) error {
	const slotBytes = 48
	row.version = rowVersion{r.Partition, r.Timestamp.UnixMilli()}
	row.bytes = int32(slotBytes + int(unsafe.Sizeof(row)) + len(r.Key) + len(r.Value))
	c.mu.Lock()
	defer c.mu.Unlock()
	old, known := c.rows[string(r.Key)]
	if !known && len(c.deleted) > 0 {
		old.version, known = c.deleted[hashOfKey(r.Key)]
	}
	switch {
	case r.Key == nil || known && old.version.outlasts(row.version):
	case row.err == errDeleted: //nolint:errorlint // never wrapped
		if c.deleted != nil {
			c.deleted[hashOfKey(r.Key)] = row.version
		}
		c.bytes -= int64(old.bytes)
		delete(c.rows, string(r.Key))
	default:
		c.rows[string(r.Key)], c.bytes = row, c.bytes+int64(row.bytes-old.bytes)
	}
	if c.bytes > c.table.maxBytes {
		return fault.ConfigError("the table takes more than %d bytes; raise MaxTableBytes", c.table.maxBytes)
	}
	return nil
}

func (c *tableCopy[T]) get(key string) (T, error) {
	c.mu.RLock()
	row, ok := c.rows[key]
	c.mu.RUnlock()
	if !ok {
		return row.value, fmt.Errorf("kafka: table %q: %w", c.table.topic, ErrNoKey)
	}
	return row.value, row.err
}

func (c *tableCopy[T]) status() observe.TableStatus {
	c.mu.RLock()
	s := observe.TableStatus{Topic: c.table.topic, Loading: c.deleted != nil, Keys: len(c.rows)}
	c.mu.RUnlock()
	if status := c.reading.status.Load(); status != nil {
		reading := (*status)()
		for _, l := range reading.Lanes {
			s.Lag += max(l.Lag, 0)
		}
		for _, trouble := range reading.Troubles {
			reading.Problems = append(reading.Problems, trouble.Err)
		}
		s.Problem = errors.Join(reading.Problems...)
	}
	return s
}

// tableObserver gets at the status of a table's own stream.
type tableObserver struct {
	status atomic.Pointer[func() observe.Status]
}

func (o *tableObserver) Watch(status func() observe.Status) func() {
	o.status.Store(&status)
	return nil
}

func (*tableObserver) Begin(ctx context.Context, _ observe.Operation) (context.Context, func(alo.Outcome, error)) {
	return ctx, nil
}
