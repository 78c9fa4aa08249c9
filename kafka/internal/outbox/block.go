package outbox

import (
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/record"
)

// The room of a block.
const (
	blockOutputs = 128
	blockBytes   = 32 << 10
)

// block is the memory of some outputs. It is used again if all of them have been confirmed, and is
// otherwise left to the garbage collector.
type block struct {
	outbox  *Outbox
	outputs [blockOutputs]Output
	used    int
	arena   record.Arena
	open    atomic.Int32 // the outputs that have not been confirmed, or not been handed out by a block in use
}

// copyOf returns an output with a copy of r. The outbox's mutex is held.
func (o *Outbox) copyOf(r *kgo.Record, reuse bool) *Output {
	size, b := record.PayloadBytes(r), o.block
	if !reuse || size > blockBytes/4 {
		out, own := &Output{Bytes: record.Memory(r)}, record.NewArena([]*kgo.Record{r}, 1)
		own.CopyRecord(&out.Record, r)
		return out
	}
	if b == nil || b.used == blockOutputs || size > cap(b.arena.Bytes)-len(b.arena.Bytes) {
		b = o.nextBlock()
	}
	out := &b.outputs[b.used]
	b.used, out.block, out.Bytes = b.used+1, b, record.Memory(r)
	b.arena.CopyRecord(&out.Record, r)
	return out
}

// Copy returns an output of no input, which is not staged: the caller writes it. kept is as in [Traits].
func (o *Outbox) Copy(r *kgo.Record, kept bool) *Output {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.copyOf(r, !kept)
}

func (o *Outbox) nextBlock() *block {
	if full := o.block; full != nil {
		full.release(int32(blockOutputs + 1 - full.used))
	}
	b, ok := o.spent.Get().(*block)
	if !ok {
		b = &block{outbox: o, arena: record.Arena{Bytes: make([]byte, 0, blockBytes)}}
	}
	b.open.Store(blockOutputs + 1)
	o.block = b
	return b
}

func (b *block) release(n int32) {
	if b.open.Add(-n) == 0 {
		clear(b.outputs[:b.used])
		clear(b.arena.Headers)
		b.used, b.arena.Bytes, b.arena.Headers = 0, b.arena.Bytes[:0], b.arena.Headers[:0]
		b.outbox.spent.Put(b)
	}
}

// Confirmed says that the broker has the output, which must not be touched any more.
func (out *Output) Confirmed() {
	if out.block != nil {
		out.block.release(1)
	}
}
