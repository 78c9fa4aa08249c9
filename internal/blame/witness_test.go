//go:build integration

package blame

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/observe"
)

// witness is an observer that notes what becomes of each payload, and each error that the
// stream meets.
type witness struct {
	// cause matches the text of an error that names the fault.
	cause *regexp.Regexp

	mu     sync.Mutex
	status func() observe.Status
	acks   map[string][]alo.Outcome
	errors map[string]bool
}

func newWitness(cause string) *witness {
	return &witness{
		cause: regexp.MustCompile(cause), status: func() observe.Status { return observe.Status{} },
		acks: map[string][]alo.Outcome{}, errors: map[string]bool{},
	}
}

// Watch implements [observe.Observer].
func (w *witness) Watch(status func() observe.Status) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.status = status
	return func() {}
}

// Begin implements [observe.Observer].
func (w *witness) Begin(ctx context.Context, op observe.Operation) (context.Context, func(alo.Outcome, error)) {
	message, _ := op.Message()
	payload := string(message.Value)
	return ctx, func(outcome alo.Outcome, err error) {
		w.note(err)
		if op.Kind == observe.OperationProcess && outcome.Acked() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.acks[payload] = append(w.acks[payload], outcome)
		}
	}
}

func (w *witness) note(errs ...error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, err := range errs {
		if err != nil {
			w.errors[err.Error()] = true
		}
	}
}

// look returns the stream's status, and notes the errors in it.
func (w *witness) look() observe.Status {
	w.mu.Lock()
	read := w.status
	w.mu.Unlock()
	status := read()
	w.note(status.LastError)
	w.note(status.Problems...)
	for _, trouble := range status.Troubles {
		w.note(trouble.Err)
	}
	return status
}

func (w *witness) errorTexts() []string {
	w.look()
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(maps.Keys(w.errors))
}

// sawCause reports whether an error has named the fault.
func (w *witness) sawCause() bool { return slices.ContainsFunc(w.errorTexts(), w.cause.MatchString) }

// waitedOut reports whether the stream has chosen to wait for a fault to end. Until then, a chain
// may still be working through its retries towards giving a message up.
func (w *witness) waitedOut() bool {
	status := w.look()
	held := slices.ContainsFunc(status.Troubles, func(t observe.Trouble) bool { return t.Held })
	return held || status.Resubscriptions > 0 || len(status.Problems) > 0
}

// unacked returns those of the payloads that the stream has never acked.
func (w *witness) unacked(payloads []string) []string {
	return w.filter(payloads, func(acks []alo.Outcome) bool { return len(acks) == 0 })
}

// blamed returns those of the payloads that the stream has skipped or dead-lettered.
func (w *witness) blamed(payloads []string) []string {
	return w.filter(payloads, func(acks []alo.Outcome) bool {
		return slices.Contains(acks, alo.Skipped) || slices.Contains(acks, alo.Moved)
	})
}

func (w *witness) filter(payloads []string, keep func([]alo.Outcome) bool) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(payloads), func(payload string) bool { return !keep(w.acks[payload]) })
}

func (w *witness) String() string {
	return fmt.Sprintf("the status is %+v, and the errors were %q", w.look(), w.errorTexts())
}
