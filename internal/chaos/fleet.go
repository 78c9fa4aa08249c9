//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/internal/chaos/check"
	"github.com/aloestream/aloe/internal/testenv"
)

// fleet is the worker processes of a run.
type fleet struct {
	config  Config
	gates   map[string]string       // by the address of each broker, the way to it for senders
	fail    context.CancelCauseFunc // ends the run
	running sync.WaitGroup
	lossy   sync.Map // by Kind, whether that fault is losing requests now

	mu        sync.Mutex
	processes []*process // also those that have ended
	expelled  map[check.Writer]bool
	ambush    *ambush
	met       map[Kind]int // how many sends or commits each fault of the output has failed
	deaths    int          // by fatal records
	closed    bool
}

// process is one worker. It reaches the brokers through proxies of its own.
type process struct {
	id      int
	os      *os.Process
	proxies []*testenv.Proxy
	exited  chan struct{}

	// Guarded by the fleet's lock.
	writer check.Writer
	struck bool // a fault is under way on it
	ending bool // it has been told to end
}

// ambush waits for a worker to get as far as a record.
type ambush struct {
	record int
	victim chan *process
}

// start adds a worker.
func (f *fleet) start() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil
	}
	p := &process{id: len(f.processes) + 1, exited: make(chan struct{})}
	cmd, events, err := f.launch(p)
	if err != nil {
		p.eachProxy((*testenv.Proxy).Close)
		return fmt.Errorf("start worker %d: %w", p.id, err)
	}
	p.os, f.processes = cmd.Process, append(f.processes, p)
	f.running.Go(func() {
		defer close(p.exited)
		defer p.eachProxy((*testenv.Proxy).Close)
		f.listen(p, events)
		_ = cmd.Wait()
		if err := f.ended(p, cmd.ProcessState); err != nil {
			f.fail(err)
		}
	})
	return nil
}

// ended replaces a worker that a fatal record has killed. Any other end must have been asked for.
func (f *fleet) ended(p *process, state *os.ProcessState) error {
	f.mu.Lock()
	ending, fatal := p.ending, state.ExitCode() == exitFatal
	if fatal {
		f.deaths++
	}
	f.mu.Unlock()
	switch {
	case fatal && !ending:
		f.config.Log.Printf("a fatal record has killed worker %d", p.id)
		return f.start()
	// A stop may well fail, say for a broker that is down. It then costs duplicates.
	case !fatal && (!ending || state.ExitCode() > exitFailed):
		return fmt.Errorf("worker %d ended unexpectedly: %v", p.id, state)
	}
	return nil
}

func (f *fleet) launch(p *process) (*exec.Cmd, io.Reader, error) {
	c := f.config
	w := worker{ID: p.id, KIP848: c.KIP848, EarlyAck: c.EarlyAck, Session: c.Session, Work: c.Work, DeliveryTimeout: c.DeliveryTimeout}
	w.ExactlyOnce, w.Windows, w.Embedded = c.ExactlyOnce, c.Windows, c.Embedded
	w.ReceiverProxies, w.SenderProxies = map[string]string{}, map[string]string{}
	for broker, gate := range f.gates {
		var receiverErr, senderErr error
		w.ReceiverProxies[broker], receiverErr = p.addProxy(broker, f.fate)
		w.SenderProxies[broker], senderErr = p.addProxy(gate, f.fate)
		if err := errors.Join(receiverErr, senderErr); err != nil {
			return nil, nil, err
		}
	}
	settings, err := json.Marshal(w)
	if err != nil {
		return nil, nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	log, err := os.Create(filepath.Join(c.LogDir, fmt.Sprintf("worker-%d.log", p.id)))
	if err != nil {
		return nil, nil, err
	}
	defer log.Close()
	cmd := exec.Command(program)
	cmd.Env, cmd.Stderr = append(os.Environ(), workerEnv+"="+string(settings)), log
	// In a group of its own it misses the terminal's Ctrl-C, and if the run is killed while
	// it is frozen, the system hangs it up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, nil, err
	}
	events, err := cmd.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	return cmd, events, cmd.Start()
}

func (f *fleet) listen(p *process, events io.Reader) {
	for decoder := json.NewDecoder(events); ; {
		var e event
		if decoder.Decode(&e) != nil {
			return
		}
		f.mu.Lock()
		p.writer = e.Writer
		if a := f.ambush; e.Expelled {
			f.expelled[e.Writer] = true
		} else if e.Met != "" {
			f.met[e.Met]++
		} else if a != nil && e.Record >= a.record && !p.struck && !p.ending {
			p.struck, f.ambush = true, nil
			a.victim <- p
		}
		f.mu.Unlock()
	}
}

// await returns a channel that gets the next worker to work on the given record or a later one.
// That worker is not chosen again until it is released.
func (f *fleet) await(record int) <-chan *process {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ambush = &ambush{record, make(chan *process, 1)}
	return f.ambush.victim
}

// failedSends returns how many sends have failed with the error of a fault of the output.
func (f *fleet) failedSends(kind Kind) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.met[kind]
}

func (f *fleet) release(p *process) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p.struck = false
}

// expel notes that p is about to outlive its session. It may never get to say so itself.
func (f *fleet) expel(p *process) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.expelled[p.writer] = true
}

// end sends the signal to the processes, and waits until they have gone or ctx ends.
func (f *fleet) end(ctx context.Context, sig syscall.Signal, processes ...*process) error {
	f.mu.Lock()
	for _, p := range processes {
		p.ending = true
		p.signal(sig)
	}
	f.mu.Unlock()
	for _, p := range processes {
		select {
		case <-p.exited:
		case <-ctx.Done():
			return fmt.Errorf("worker %d did not stop: %w", p.id, context.Cause(ctx))
		}
	}
	return nil
}

func (f *fleet) all() []*process {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.processes[:len(f.processes):len(f.processes)]
}

// close kills whatever still runs.
func (f *fleet) close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	_ = f.end(context.Background(), syscall.SIGKILL, f.all()...)
	f.running.Wait()
}

// signal does nothing once the process has ended.
func (p *process) signal(sig syscall.Signal) { _ = p.os.Signal(sig) }

// addProxy returns the address of a new proxy to target.
func (p *process) addProxy(target string, fate func(kmsg.Key) testenv.Fate) (string, error) {
	proxy, err := testenv.StartKafkaProxy(target, fate)
	if err != nil {
		return "", err
	}
	p.proxies = append(p.proxies, proxy)
	return proxy.Addr(), nil
}

func (p *process) eachProxy(do func(*testenv.Proxy)) {
	for _, proxy := range p.proxies {
		do(proxy)
	}
}
