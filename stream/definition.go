package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"sync"

	"github.com/aloestream/aloe/internal/engine"
)

// Pipeline is a [Stream] of any element type.
type Pipeline interface {
	Run(context.Context, ...RunOption) error
	pipeline()
}

func (Stream[T]) pipeline() {}

// Definition is a named stream that can be started and stopped again and again. It builds
// its pipeline at each start and releases its resources at each stop. It is immutable.
// A [Supervisor] runs many of them.
type Definition struct {
	name   string
	build  func(context.Context, *Setup) (Pipeline, error)
	copies int
	signal Signal
}

// Define returns the definition that build makes of config. The name appears in logs, metrics
// and URLs, and consists of letters, digits, '_', '-' and '.'.
//
// build is called for each copy at each start. Its context ends if the start is called off,
// and otherwise only when the stream has drained, so that resources may keep it.
func Define[C any](name string, config C, build func(context.Context, C, *Setup) (Pipeline, error)) Definition {
	d := Definition{name: name, copies: 1}
	if build != nil {
		d.build = func(ctx context.Context, setup *Setup) (Pipeline, error) { return build(ctx, config, setup) }
	}
	return d
}

// WithCopies builds and runs n copies of the pipeline. They start and stop as one: if any
// fails, the others are drained.
func (d Definition) WithCopies(n int) Definition {
	d.copies = n
	return d
}

// WithSignal makes a supervisor run the definition only while the signal says so.
func (d Definition) WithSignal(signal Signal) Definition {
	d.signal = signal
	return d
}

// Signal starts and stops a definition. Its sequence yields whether the definition should
// run, which it does not before the first true, and must end when ctx does.
//
// An error beside a verdict says that the signal is in trouble, and shows in the definition's
// status until the next verdict. One that matches [ErrConfig] fails the definition.
type Signal func(ctx context.Context) iter.Seq2[bool, error]

var definitionName = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_.-]*$`)

func (d Definition) check() error {
	var mistakes []error
	if !definitionName.MatchString(d.name) {
		mistakes = append(mistakes, engine.ConfigError(
			"the definition name %q must consist of letters, digits and '_', with '-' and '.' after the first", d.name))
	}
	if d.build == nil {
		mistakes = append(mistakes, engine.ConfigError("definition %q has no build function", d.name))
	}
	if d.copies < 1 {
		mistakes = append(mistakes, engine.ConfigError("definition %q needs at least one copy, not %d", d.name, d.copies))
	}
	return errors.Join(mistakes...)
}

// Run builds the definition, runs it as [Stream.Run] does, and releases its resources.
// It is for tests and for programs that need no supervisor, and does not ask the signal.
func (d Definition) Run(ctx context.Context, opts ...RunOption) error {
	if err := d.check(); err != nil {
		return err
	}
	return d.run(ctx, func(ctx context.Context, _ int, p Pipeline) error {
		return p.Run(ctx, slices.Concat([]RunOption{WithName(d.name)}, opts)...)
	}, func(error) {})
}

// run builds every copy before it runs any, so that a failed build has consumed nothing.
// ending is called before the resources are released, and first as soon as a copy has failed.
func (d Definition) run(ctx context.Context, runCopy func(context.Context, int, Pipeline) error, ending func(error)) (err error) {
	resources, cancelResources := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelResources()
	var setups []*Setup
	defer func() {
		ending(err)
		for _, setup := range slices.Backward(setups) {
			err = errors.Join(err, setup.release())
		}
	}()

	built := context.AfterFunc(ctx, cancelResources)
	defer built()
	pipelines := make([]Pipeline, d.copies)
	for i := range pipelines {
		setups = append(setups, &Setup{Copy: i})
		err := engine.Safely(func() (err error) {
			pipelines[i], err = d.build(resources, setups[i])
			return err
		})
		switch {
		case ctx.Err() != nil && (err == nil || errors.Is(err, context.Canceled)):
			return nil
		case err != nil:
			return fmt.Errorf("building the stream: %w", err)
		case pipelines[i] == nil:
			return engine.ConfigError("the build function returned neither a pipeline nor an error")
		}
	}
	if !built() {
		return nil
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		copies sync.WaitGroup
		mu     sync.Mutex
		errs   []error
	)
	for i, p := range pipelines {
		copies.Go(func() {
			if err := runCopy(ctx, i, p); err != nil {
				mu.Lock()
				defer mu.Unlock()
				if !slices.ContainsFunc(errs, func(e error) bool { return e.Error() == err.Error() }) {
					errs = append(errs, err)
				}
				ending(err)
				cancel()
			}
		})
	}
	copies.Wait()
	return errors.Join(errs...)
}

// Setup belongs to one start of one copy of a definition. Use it only during the build.
type Setup struct {
	// Copy numbers the copy from 0, for what must differ between them, such as an MQTT client id.
	Copy int

	releases []func() error
}

// Defer has f called once the stream has drained, or its start has failed.
// As with a defer statement, the last one added is called first.
func (s *Setup) Defer(f func()) {
	s.releases = append(s.releases, func() error { f(); return nil })
}

// DeferClose is [Setup.Defer] for a closer, whose error becomes part of the definition's.
func (s *Setup) DeferClose(c io.Closer) {
	s.releases = append(s.releases, func() error { return c.Close() })
}

func (s *Setup) release() error {
	var errs []error
	for _, release := range slices.Backward(s.releases) {
		if err := engine.Safely(release); err != nil {
			errs = append(errs, fmt.Errorf("releasing a resource: %w", err))
		}
	}
	return errors.Join(errs...)
}
