package crash_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

const childEnv = "ALOE_CRASH_CHILD"

// deaths are the ways to die, by the value of the message that asks for them.
var deaths = map[string]func(){
	"exit":     func() { os.Exit(3) },
	"overflow": func() { debug.SetMaxStack(16 << 20); fmt.Println(recurse(0)) },
}

func recurse(n int) int {
	if n < 0 {
		return 0
	}
	return recurse(n+1) + 1
}

// child is what a process that reads from a real broker is told.
type child struct {
	Kafka *kafkaChild
	MQTT  *mqttChild
}

func TestMain(m *testing.M) {
	settings, ok := os.LookupEnv(childEnv)
	if !ok {
		goleak.VerifyTestMain(m)
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	var c child
	err := json.Unmarshal([]byte(settings), &c)
	if c.Kafka != nil {
		err = c.Kafka.run(ctx)
	} else if c.MQTT != nil {
		err = c.MQTT.run(ctx)
	}
	if cancel(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// handle is a child's work on a message. It reports the value's first word.
func handle(value []byte) {
	word, _, _ := strings.Cut(string(value), " ")
	if die := deaths[word]; die != nil {
		die()
	}
	fmt.Println(word)
}

// service is a child that is restarted whenever it dies.
type service struct {
	*testing.T
	mu      sync.Mutex
	handled map[string]bool
	deaths  []string // what each process that died has written to its standard error
}

func newService(t *testing.T) *service { return &service{T: t, handled: map[string]bool{}} }

// run returns the standard error of the first process that ends by itself, or is ended by ctx.
func (s *service) run(ctx context.Context, c child) (stderr string, ok bool) {
	settings, err := json.Marshal(c)
	require.NoError(s, err)
	for {
		var errors bytes.Buffer
		cmd := exec.CommandContext(ctx, os.Args[0])
		cmd.Env, cmd.Stderr = append(os.Environ(), childEnv+"="+string(settings), "GORACE=atexit_sleep_ms=0 halt_on_error=1"), &errors
		out, err := cmd.StdoutPipe()
		if err != nil || cmd.Start() != nil {
			return "it did not start", false
		}
		for lines := bufio.NewScanner(out); lines.Scan(); {
			s.mu.Lock()
			s.handled[lines.Text()] = true
			s.mu.Unlock()
		}
		if err := cmd.Wait(); err == nil || cmd.ProcessState.ExitCode() == 1 || ctx.Err() != nil {
			return errors.String(), err == nil
		}
		s.mu.Lock()
		s.deaths = append(s.deaths, errors.String())
		n := len(s.deaths)
		s.mu.Unlock()
		if n > mostRestarts || strings.Contains(errors.String(), "DATA RACE") {
			s.Errorf("death %d: %.4000s", n, errors.String())
			return "it keeps dying", false
		}
	}
}

const mostRestarts = 6

// runUntil runs so many copies of the child until done, and then kills them.
func (s *service) runUntil(copies int, c child, done func() bool) {
	ctx, cancel := context.WithTimeout(s.Context(), 2*time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	for range copies {
		running.Go(func() {
			if stderr, _ := s.run(ctx, c); ctx.Err() == nil {
				s.Errorf("a child has ended: %s", stderr)
				cancel()
			}
		})
	}
	for !done() {
		require.NoError(s, ctx.Err())
		<-time.After(50 * time.Millisecond)
	}
}

func (s *service) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.handled)
}
