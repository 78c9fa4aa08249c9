package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/observe"
)

const defaultTableBytes = 512 << 20

// ErrNoKey is the error of [Table.Get] for a key that the topic does not have, or has deleted.
var ErrNoKey = errors.New("no such key")

// Table is the latest value of each key of a compacted topic, in memory, for lookups from any step. It reads all
// partitions with no group, and only committed transactions. A record without a value deletes its key.
//
// It runs while a stream that [stream.Stream.Needs] it does, and several streams share one copy. It is
// safe for concurrent use.
type Table[T any] struct {
	config   Config
	topic    string
	decode   func(stream.Stream[*Record]) stream.Stream[Decoded[T]]
	maxBytes int64

	current atomic.Pointer[tableCopy[T]] // the last one that was loaded

	mu     sync.Mutex
	newest *tableCopy[T] // nil while nobody needs it
	users  int
}

// TableOption configures a [Table].
type TableOption func(*tableSettings)

type tableSettings struct{ maxBytes int64 }

// MaxTableBytes limits a table, by the bytes of its keys and of their values as they are in the topic. The
// default is 512 MiB. Past it the streams that need the table stop, with [stream.ErrConfig].
func MaxTableBytes(n int64) TableOption { return func(s *tableSettings) { s.maxBytes = n } }

// NewTable returns a table of the topic. Nothing connects until a stream that needs it runs.
func NewTable[T any](config Config, topic string, decode codec.Decoder[T], opts ...TableOption) *Table[T] {
	return NewTableWith(config, topic, func(records stream.Stream[*Record]) stream.Stream[Decoded[T]] { return Decode(records, decode) }, opts...)
}

// NewTableWith is [NewTable] for values that an operator decodes, such as schema.Decode. That must pass each
// record on before it takes the next, as a Map does: a tombstone would overtake a record that waits in a batch.
func NewTableWith[T any](config Config, topic string, decode func(stream.Stream[*Record]) stream.Stream[Decoded[T]], opts ...TableOption) *Table[T] {
	settings := tableSettings{maxBytes: defaultTableBytes}
	for _, opt := range opts {
		opt(&settings)
	}
	config.Brokers, config.Options = slices.Clone(config.Brokers), slices.Clone(config.Options)
	return &Table[T]{config: config, topic: topic, decode: decode, maxBytes: settings.maxBytes}
}

// Get returns the value of a key, which the caller must not write to, or an error that matches [ErrNoKey].
//
// If the key's latest record could not be decoded, the error matches delegate.ErrUnavailable: a step that
// returns it is held until a good record has come. If no stream needs the table, it matches [stream.ErrConfig].
func (t *Table[T]) Get(key string) (value T, err error) {
	c := t.current.Load()
	if c == nil {
		return value, fault.ConfigError("table %q is not running; add Needs to the stream that looks values up in it", t.topic)
	}
	return c.get(key)
}

// Serve keeps the table current until ctx ends, and calls loaded once it has all that the topic had. Streams
// call it by themselves. Call it to use the table outside a stream. logger and loaded may be nil.
func (t *Table[T]) Serve(ctx context.Context, logger *slog.Logger, loaded func()) error {
	if t.decode == nil || t.maxBytes <= 0 {
		return fault.ConfigError("table %q needs a function to decode with, and a positive MaxTableBytes", t.topic)
	}
	if err := cluster.CheckTopicName(t.topic); err != nil {
		return err
	}
	c := t.join(logger)
	defer t.leave()
	for ready := c.loaded; ; ready = nil {
		select {
		case <-ready:
			if loaded != nil {
				loaded()
			}
		case <-c.ended:
			return fmt.Errorf("table %q: %w", t.topic, c.err)
		case <-ctx.Done():
			return nil
		}
	}
}

// join returns the copy that is being kept current. It starts one if there is none, or the last has failed.
func (t *Table[T]) join(logger *slog.Logger) *tableCopy[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.users++; t.newest == nil || t.newest.hasEnded() {
		t.newest = startTableCopy(t, logger)
	}
	return t.newest
}

func (t *Table[T]) leave() {
	t.mu.Lock()
	last := t.newest
	if t.users--; t.users > 0 {
		t.mu.Unlock()
		return
	}
	t.newest = nil
	t.current.Store(nil)
	t.mu.Unlock()
	last.stop()
	<-last.ended
}

// publish has lookups use a copy that has been loaded, unless nobody needs it any more.
func (t *Table[T]) publish(c *tableCopy[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.newest == c {
		t.current.Store(c)
	}
}

// Status says how far the table has come.
func (t *Table[T]) Status() observe.TableStatus {
	t.mu.Lock()
	c := t.newest
	t.mu.Unlock()
	if c == nil {
		return observe.TableStatus{Topic: t.topic, Loading: true}
	}
	return c.status()
}
