package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
)

// Supervisor runs definitions, and starts, stops, pauses and resumes them by name. It is
// safe for concurrent use. A command given before [Supervisor.Run] takes effect with it, so
// a definition that was stopped beforehand waits to be started.
type Supervisor struct {
	definitions []*supervised
	ran         atomic.Bool
}

// NewSupervisor returns a supervisor of the definitions, or all of their mistakes.
func NewSupervisor(definitions ...Definition) (*Supervisor, error) {
	s := new(Supervisor)
	var mistakes []error
	if len(definitions) == 0 {
		mistakes = append(mistakes, engine.ConfigError("a supervisor needs at least one definition"))
	}
	for _, def := range definitions {
		if _, err := s.find(def.name); err == nil {
			mistakes = append(mistakes, engine.ConfigError("two definitions are named %q; to run one several times, use WithCopies", def.name))
		}
		mistakes = append(mistakes, def.check())
		s.definitions = append(s.definitions, newSupervised(def))
	}
	if err := errors.Join(mistakes...); err != nil {
		return nil, err
	}
	return s, nil
}

// Run starts the definitions, each with the given options, and supervises them until ctx
// ends. Then it drains them all at once and returns. It can be called only once.
//
// A definition that fails is logged and stays failed until it is started again; the others
// go on. The error has those that are failed at the end, and those that did not drain cleanly.
func (s *Supervisor) Run(ctx context.Context, opts ...RunOption) error {
	if s.ran.Swap(true) {
		return engine.ConfigError("the supervisor has already been run")
	}
	errs := make([]error, len(s.definitions))
	var running sync.WaitGroup
	for i, d := range s.definitions {
		running.Go(func() { errs[i] = d.named(d.supervise(ctx, opts)) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// Start starts a definition that is stopped or failed, and waits until every copy is
// connected. If the start fails, it waits for the rollback and returns the cause. The start
// goes on if ctx ends first. It overrules a signal until that next changes its verdict.
func (s *Supervisor) Start(ctx context.Context, name string) error {
	return s.command(name, func(d *supervised) error { return d.start(ctx) })
}

// Stop drains a definition and releases its resources, and returns what went wrong in that.
// The stop goes on if ctx ends first. It ends a pause, and only Start undoes it: no signal does.
func (s *Supervisor) Stop(ctx context.Context, name string) error {
	return s.command(name, func(d *supervised) error { return d.stop(ctx) })
}

// Pause lets no further element into a definition's pipeline. Those inside it finish, and
// its sources keep their connections and their group membership.
func (s *Supervisor) Pause(name string) error {
	return s.command(name, func(d *supervised) error { return d.setPaused(true) })
}

// Resume ends a pause.
func (s *Supervisor) Resume(name string) error {
	return s.command(name, func(d *supervised) error { return d.setPaused(false) })
}

// Evict removes an element that is stuck in a step: running, or waiting to be tried again. It fails
// with [ErrEvicted], and the policies that cover the step move or skip it at once. If none would,
// nothing changes and the error matches [ErrEvictionRefused]. Evict returns when the element is
// acked; the eviction goes on if ctx ends first.
//
// The position's System may be empty. On a broker without offsets, give the topic and a Partition
// of -1. That names the element which has been in a step longest, and for a second at least.
//
// The element's lane is then rewound, which repeats nothing that has finished. A step that is
// running has its context cancelled. If it still does not return, it is left running and the
// stream starts afresh, which takes about three seconds and a new connection to the broker.
func (s *Supervisor) Evict(ctx context.Context, name string, at alo.Position) error {
	return s.command(name, func(d *supervised) error { return d.evict(ctx, at) })
}

// Status returns the status of every definition, in the order in which they were given.
func (s *Supervisor) Status() []DefinitionStatus {
	all := make([]DefinitionStatus, len(s.definitions))
	for i, d := range s.definitions {
		all[i] = d.status()
	}
	return all
}

func (s *Supervisor) command(name string, f func(*supervised) error) error {
	d, err := s.find(name)
	if err != nil {
		return err
	}
	return d.named(f(d))
}

func (s *Supervisor) find(name string) (*supervised, error) {
	i := slices.IndexFunc(s.definitions, func(d *supervised) bool { return d.name == name })
	if i < 0 {
		return nil, fmt.Errorf("%w: %q", ErrUnknownDefinition, name)
	}
	return s.definitions[i], nil
}
