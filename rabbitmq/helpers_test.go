//go:build integration

package rabbitmq_test

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

const patience = time.Minute

var (
	classic = amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic}
	quorum  = amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}
	kinds   = map[string]amqp.Table{"classic": classic, "quorum": quorum}
)

// scene is one test's use of a broker.
type scene struct {
	*testing.T
	broker *testenv.RabbitMQ
	config rabbitmq.Config
	admin  *amqp.Channel
	sender *rabbitmq.Sender
}

func newScene(t *testing.T, broker *testenv.RabbitMQ) *scene {
	conn, err := amqp.Dial(broker.URL())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) })
	s := &scene{T: t, broker: broker, config: rabbitmq.Config{URL: broker.URL()}}
	s.admin, err = conn.Channel()
	require.NoError(t, err)
	s.sender = s.newSender(s.config)
	return s
}

// run runs a subtest beside the others.
func (s *scene) run(name string, test func(*scene)) {
	s.Run(name, func(t *testing.T) {
		t.Parallel()
		test(newScene(t, s.broker))
	})
}

func (s *scene) newSender(config rabbitmq.Config) *rabbitmq.Sender {
	sender, err := rabbitmq.NewSender(config)
	require.NoError(s, err)
	s.Cleanup(sender.Close)
	return sender
}

func (s *scene) login(user, password string) rabbitmq.Config {
	return rabbitmq.Config{URL: s.config.URL, Username: user, Password: password}
}

func (s *scene) proxied() (rabbitmq.Config, *testenv.Proxy) {
	proxy := testenv.NewProxy(s, s.broker.Addr)
	return rabbitmq.Config{URL: "amqp://" + proxy.Addr()}, proxy
}

// queue declares a new queue that holds the bodies.
func (s *scene) queue(args amqp.Table, bodies ...string) string {
	name := testenv.Name(s, "queue")
	s.declare(name, args)
	s.fill(name, bodies...)
	return name
}

func (s *scene) declare(name string, args amqp.Table) {
	_, err := s.admin.QueueDeclare(name, true, false, false, false, args)
	require.NoError(s, err)
}

func (s *scene) fill(queue string, bodies ...string) {
	if len(bodies) > 0 {
		require.NoError(s, rabbitmq.Send(stream.FromSeq(slices.Values(bodies)), s.sender, to[string](queue)).Run(s.Context()))
	}
}

func to[T string | []byte](queue string) func(T) (*rabbitmq.Message, error) {
	return rabbitmq.Encode("", queue, func(body T) ([]byte, error) { return []byte(body), nil })
}

func (s *scene) receive(queue string) stream.Stream[*rabbitmq.Message] {
	return rabbitmq.Receive(s.config, rabbitmq.Subscription{Queue: queue})
}

// start runs p until stop is called, or the test ends.
func (s *scene) start(p stream.Pipeline, opts ...stream.RunOption) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	var err error
	go func() {
		defer close(ended)
		if err = p.Run(ctx, append(opts, s.logger())...); err != nil {
			s.Errorf("the stream ended with: %v", err)
		}
	}()
	stop = func() { cancel(); <-ended }
	s.Cleanup(stop)
	return stop
}

func (s *scene) logger() stream.RunOption {
	return stream.WithLogger(slog.New(slog.NewTextHandler(s.Output(), nil)))
}

// tap returns messages with each also put on a channel.
func tap(messages stream.Stream[*rabbitmq.Message]) (stream.Stream[*rabbitmq.Message], chan *rabbitmq.Message) {
	seen := make(chan *rabbitmq.Message, 1<<12)
	return messages.Consume(func(_ context.Context, m *rabbitmq.Message) error { seen <- m; return nil }), seen
}

func next[T any](s *scene, values <-chan T) (v T) {
	s.Helper()
	select {
	case v = <-values:
	case <-time.After(patience):
		s.Fatal("nothing came")
	}
	return v
}

// take consumes n messages of a queue, and any more that come before the stop.
func (s *scene) take(queue string, n int) (messages []*rabbitmq.Message) {
	s.Helper()
	tapped, seen := tap(s.receive(queue))
	stop := s.start(tapped)
	for range n {
		messages = append(messages, next(s, seen))
	}
	for stop(); len(seen) > 0; {
		messages = append(messages, <-seen)
	}
	return messages
}

func bodies(messages []*rabbitmq.Message) (all []string) {
	for _, m := range messages {
		all = append(all, string(m.Body))
	}
	return all
}

// watcher is an observer that keeps the way to a run's status.
type watcher struct {
	read atomic.Pointer[func() observe.Status]
}

func (w *watcher) Watch(status func() observe.Status) func() { w.read.Store(&status); return nil }

func (*watcher) Begin(ctx context.Context, _ observe.Operation) (context.Context, func(alo.Outcome, error)) {
	return ctx, nil
}

func (w *watcher) status() (status observe.Status) {
	if read := w.read.Load(); read != nil {
		status = (*read)()
	}
	return status
}
