package stream

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/stepname"
)

// A program compiles its own copies of the generic operators, and can inline the engine's small
// functions there only if a package that it imports has inlined them. So this package compiles the
// hot operators once, which makes a chain of steps a quarter faster.
var _, _, _ = FromSeq[int], Map[int, int], Send[int, int, int]

// StepOption configures one step.
type StepOption func(*engine.StepConfig)

// Named gives a step its name in errors, logs and dead letters. The default is the operator
// and its function, such as "Map(main.price)", or for a function literal "Map(main.go:42)".
func Named(name string) StepOption { return func(c *engine.StepConfig) { c.Name = name } }

// Timeout gives each attempt of a step a context that ends after d. An attempt that fails
// once it has ended fails with an error that matches [context.DeadlineExceeded], and goes
// through the policies like any other. The step's function must honour its context, and
// a step whose function has none is refused.
func Timeout(d time.Duration) StepOption {
	return func(c *engine.StepConfig) { c.Timeout, c.Timed = d, true }
}

// Pure declares that a step has no effects, as with decoding. At a shutdown, elements that
// have passed only such steps and are waiting in a queue are left to be delivered again.
// Others are finished first, which takes longer but repeats no work.
func Pure() StepOption { return func(c *engine.StepConfig) { c.Pure = true } }

// AtLeastOnce lets a Send after an exactly-once source use a sender that cannot join the source's
// transactions, because it writes to another cluster or broker. Its messages may then be repeated.
func AtLeastOnce() StepOption { return func(c *engine.StepConfig) { c.AtLeastOnce = true } }

// newStep describes a step that runs the user's function f after s, and returns s with the
// facts that hold after it.
func newStep[T any](s Stream[T], operator string, f any, opts []StepOption) (Stream[T], engine.StepConfig) {
	s, c := newBatchStep(s, operator, f, opts)
	return s.require(c.Bytes == nil, "step %s: MaxBytes is only for a batch", c.Name), c
}

// newBatchStep is newStep for a step that takes batches.
func newBatchStep[T any](s Stream[T], operator string, f any, opts []StepOption) (Stream[T], engine.StepConfig) {
	c := engine.StepConfig{Name: stepname.Of(operator, f), Before: s.facts}
	for _, opt := range opts {
		opt(&c)
	}
	s = s.with(engine.Facts{Worked: !c.Pure, Steps: s.facts.Steps + 1})
	return s.require(!reflect.ValueOf(f).IsNil(), "%s was given a nil function", operator).
		require(!c.Timed || !c.NoContext, "step %s: Timeout needs a function that takes a context", c.Name).
		require(!c.Timed || c.Timeout > 0, "step %s: the timeout %v is not positive", c.Name, c.Timeout), c
}

// newPlainStep is newStep for a function that has no context, and so no way to see a timeout.
func newPlainStep[T any](s Stream[T], operator string, f any, opts []StepOption) (Stream[T], engine.StepConfig) {
	return newStep(s, operator, f, append([]StepOption{func(c *engine.StepConfig) { c.NoContext = true }}, opts...))
}

// pure puts Pure before the user's options.
func pure(opts []StepOption) []StepOption { return append([]StepOption{Pure()}, opts...) }

var errUnequalKey = errors.New("the key is not equal to itself")

// newKeyCall returns the step of a function whose results are used as map keys.
func newKeyCall[T any, K comparable](config engine.StepConfig, e engine.Env, key func(T) K) *engine.Call[T, K] {
	return engine.NewCall(config, e, func(_ context.Context, v T) (K, error) {
		k := key(v)
		// A NaN would never be found in the map again, and an unhashable key panics here.
		if same := k; same != k {
			return k, errUnequalKey
		}
		return k, nil
	})
}

// FailedAttempts returns how often the step that ctx belongs to has failed on its element so
// far, starting from the message's x-failed-attempts header. It is 0 outside a step.
func FailedAttempts(ctx context.Context) int { return engine.FailedAttempts(ctx) }
