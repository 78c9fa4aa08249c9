package group

import (
	"errors"
	"sync"
)

// The kinds of problem that a member can have at once.
const (
	groupProblem = iota
	commitProblem
	brokerProblem
	fetchProblem
	leaseProblem
	loadProblem
	problemKinds
)

// problems reports what keeps a member from working.
type problems struct {
	report func(error)

	mu      sync.Mutex
	current [problemKinds]error
}

func (p *problems) set(kind int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil || p.current[kind] != nil {
		p.current[kind] = err
		p.report(errors.Join(p.current[:]...))
	}
}
