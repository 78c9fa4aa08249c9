package mqtt_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errBad = errors.New("bad message")
	in     = mqtt.Subscription{Filters: []string{"in"}}
)

func eachVersion(t *testing.T, test func(*testing.T, mqtt.Version)) {
	t.Helper()
	t.Run("5", func(t *testing.T) { test(t, mqtt.V5) })
	t.Run("3.1.1", func(t *testing.T) { test(t, mqtt.V311) })
}

// next waits for a value.
func next[T any](t testing.TB, ch <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(time.Minute):
		t.Fatalf("no %T arrived", v)
	}
	return v
}

// running is a stream that runs in the background.
type running struct {
	t      *testing.T
	cancel context.CancelFunc
	ended  chan struct{}
	err    error

	mu  sync.Mutex
	log strings.Builder
}

type runner interface {
	Run(context.Context, ...stream.RunOption) error
}

func start(t *testing.T, s runner, opts ...stream.RunOption) *running {
	ctx, cancel := context.WithCancel(t.Context())
	r := &running{t: t, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		r.err = s.Run(ctx, append(opts, stream.WithLogger(slog.New(slog.NewTextHandler(r, nil))))...)
	}()
	t.Cleanup(func() { <-r.ended })
	return r
}

func (r *running) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(b)
}

func (r *running) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *running) wait() error {
	r.t.Helper()
	next(r.t, r.ended)
	return r.err
}

func (r *running) stop() {
	r.t.Helper()
	r.cancel()
	require.NoError(r.t, r.wait())
}

// tap returns s with its messages also put on a channel.
func tap(s stream.Stream[*mqtt.Message]) (stream.Stream[*mqtt.Message], chan *mqtt.Message) {
	seen := make(chan *mqtt.Message, 1<<14)
	return s.Consume(func(_ context.Context, m *mqtt.Message) error { seen <- m; return nil }), seen
}

// failing is a step that fails on the given payload.
func failing(payload string) func(context.Context, *mqtt.Message) error {
	return func(_ context.Context, m *mqtt.Message) error {
		if string(m.Payload) == payload {
			return errBad
		}
		return nil
	}
}

// gates is a step that holds each of the given payloads until it is opened.
type gates map[string]chan struct{}

func newGates(payloads ...string) gates {
	g := gates{}
	for _, payload := range payloads {
		g[payload] = make(chan struct{})
	}
	return g
}

func (g gates) open(payload string) { close(g[payload]) }

func (g gates) step(ctx context.Context, m *mqtt.Message) error {
	if gate, ok := g[string(m.Payload)]; ok {
		select {
		case <-gate:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func newSender(t testing.TB, config mqtt.Config) *mqtt.Sender {
	t.Helper()
	sender, err := mqtt.NewSender(config)
	require.NoError(t, err)
	t.Cleanup(sender.Close)
	return sender
}

// later calls f in the background, and returns a channel for its error.
func later(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func sendLater(t *testing.T, sender *mqtt.Sender, m *mqtt.Message) <-chan error {
	return later(func() error { return sender.SendMessage(t.Context(), m) })
}

func upTo(n uint16) (ids []uint16) {
	for id := range n {
		ids = append(ids, id+1)
	}
	return ids
}
