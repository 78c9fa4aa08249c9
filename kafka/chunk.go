package kafka

import (
	"cmp"
	"time"

	"github.com/aloestream/aloe/kafka/internal/chunk"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/produce"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// ChunkLimits bound what [JoinChunks] holds. The zero value has the defaults.
type ChunkLimits struct {
	// MaxMessageBytes is the largest value that is joined. The default is 16 MiB.
	MaxMessageBytes int `env:"MAX_MESSAGE_BYTES"`
	// MaxOpenBytes is the room for the chunks of all open messages, apart from
	// [Subscription.MaxBufferedBytes]. If messages interleave, one partition at a time can take as
	// much again. The default is 24 MiB, or one and a half times MaxMessageBytes if that is more.
	MaxOpenBytes int `env:"MAX_OPEN_BYTES"`
	// MaxOpen bounds the number of open messages in the same way. The default is 256.
	MaxOpen int `env:"MAX_OPEN"`
	// Timeout is how long a message waits for its next chunk. A backlog, a slow step, a pause
	// or an outage does not count. The default is 1 min.
	Timeout time.Duration `env:"TIMEOUT"`
}

// JoinChunks puts together the messages that [SendChunks] or Silverback has split. Put it
// directly after [Receive]. A message is passed on when its last chunk comes, as one record
// with the position and the headers of its first. Other records pass through.
//
// A joined message settles all of its chunks, so nothing is committed past an open one, and
// a move sends every chunk as it was received. A chunk is dropped only if another has the same
// bytes, as when a producer sends a message again. Whatever else cannot be joined is a failure of
// this step: see [ErrChunkMissing] and [ErrChunkLimit].
func JoinChunks(records stream.Stream[*Record], limits ChunkLimits, opts ...stream.StepOption) stream.Stream[*Record] {
	limits.MaxMessageBytes = cmp.Or(limits.MaxMessageBytes, 16<<20)
	limits.MaxOpenBytes = cmp.Or(limits.MaxOpenBytes, max(24<<20, limits.MaxMessageBytes, limits.MaxMessageBytes/2*3))
	limits.MaxOpen, limits.Timeout = cmp.Or(limits.MaxOpen, 256), cmp.Or(limits.Timeout, time.Minute)
	switch {
	case min(limits.MaxMessageBytes, limits.MaxOpenBytes, limits.MaxOpen) < 0 || limits.Timeout < 0:
		return stream.FromSource(broker.Invalid[*Record](fault.ConfigError("JoinChunks: a limit is negative in %+v", limits)))
	case limits.MaxOpenBytes < limits.MaxMessageBytes:
		return stream.FromSource(broker.Invalid[*Record](fault.ConfigError("JoinChunks: MaxOpenBytes (%d) is less than MaxMessageBytes (%d)", limits.MaxOpenBytes, limits.MaxMessageBytes)))
	}
	open := func(stage *stream.Stage[*Record]) stream.Operator[*Record] {
		return chunk.NewJoiner(stage, chunk.Limits(limits))
	}
	return stream.Operate(records, open, broker.DecodeOptions[*Record](append([]stream.StepOption{stream.Named("JoinChunks")}, opts...))...)
}

// The failures of [JoinChunks]. Trying again cannot help, so both match codec.IsBadData, as
// does the failure of a chunk whose headers make no sense.
var (
	// ErrChunkMissing marks a message of which a chunk was left out, or did not come in time.
	ErrChunkMissing = chunk.ErrMissing
	// ErrChunkLimit marks a message that did not fit in the [ChunkLimits].
	ErrChunkLimit = chunk.ErrLimit
)

// SendChunks is [Send] for values that may be too large for one record. A value of more than
// size bytes goes out as chunks of that size, which [JoinChunks] puts together again. Each
// chunk has the record's headers and its key, or 32 random hex digits if the key is nil.
// A smaller value is sent as it is. A compacted topic is refused, with [stream.ErrConfig].
//
// The chunks of a message are one send: its element is acked once all are confirmed, and a
// retry starts again from the first. The result is the position of the last.
func SendChunks[T any](s stream.Stream[T], sender *Sender, size int, toRecord func(T) (*Record, error), opts ...stream.StepOption) stream.Stream[Result] {
	switch {
	case size <= 0:
		return stream.FromSource(broker.Invalid[Result](fault.ConfigError("SendChunks: the size %d is not positive", size)))
	case sender == nil || toRecord == nil:
		return stream.FromSource(broker.Invalid[Result](fault.ConfigError("SendChunks needs a sender and a function")))
	}
	toChunks := func(value T) ([]*Record, error) {
		r, err := toRecord(value)
		if err != nil {
			return nil, err
		}
		return chunk.Split(r, size)
	}
	return stream.Send(s, produce.ForChunks(sender.sender, toRecord), toChunks, append([]stream.StepOption{stream.Named("SendChunks")}, opts...)...)
}
