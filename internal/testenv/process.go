package testenv

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	loopback     = "127.0.0.1"
	startTimeout = 3 * time.Minute
	stopTimeout  = time.Minute
)

// server is a program that can be stopped and started again, with its output in
// a file. Signals go to its own process id only.
type server struct {
	name    string
	command []string
	logFile string
	// ready reports whether the program serves, given its output since it started.
	ready func(output string) bool

	mu      sync.Mutex
	process *os.Process
	exited  chan struct{}
}

// startForTest runs a program until the test ends, with its log in dir, and waits until it has
// printed readyText. The end of its output is shown if the test fails.
func startForTest(t testing.TB, dir, name, readyText string, command ...string) *server {
	t.Helper()
	s := &server{
		name:    name,
		command: command,
		logFile: filepath.Join(dir, name+".log"),
		ready:   func(output string) bool { return strings.Contains(output, readyText) },
	}
	require.NoError(t, s.restart(t.Context()))
	t.Cleanup(func() {
		s.kill()
		if t.Failed() {
			t.Logf("%s's log ends:\n%s", name, tail(s.log()))
		}
	})
	return s
}

// restart kills the program if it runs, starts it, and waits until it is ready.
func (s *server) restart(ctx context.Context) error {
	s.kill()
	earlier := len(s.log())
	exited, err := s.launch()
	if err != nil {
		return fmt.Errorf("start %s: %w", s.name, err)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for !s.ready(s.log()[earlier:]) {
		select {
		case <-time.After(10 * time.Millisecond):
			continue
		case <-exited:
			err = errors.New("it exited")
		case <-ctx.Done():
			err = context.Cause(ctx)
			s.kill()
		}
		return fmt.Errorf("start %s: %w; its output ends:\n%s", s.name, err, tail(s.log()[earlier:]))
	}
	return nil
}

func (s *server) launch() (<-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := os.OpenFile(s.logFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, dieWithParent()
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		// To the kernel, the parent is the thread that started the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	s.process, s.exited = cmd.Process, exited
	return exited, nil
}

// signal sends sig, and returns a channel that is closed once the program has ended.
func (s *server) signal(sig os.Signal) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		s.exited = make(chan struct{})
		close(s.exited)
	} else {
		_ = s.process.Signal(sig) // fails if it has ended already
	}
	return s.exited
}

func (s *server) kill() { <-s.signal(os.Kill) }

func (s *server) stop() error {
	select {
	case <-s.signal(syscall.SIGTERM):
		return nil
	case <-time.After(stopTimeout):
		s.kill()
		return fmt.Errorf("%s did not stop within %v and was killed", s.name, stopTimeout)
	}
}

func (s *server) log() string {
	output, _ := os.ReadFile(s.logFile) // absent before the first start
	return string(output)
}

func tail(log string) string { return log[max(0, len(log)-4096):] }

var givenPorts sync.Map

// FreeAddr returns a host:port on 127.0.0.1 that nothing listens on. The port
// lies below the range that systems use for outgoing connections, so none of
// those takes it while its server is down.
func FreeAddr() (string, error) {
	err := errors.New("all are in use")
	for range 100 {
		port := 12000 + rand.IntN(14000)
		if _, given := givenPorts.LoadOrStore(port, true); given {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", net.JoinHostPort(loopback, strconv.Itoa(port))); err == nil {
			return listener.Addr().String(), listener.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}
