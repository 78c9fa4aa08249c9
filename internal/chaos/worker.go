//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/chaos/check"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

const (
	workerEnv  = "ALOE_CHAOS_WORKER"
	poolSize   = 8
	exitFailed = 1 // the stream returned an error; a panic or a data race has another code
	exitFatal  = 9 // a fatal record has killed it
)

// worker is what a worker process is told.
type worker struct {
	// ReceiverProxies and SenderProxies are its own ways to each broker.
	ReceiverProxies, SenderProxies map[string]string

	ID              int
	KIP848          bool
	ExactlyOnce     bool
	Windows         bool
	Embedded        bool
	EarlyAck        bool
	Session         time.Duration
	Work            time.Duration
	DeliveryTimeout time.Duration

	witness *witness
}

// ServeWorker returns at once, unless [Run] started this process as a worker: then it does the
// work and exits. Run starts copies of its own program, so main or TestMain must call this first.
func ServeWorker() {
	settings, ok := os.LookupEnv(workerEnv)
	if !ok {
		return
	}
	go func() { // the input closes when the parent has gone
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(exitFailed)
	}()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	var w worker
	err := json.Unmarshal([]byte(settings), &w)
	if err == nil {
		err = w.run(ctx)
	}
	stop()
	if err != nil {
		slog.Error("the worker failed", "error", err)
		os.Exit(exitFailed)
	}
	os.Exit(0)
}

func (w *worker) run(ctx context.Context) error {
	w.witness = &witness{worker: w.ID}
	sender, err := kafka.NewSender(w.cluster(w.SenderProxies))
	if err != nil {
		return err
	}
	defer sender.Close()
	for {
		// A worker that starts while the output is forbidden or missing cannot tell that from a
		// mistake in its set-up, and is started again. Once it has written, it must know better.
		err := w.process(ctx, sender)
		wrote := w.witness.wroteFirst.Swap(nil)
		if !errors.Is(err, stream.ErrConfig) || wrote != nil && *wrote || !pause(ctx, time.Second) {
			return err
		}
		slog.Info("starting again", "error", err)
	}
}

func (w *worker) process(ctx context.Context, sender *kafka.Sender) error {
	subscription := kafka.Subscription{Group: group, Topics: []string{topics.Input}, ExactlyOnce: w.ExactlyOnce}
	if w.EarlyAck {
		subscription.CommitInterval = 10 * time.Millisecond // or the work would often catch up first
	}
	byKey := stream.ConcurrentByKey(kafka.Receive(w.cluster(w.ReceiverProxies), subscription), poolSize, keyOf)
	deadLetter := delegate.MoveTo(sender.Endpoint(topics.DeadLetters))
	policies := []delegate.Policy{delegate.Retry(2).WithInterval(10 * time.Millisecond), deadLetter}
	if w.EarlyAck {
		return w.ackEarly(ctx, byKey.Consume(validate).OnError(policies...), sender)
	}
	handled := byKey.Consume(validate).Consume(w.work).OnError(policies...)
	send := func(records stream.Stream[*kafka.Record]) stream.Stream[kafka.Result] {
		return kafka.Send(records, sender, w.toOutput)
	}
	sent := send(handled)
	if w.Windows {
		sent = stream.Tee(handled, func(records stream.Stream[*kafka.Record]) stream.Stream[kafka.Result] {
			return sendSums(records, sender)
		}, send)
	}
	// With no retries before it, this catch-all would take the first send that is wrongly blamed.
	return sent.OnError(deadLetter).ResubscribeOnError("chaos").Run(ctx, stream.WithObserver(w.witness))
}

// ackEarly makes the classic mistake: it acks a record once that is in a queue in memory.
func (w *worker) ackEarly(ctx context.Context, valid stream.Stream[*kafka.Record], sender *kafka.Sender) error {
	queue := make(chan *kafka.Record, 1<<16)
	later := stream.ConcurrentByKey(stream.FromChannel(queue), poolSize, keyOf).Consume(w.work)
	// Nobody would start this stream again, so it also outlasts an output that it has never reached.
	retry := delegate.RetryForever().WithInterval(time.Second).ApplyTo(delegate.Is(delegate.ErrUnavailable, stream.ErrConfig))
	sent := kafka.Send(later, sender, w.toOutput).OnError(retry, delegate.Skip())
	go func() { _ = sent.Run(context.WithoutCancel(ctx), stream.WithObserver(w.witness)) }()
	return valid.Consume(func(_ context.Context, r *kafka.Record) error {
		queue <- r
		return nil
	}).ResubscribeOnError("chaos").Run(ctx)
}

func (w *worker) cluster(proxies map[string]string) kafka.Config {
	options := []kgo.Opt{
		kgo.SessionTimeout(w.Session),
		kgo.HeartbeatInterval(w.Session / 10),
		kgo.RecordDeliveryTimeout(w.DeliveryTimeout),
		kgo.RetryTimeoutFn(w.retryTimeout),
		kgo.WithHooks(w.witness),
		kgo.Dialer(func(ctx context.Context, network, broker string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, proxies[broker])
		}),
	}
	if w.KIP848 {
		options = append(options, kgo.ServerSideBalancer())
	} else if w.Embedded {
		// If a member expires while it waits for a frozen leader's assignment, kfake miscounts the joins. The next
		// rebalance then ends only at its timeout, and each retry of a join starts that anew. So it must be short.
		options = append(options, kgo.RebalanceTimeout(max(w.Session, 5*time.Second)))
	}
	return kafka.Config{
		Brokers: slices.Collect(maps.Keys(proxies)),
		SASL:    kafka.SASL{Mechanism: "SCRAM-SHA-512", Username: user, Password: password},
		Options: options,
	}
}

func keyOf(r *kafka.Record) string { return string(r.Key) }

func validate(ctx context.Context, r *kafka.Record) error {
	kind, _ := parseValue(r.Value)
	if kind == check.Fatal {
		os.Exit(exitFatal)
	}
	if kind == check.Poison || kind == failsOnce && stream.FailedAttempts(ctx) == 0 {
		return fmt.Errorf("the record is %s", kind)
	}
	return nil
}

// work stands for a call to another service. Like one, it fails when its context ends, which
// must never make a dead letter.
func (w *worker) work(ctx context.Context, r *kafka.Record) error {
	if !pause(ctx, w.Work) {
		return errors.New("the work was interrupted")
	}
	_, number := parseValue(r.Value)
	w.witness.worked(number)
	return nil
}

func (w *worker) toOutput(r *kafka.Record) (*kafka.Record, error) {
	writer := kgo.RecordHeader{Key: check.WriterHeader, Value: []byte(w.witness.writer().String())}
	out := &kafka.Record{Topic: topics.Output, Key: r.Key, Value: r.Value, Headers: []kgo.RecordHeader{writer}}
	if kind, _ := parseValue(r.Value); kind == refused {
		out.Timestamp = testenv.RefusedTimestamp()
	}
	return out, nil
}
