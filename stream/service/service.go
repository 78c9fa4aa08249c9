// Package service runs stream definitions as a service, in one call: it supervises them, serves
// their health and metrics, and drains them at a signal.
//
// It is made of [stream.Supervisor] and the packages streamhttp and streamotel. A program that
// needs other routes, another way to authorise or another exporter uses those directly.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamhttp"
)

const (
	// requestTimeout bounds reading a request. Writing the answer may take three times as long.
	requestTimeout = 10 * time.Second
	// closeTimeout is how long the requests that are under way after the drain may go on.
	closeTimeout = time.Second
	// repeatWindow is how long after the first signal another counts as the same one. A program such as
	// timeout signals both its child and the child's process group.
	repeatWindow = time.Second
)

// ErrSecondSignal means that [Run] has returned without waiting for the drain. The streams may
// still be running, so the program should exit. Whatever they have not acked is delivered again.
var ErrSecondSignal = errors.New("a second signal has cut the drain short")

// Config has the settings of a service. The zero value is ready, and streamenv can fill it.
type Config struct {
	// ControlToken turns the commands on, for requests that have it as their bearer token.
	ControlToken string `env:"CONTROL_TOKEN"`
	// Limits say when a stream counts as unwell.
	Limits streamhttp.Limits `env:"-"`
	// Logger is for the service and its streams. The default is [slog.Default].
	Logger *slog.Logger `env:"-"`
	// Options go to every definition, such as a grace period or an observer for traces.
	Options []stream.RunOption `env:"-"`
}

// Run supervises the definitions until ctx ends or the process gets SIGTERM or SIGINT. Then it
// drains them, and returns what [stream.Supervisor.Run] does. At a second signal it returns
// [ErrSecondSignal] at once, but it ignores a repeat within a second of the first. If the listener
// fails, it drains and returns that error too.
//
// Until the drain is over it serves these paths on the listener, which it always closes:
//
//	/healthz, /readyz, /livez  streamhttp's Health, Readiness and Liveness
//	/streams                   streamhttp's Streams
//	/streams/NAME/COMMAND      streamhttp's Control, which refuses everything without a ControlToken
//	/metrics                   the streams' metrics, and those of Prometheus's default registry
//
// The commands need the token. The rest do not, but they show the text of errors only to a request
// that has it, or that comes from the same machine.
func Run(ctx context.Context, listener net.Listener, config Config, definitions ...stream.Definition) error {
	if listener == nil {
		return fmt.Errorf("%w: a service needs a listener", stream.ErrConfig)
	}
	defer listener.Close()
	s, err := newService(config, definitions)
	if err != nil {
		return err
	}

	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	ctx, drain := context.WithCancel(ctx)
	defer drain()
	done := make(chan error, 1)
	go func() { done <- s.run(ctx, listener) }()
	return s.await(done, signals, drain)
}

// await returns the result of the run. It drains at the first signal, and gives up at the second.
func (s *service) await(done <-chan error, signals <-chan os.Signal, drain func()) error {
	var first time.Time
	for {
		select {
		case err := <-done:
			return err
		case received := <-signals:
			if first.IsZero() {
				first = time.Now()
				s.log.Info("draining the streams; a second signal ends the service at once", "signal", received.String())
				drain()
			} else if time.Since(first) >= repeatWindow {
				return ErrSecondSignal
			}
		}
	}
}

type service struct {
	supervisor *stream.Supervisor
	options    []stream.RunOption
	server     *http.Server
	log        *slog.Logger
}

func newService(config Config, definitions []stream.Definition) (*service, error) {
	supervisor, err := stream.NewSupervisor(definitions...)
	if err != nil {
		return nil, err
	}
	log := cmp.Or(config.Logger, slog.Default())
	errorLog := slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	observer, metrics, err := newMetrics(supervisor, errorLog)
	if err != nil {
		return nil, err
	}
	hasToken := streamhttp.BearerToken(config.ControlToken)
	control, err := streamhttp.Control(supervisor, hasToken)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/healthz", streamhttp.Health(supervisor, config.Limits))
	mux.Handle("/readyz", streamhttp.Readiness(supervisor))
	mux.Handle("/livez", streamhttp.Liveness(supervisor, config.Limits))
	mux.Handle("/streams", streamhttp.Streams(supervisor))
	mux.Handle("/streams/", control)
	mux.Handle("/metrics", metrics)
	handler := streamhttp.ShowErrors(mux, func(r *http.Request) bool { return hasToken(r, "", "") })
	return &service{
		supervisor: supervisor,
		options:    append([]stream.RunOption{stream.WithLogger(log), stream.WithObserver(observer)}, config.Options...),
		server:     &http.Server{Handler: handler, ReadTimeout: requestTimeout, WriteTimeout: 3 * requestTimeout, IdleTimeout: 2 * time.Minute, ErrorLog: errorLog},
		log:        log,
	}, nil
}

// run serves for as long as the supervisor runs, so that the drain can be watched.
func (s *service) run(ctx context.Context, listener net.Listener) error {
	s.log.Info("serving", "address", listener.Addr().String())
	ctx, drain := context.WithCancel(ctx)
	defer drain()
	served := make(chan error, 1)
	go func() {
		served <- s.server.Serve(listener)
		drain()
	}()
	err := s.supervisor.Run(ctx, s.options...)

	closing, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if s.server.Shutdown(closing) != nil {
		_ = s.server.Close() // it has no listener left that could fail to close
	}
	if failure := <-served; !errors.Is(failure, http.ErrServerClosed) {
		return errors.Join(fmt.Errorf("serving on %v: %w", listener.Addr(), failure), err)
	}
	return err
}
