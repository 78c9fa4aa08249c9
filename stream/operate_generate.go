package stream

import (
	"cmp"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/stream/lane"
)

// Generator returns a function that has the stream call next until it returns false, and pass on each of
// its values as an element of the lane. It is for a [lane.Keeper] whose results come from its state, and not
// from one message, as those of a window do. l is from a [lane.Opened] event. wake does not block.
//
// next is called on one goroutine at a time, never during a checkpoint, and not after the lane has stopped.
// A checkpoint that covers its change to the state also covers the element. The lane's own messages wait
// until next has returned false. message gives what a policy moves if the element fails, and may be nil.
//
// The elements of one generator keep their order. If [Stage.MixesLanes], those of all lanes run one at a time.
func (s *Stage[U]) Generator(l lane.Lane, next func() (value U, message func() alo.Message, ok bool)) (wake func()) {
	own, ok := l.(*engine.Lane)
	if !ok || next == nil {
		s.sub.Fail(engine.ConfigError("%s: Generator needs the lane of an Opened event, and a function", s.call.Name))
		return func() {}
	}
	g := &engine.Generator[U]{Lane: own, Buffer: s.buffer, Out: cmp.Or(s.generated, engine.NewSharedSequence()), Sink: s.next, Next: next}
	return g.Wake
}

// SetAside lets checkpoints pass an element that the operator holds until a later one comes. It stays
// unfinished, and is delivered again after a crash. Call takeBack, once, before you do anything else with
// it. Emit it only from within a Push, since a checkpoint may be under way at any other time.
//
// The element must stand for one message, and must not have passed an operator with state. Otherwise the
// next checkpoint ends the subscription with [ErrConfig].
func (s *Stage[U]) SetAside(element alo.Handle) (takeBack func()) {
	_, el, ok := unwrap(element)
	if !ok {
		return func() {}
	}
	return engine.SetAside(el, s.afterState.Load())
}
