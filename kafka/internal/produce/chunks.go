package produce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/stream/broker"
)

var errChunksScattered = errors.New("the chunks of one message went to different partitions; the partitioner must go by the key")

// chunkSender sends the chunks of a message as one.
type chunkSender struct{ *pipeline }

// ForChunks returns the sender for a stream that splits the records made by toRecord into chunks.
func ForChunks[T any](sender *Sender, toRecord func(T) (*kgo.Record, error)) broker.Sender[[]*kgo.Record, Result] {
	return chunkSender{newPipeline(sender, toRecord, chunkedValues)}
}

func (s chunkSender) Address(chunks []*kgo.Record) broker.Address {
	return s.pipeline.Address(chunks[0])
}

func (s chunkSender) Send(ctx context.Context, chunks []*kgo.Record, done broker.Promise[Result]) {
	if s.stage(ctx, s.content, false, done, chunks...) {
		return
	}
	verdict := &chunkVerdict{pending: 1, done: done}
	for _, chunk := range chunks {
		if !verdict.expect() {
			break
		}
		s.pipeline.Send(ctx, chunk, broker.NewPromise(verdict.resolve).In(done.Series()))
	}
	verdict.release()
}

func (s chunkSender) SendAlone(ctx context.Context, chunks []*kgo.Record) (Result, error) {
	if result, staged, err := s.stageAndWait(ctx, s.content, false, chunks...); staged {
		return result, err
	}
	var verdict chunkVerdict
	for _, chunk := range chunks {
		if verdict.note(s.pipeline.SendAlone(ctx, chunk)); verdict.err != nil {
			break
		}
	}
	if errors.Is(verdict.err, errChunksScattered) {
		return Result{}, fault.ConfigError("%w", errChunksScattered)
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

func (v *chunkVerdict) resolve(r Result, err error) {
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
