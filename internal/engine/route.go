package engine

import (
	"fmt"
	"hash/crc32"
	"sync/atomic"
)

// RouteID names a branch of a Route by its place in the stream, so it is the same in each process.
// It is 0 for the steps outside such branches.
type RouteID uint32

// routeBranch counts the elements that get through one branch of a Route, once the crash guard has asked.
type routeBranch struct {
	counting atomic.Bool
	passed   atomic.Int64
}

// InRoute returns the env and the sink for the end of one branch of the Route that follows the given steps.
func InRoute[T any](e Env, before Facts, index int, next Sink[T]) (Env, Sink[T]) {
	e.route = RouteID(max(crc32.ChecksumIEEE(fmt.Append(nil, e.route, before.Steps, index)), 1))
	known, _ := e.Sub.run.routes.LoadOrStore(e.route, new(routeBranch))
	b := known.(*routeBranch)
	return e, func(seq *Sequence, v T, el *Element) {
		if b.counting.Load() {
			b.passed.Add(1)
		}
		next(seq, v, el)
	}
}

// PassedRoute implements [LaneControl].
func (in *Inlet[T]) PassedRoute(id RouteID) (passed int64, ok bool) {
	known, ok := in.outlet.env.Sub.run.routes.Load(id)
	if !ok {
		return 0, false
	}
	b := known.(*routeBranch)
	b.counting.Store(true)
	return b.passed.Load(), true
}
