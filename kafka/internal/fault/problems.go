package fault

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
)

// Problems has what keeps each part of a source from working. It is safe for concurrent use.
type Problems[Part cmp.Ordered] struct {
	// Report is given all of them as one error, or nil once there are none.
	Report func(error)

	mu      sync.Mutex
	current map[Part]error
}

// Set replaces the problem of one part, or withdraws it if err is nil.
func (p *Problems[Part]) Set(part Part, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil && p.current[part] == nil:
		return
	case err == nil:
		delete(p.current, part)
	case p.current == nil:
		p.current = map[Part]error{part: err}
	default:
		p.current[part] = err
	}
	var all []error
	for _, part := range slices.Sorted(maps.Keys(p.current)) {
		all = append(all, p.current[part])
	}
	p.Report(errors.Join(all...))
}
