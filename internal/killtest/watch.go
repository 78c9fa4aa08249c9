package killtest

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream/broker"
)

// watcher consumes a queue until the test ends, and counts each payload.
type watcher struct {
	queue   Queue
	arrived broker.Signal
	ended   chan struct{}
	err     error // why it has ended

	mu     sync.Mutex
	counts map[string]int
}

func (q Queue) watch(t *testing.T) *watcher {
	w := &watcher{queue: q, arrived: broker.NewSignal(), ended: make(chan struct{}), counts: map[string]int{}}
	go func() {
		defer close(w.ended)
		w.err = q.payloads.Consume(func(_ context.Context, payload []byte) error {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.counts[string(payload)]++
			w.arrived.Raise()
			return nil
		}).Run(t.Context())
	}()
	t.Cleanup(func() { <-w.ended })
	return w
}

func (w *watcher) has(payload string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.counts[payload] > 0
}

// await waits until each of the payloads has arrived. It fails early if victimGone closes.
func (w *watcher) await(t *testing.T, what string, payloads []string, victimGone <-chan struct{}) {
	t.Helper()
	fail := func(why any) {
		missing := slices.DeleteFunc(slices.Clone(payloads), w.has)
		t.Fatalf("%d %s are missing, such as %q: %v", len(missing), what, excerpt(missing), why)
	}
	timeout := time.After(patience)
	for _, payload := range payloads {
		for !w.has(payload) {
			select {
			case <-w.arrived:
			case <-w.ended:
				fail(w.err)
			case <-victimGone:
				fail("the last victim has ended")
			case <-timeout:
				fail("they did not come in time")
			}
		}
	}
}

// requireOnly reads the queue up to a marker that it sends now, and fails if that has had any other
// payloads than the wanted ones. It returns the number of duplicates.
func (w *watcher) requireOnly(t *testing.T, what string, want []string) (duplicates int) {
	t.Helper()
	const marker = "the end"
	w.queue.publish(t, marker)
	w.await(t, "markers in "+what, []string{marker}, nil)
	w.mu.Lock()
	others := maps.Clone(w.counts)
	w.mu.Unlock()
	delete(others, marker)
	for _, payload := range want {
		duplicates += others[payload] - 1
		delete(others, payload)
	}
	require.Empty(t, excerpt(slices.Sorted(maps.Keys(others))), "%d messages do not belong in %s", len(others), what)
	return duplicates
}

func excerpt(payloads []string) []string { return payloads[:min(len(payloads), 10)] }
