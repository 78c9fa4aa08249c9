package service_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/service"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// running is a service whose one element stays in its step until release is called.
type running struct {
	t        *testing.T
	listener net.Listener
	source   *streamtest.Source[int]
	cancel   context.CancelFunc
	release  context.CancelFunc
	done     chan error

	forwardedFor string
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

func start(t *testing.T, config service.Config) *running {
	ctx, cancel := context.WithCancel(t.Context())
	blocked, release := context.WithCancel(t.Context())
	r := &running{t, listen(t), streamtest.NewOpenSource(1), cancel, release, make(chan error, 1), ""}
	entered := make(chan struct{})
	orders := stream.Define("orders", 0, func(context.Context, int, *stream.Setup) (stream.Pipeline, error) {
		return r.source.Stream().Consume(func(context.Context, int) error {
			close(entered)
			<-blocked.Done()
			return nil
		}), nil
	})
	config.Logger = slog.New(slog.DiscardHandler)
	go func() { r.done <- service.Run(ctx, r.listener, config, orders) }()
	<-entered
	return r
}

func (r *running) request(method, path, token string) (int, string) {
	request, err := http.NewRequestWithContext(r.t.Context(), method, "http://"+r.listener.Addr().String()+path, nil)
	require.NoError(r.t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("X-Forwarded-For", r.forwardedFor)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(r.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(r.t, err)
	return response.StatusCode, string(body)
}

func (r *running) code(method, path, token string) int {
	code, _ := r.request(method, path, token)
	return code
}

func (r *running) awaitDrain() {
	require.Eventually(r.t, func() bool { return r.code("GET", "/readyz", "") == http.StatusServiceUnavailable }, 10*time.Second, time.Millisecond)
}

func TestServesUntilTheDrainIsOver(t *testing.T) {
	r := start(t, service.Config{ControlToken: "sesame"})
	for _, path := range []string{"/healthz", "/readyz", "/livez", "/streams"} {
		assert.Equal(t, http.StatusOK, r.code("GET", path, ""), path)
	}
	_, metrics := r.request("GET", "/metrics", "")
	assert.Contains(t, metrics, `aloe_definition_state{aloe_state="running",aloe_stream="orders"} 1`)
	assert.Contains(t, metrics, "go_goroutines")
	assert.Equal(t, http.StatusForbidden, r.code("POST", "/streams/orders/pause", "wrong"))
	assert.Equal(t, http.StatusOK, r.code("POST", "/streams/orders/pause", "sesame"))

	r.cancel()
	r.awaitDrain()
	assert.Equal(t, http.StatusOK, r.code("GET", "/livez", ""))
	r.release()
	require.NoError(t, <-r.done)
	streamtest.AssertAcked(t, r.source)
	assert.ErrorIs(t, r.listener.Close(), net.ErrClosed)
}

func TestARequestFromElsewhereNeedsTheTokenToSeeErrors(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r := &running{t: t, listener: listen(t), done: make(chan error, 1), forwardedFor: "192.0.2.1"}
	orders := stream.Define("orders", 0, func(context.Context, int, *stream.Setup) (stream.Pipeline, error) {
		return nil, errors.New("the password hunter2 is wrong")
	})
	go func() {
		r.done <- service.Run(ctx, r.listener, service.Config{ControlToken: "sesame", Logger: slog.New(slog.DiscardHandler)}, orders)
	}()
	require.Eventually(t, func() bool { return r.code("GET", "/healthz", "") == http.StatusServiceUnavailable }, 10*time.Second, time.Millisecond)
	for _, path := range []string{"/healthz", "/streams"} {
		_, body := r.request("GET", path, "wrong")
		assert.NotContains(t, body, "hunter2")
		_, body = r.request("GET", path, "sesame")
		assert.Contains(t, body, "hunter2")
	}
	cancel()
	assert.Error(t, <-r.done)
}

func TestWithoutATokenThereAreNoCommands(t *testing.T) {
	r := start(t, service.Config{Options: []stream.RunOption{stream.WithGrace(time.Millisecond)}})
	assert.Equal(t, http.StatusForbidden, r.code("POST", "/streams/orders/stop", ""))
	r.cancel()
	assert.ErrorIs(t, <-r.done, stream.ErrGraceExpired, "the options reach the streams")
}

func TestAListenerThatFailsEndsTheService(t *testing.T) {
	r := start(t, service.Config{})
	require.NoError(t, r.listener.Close())
	r.release()
	require.ErrorIs(t, <-r.done, net.ErrClosed)
	streamtest.AssertAcked(t, r.source)
}

func TestMistakesAreReturnedAtOnce(t *testing.T) {
	require.ErrorIs(t, service.Run(t.Context(), nil, service.Config{}), stream.ErrConfig)
	listener := listen(t)
	require.ErrorIs(t, service.Run(t.Context(), listener, service.Config{}), stream.ErrConfig)
	assert.ErrorIs(t, listener.Close(), net.ErrClosed)
}
