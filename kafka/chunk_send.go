package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

var errChunksScattered = errors.New("the chunks of one message went to different partitions; the partitioner must go by the key")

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
		return failedStream[Result](configError("SendChunks: the size %d is not positive", size))
	case sender == nil || toRecord == nil:
		return failedStream[Result](configError("SendChunks needs a sender and a function"))
	}
	toChunks := func(value T) ([]*Record, error) {
		r, err := toRecord(value)
		if err != nil {
			return nil, err
		}
		return splitRecord(r, size)
	}
	return stream.Send(s, chunkSender{newPipeline(sender, toRecord, chunkedValues)}, toChunks, append([]stream.StepOption{stream.Named("SendChunks")}, opts...)...)
}

// failedStream returns a stream whose Run reports a mistake before anything is consumed.
func failedStream[T any](err error) stream.Stream[T] {
	return stream.FromSource(func() broker.Source[T] {
		return func(context.Context, *broker.Outlet[T]) error { return err }
	})
}

// splitRecord returns at least one record. They share r's bytes.
func splitRecord(r *Record, size int) ([]*Record, error) {
	switch {
	case r == nil || len(r.Value) <= size:
		return []*Record{r}, nil
	case isChunk(r):
		return nil, delegate.BadData(fmt.Errorf("kafka: the record is a chunk already, of more than %d bytes; join its message first", size))
	}
	key, own := r.Key, withoutChunkHeaders(r.Headers)
	if key == nil {
		key = []byte(randomHex())
	}
	label := chunkLabel{id: randomHex(), count: (len(r.Value)-1)/size + 1}
	chunks := make([]*Record, 0, label.count)
	for value := range slices.Chunk(r.Value, size) {
		label.index, label.last = len(chunks), len(chunks) == label.count-1
		chunk := *r
		chunk.Key, chunk.Value, chunk.Headers = key, value, label.headers(own)
		chunks = append(chunks, &chunk)
	}
	return chunks, nil
}

func randomHex() string {
	var b [16]byte
	rand.Read(b[:])
	return hex.EncodeToString(b[:])
}

// chunkSender sends the chunks of a message as one.
type chunkSender struct{ pipeline }

func (s chunkSender) Address(chunks []*Record) broker.Address { return s.pipeline.Address(chunks[0]) }

func (s chunkSender) Send(ctx context.Context, chunks []*Record, done broker.Promise[Result]) {
	verdict := &chunkVerdict{pending: 1, done: done}
	for _, chunk := range chunks {
		if !verdict.expect() {
			break
		}
		s.pipeline.Send(ctx, chunk, broker.NewPromise(verdict.land))
	}
	verdict.release()
}

func (s chunkSender) SendAlone(ctx context.Context, chunks []*Record) (Result, error) {
	var verdict chunkVerdict
	for _, chunk := range chunks {
		if verdict.note(s.pipeline.SendAlone(ctx, chunk)); verdict.err != nil {
			break
		}
	}
	if errors.Is(verdict.err, errChunksScattered) {
		return Result{}, configError("%w", errChunksScattered)
	}
	return verdict.last, verdict.err
}

// chunkVerdict makes one answer of the broker's answers to a message's chunks.
type chunkVerdict struct {
	done broker.Promise[Result]

	mu      sync.Mutex
	pending int
	last    Result
	err     error
}

// expect counts one more chunk, unless one has been refused and the rest would be wasted.
func (v *chunkVerdict) expect() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.err == nil {
		v.pending++
	}
	return v.err == nil
}

func (v *chunkVerdict) note(r Result, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if err == nil && v.last.Topic != "" && v.last.Partition != r.Partition {
		// The topic may just have gained partitions, so only a second try shows that the partitioner is wrong.
		err = fmt.Errorf("%w: %w", broker.ErrSharedRefusal, errChunksScattered)
	}
	v.last, v.err = r, cmp.Or(v.err, err)
}

func (v *chunkVerdict) land(r Result, err error) {
	v.note(r, err)
	v.release()
}

func (v *chunkVerdict) release() {
	v.mu.Lock()
	v.pending--
	complete := v.pending == 0
	v.mu.Unlock()
	if complete {
		v.done.Resolve(v.last, v.err)
	}
}
