package engine

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/aloestream/aloe/stream/observe"
)

// Table is broker.Table.
type Table interface {
	Serve(ctx context.Context, logger *slog.Logger, loaded func()) error
	Status() observe.TableStatus
}

// tables are those that a run has needed. They outlast its subscriptions, so that a resubscription loads nothing.
type tables struct {
	mu     sync.Mutex
	served []*servedTable
	tasks  sync.WaitGroup
}

// servedTable is one call of Serve.
type servedTable struct {
	table  Table
	loaded chan struct{}
	ended  context.Context // its cause is the error of Serve
	stop   context.CancelFunc
}

// Need returns once the tables are loaded, or the subscription is stopping. Until release is called, a
// failure of one of them is that of the subscription.
func Need(sub *Subscription, tables []Table) (release func()) {
	var (
		served []*servedTable
		stops  []func() bool
	)
	for _, table := range tables {
		s := sub.run.serve(table)
		served, stops = append(served, s), append(stops, context.AfterFunc(s.ended, func() { sub.Fail(context.Cause(s.ended)) }))
	}
	for _, s := range served {
		select {
		case <-s.loaded:
		case <-sub.all.stop.Done():
		}
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// serve starts the table, unless it is running.
func (r *run) serve(table Table) *servedTable {
	t := &r.tables
	t.mu.Lock()
	defer t.mu.Unlock()
	t.served = slices.DeleteFunc(t.served, func(s *servedTable) bool { return s.ended.Err() != nil })
	if i := slices.IndexFunc(t.served, func(s *servedTable) bool { return s.table == table }); i >= 0 {
		return t.served[i]
	}
	ctx, stop := context.WithCancel(r.values)
	ended, end := context.WithCancelCause(context.Background())
	s := &servedTable{table: table, loaded: make(chan struct{}), ended: ended, stop: stop}
	t.served = append(t.served, s)
	t.tasks.Go(func() {
		defer stop()
		end(Safely(func() error { return table.Serve(ctx, r.Logger, sync.OnceFunc(func() { close(s.loaded) })) }))
	})
	return s
}

func (t *tables) all() []*servedTable {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.served)
}

func (t *tables) status() (all []observe.TableStatus) {
	for _, s := range t.all() {
		if s.ended.Err() == nil {
			all = append(all, s.table.Status())
		}
	}
	return all
}

func (t *tables) close() {
	for _, s := range t.all() {
		s.stop()
	}
	t.tasks.Wait()
}
