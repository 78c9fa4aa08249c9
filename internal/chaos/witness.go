//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/chaos/check"
	"github.com/aloestream/aloe/stream/observe"
)

// reportEvery says which records a worker reports: those whose number it divides.
const reportEvery = 16

// event is a line of a worker's standard output.
type event struct {
	Writer   check.Writer
	Record   int  // the number of a record that it has just worked on
	Expelled bool // or else: its session has failed
	Met      Kind // or else: a send has failed with the error of this fault
}

// witness tells the run what a worker is doing. It learns the worker's place in the group, and
// whether it has written, from franz-go's hooks and not from the library under test.
type witness struct {
	worker int
	// wroteFirst says whether the output confirmed a record of this Run before it denied one.
	// It is nil until the output has done either.
	wroteFirst atomic.Pointer[bool]

	mu         sync.Mutex
	client     *kgo.Client
	generation int
}

// OnNewClient implements kgo.HookNewClient.
func (w *witness) OnNewClient(client *kgo.Client) {
	// A transactional client names the group too, but never joins it.
	if client.OptValue(kgo.ConsumerGroup) == group && client.OptValue(kgo.TransactionalID) == "" {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.client = client
	}
}

// OnGroupManageError implements kgo.HookGroupManageError.
func (w *witness) OnGroupManageError(err error) {
	writer := w.writer()
	slog.Info("the session failed", "writer", writer, "error", err)
	tell(event{Writer: writer, Expelled: true})
}

// OnProduceRecordUnbuffered implements kgo.HookProduceRecordUnbuffered.
func (w *witness) OnProduceRecordUnbuffered(r *kgo.Record, err error) {
	if r.Topic == topics.Output && err == nil {
		w.wroteFirst.CompareAndSwap(nil, new(true))
	}
}

// Watch implements [observe.Observer].
func (*witness) Watch(func() observe.Status) (stop func()) { return func() {} }

// Begin implements [observe.Observer]. A send can fail before franz-go has seen its record.
func (w *witness) Begin(ctx context.Context, op observe.Operation) (context.Context, func(alo.Outcome, error)) {
	if op.Kind != observe.OperationSend {
		return ctx, nil
	}
	return ctx, func(_ alo.Outcome, err error) {
		kind := faultBehind(err)
		if kind == Revoke || kind == Recreate {
			w.wroteFirst.CompareAndSwap(nil, new(false))
		}
		if kind != "" {
			tell(event{Writer: w.writer(), Met: kind})
		}
	}
}

// faultBehind returns the fault of the output that gives a send this error, if there is one.
func faultBehind(err error) Kind {
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return Revoke
	case errors.Is(err, kerr.UnknownTopicID), errors.Is(err, kerr.UnknownTopicOrPartition):
		return Recreate
	case errors.Is(err, kgo.ErrRecordTimeout), errors.Is(err, context.DeadlineExceeded):
		return Outage
	default:
		return ""
	}
}

// writer returns the worker with the highest generation that it has had.
func (w *witness) writer() check.Writer {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.client != nil {
		_, generation := w.client.GroupMetadata()
		w.generation = max(w.generation, int(generation))
	}
	return check.Writer{Worker: w.worker, Generation: w.generation}
}

func (w *witness) worked(record int) {
	if record%reportEvery == 0 {
		tell(event{Writer: w.writer(), Record: record})
	}
}

func tell(e event) { _ = json.NewEncoder(os.Stdout).Encode(e) }
