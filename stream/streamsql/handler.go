package streamsql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/ctxkey"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

// A deadlock is a part of normal work, and a hold for each would stop every lane. So a transaction
// is tried this often before the policies hear of it, after random waits that double from firstWait.
const (
	maxTries  = 6
	firstWait = 5 * time.Millisecond
)

// handler runs the user's function of one step in transactions. A single message is a batch of one.
type handler[T, U any] struct {
	table  *table
	f      func(context.Context, *sql.Tx, []T) ([]U, error)
	stores bool        // the results go on, and so are stored
	worked lastSuccess // of f
}

// batch is the members of one call of a step.
type batch[T, U any] struct {
	ids     []string
	values  []T
	results []U
	errs    stream.MemberErrors // of the members that the handler has blamed, which are left out from then on
}

// errBlamed ends a transaction in which the handler has blamed some members.
var errBlamed = errors.New("members were blamed")

// handle returns a result for each value. members has the context of each value's own element.
func (h *handler[T, U]) handle(ctx context.Context, members []context.Context, values []T) (_ []U, err error) {
	n := len(values)
	b := &batch[T, U]{ids: make([]string, n), values: values, results: make([]U, n), errs: make(stream.MemberErrors, n)}
	for i, member := range members {
		if b.ids[i], err = idOf(member); err != nil {
			return nil, err
		}
	}
	if err := h.table.prepare(ctx); err != nil {
		return nil, err
	}
	if err := h.table.prune(ctx); err != nil {
		return nil, err
	}
	for try := 0; slices.Contains(b.errs, nil); {
		if err = h.transact(ctx, b, try > 0); err == nil {
			break
		}
		if errors.Is(err, errBlamed) {
			continue
		}
		if try++; try == maxTries || !isMomentary(err) || !syncx.Sleep(ctx, rand.N(firstWait<<(try-1))) {
			return nil, err
		}
	}
	if slices.ContainsFunc(b.errs, func(err error) bool { return err != nil }) {
		return b.results, b.errs
	}
	return b.results, nil
}

// transact handles the members that have not been blamed, in one transaction. If the commit of an
// earlier one has had no answer, this one finds out from the inbox what became of it.
func (h *handler[T, U]) transact(ctx context.Context, b *batch[T, U], repeated bool) error {
	tx, err := h.table.begin(ctx, h.table.Isolation)
	if err != nil {
		return err
	}
	defer rollBack(tx)

	fresh, texts, err := h.record(ctx, tx, b)
	if errors.Is(err, errPruned) {
		return err
	} else if err != nil {
		return h.table.fault(ctx, "record the message in", err, rollBack(tx))
	}
	if len(fresh) > 0 {
		if err := h.call(ctx, tx, b, fresh, texts, repeated); err != nil {
			return err
		}
	}
	for i, id := range b.ids {
		if h.stores && b.errs[i] == nil {
			if b.results[i], err = decodeResult[U](id, texts[id]); err != nil {
				return err
			}
		}
	}
	if err := h.commit(ctx, tx); err != nil {
		return err
	}
	if len(fresh) > 0 {
		h.worked.note()
		h.table.pruning.add(len(fresh))
	}
	return nil
}

// record inserts the members in the inbox. It returns the indexes of those that are new, and the
// stored results of the others by ID. Of the members that share an ID, only the first is new.
func (h *handler[T, U]) record(ctx context.Context, tx *sql.Tx, b *batch[T, U]) (fresh []int, texts map[string]string, err error) {
	var ids, known []string
	first := make(map[string]int, len(b.ids))
	for i, id := range b.ids {
		if _, repeat := first[id]; !repeat && b.errs[i] == nil {
			ids, first[id] = append(ids, id), i
		}
	}
	inserted, err := h.table.insert(ctx, tx, ids)
	if err != nil {
		return nil, nil, err
	}
	h.table.worked.note()
	for _, id := range ids {
		if _, ok := inserted[id]; ok {
			fresh = append(fresh, first[id])
		} else {
			known = append(known, id)
		}
	}
	if !h.stores || len(known) == 0 {
		return fresh, map[string]string{}, nil
	}
	if texts, err = h.table.loadResults(ctx, tx, known); err == nil && len(texts) < len(known) {
		err = errPruned
	}
	return fresh, texts, err
}

// call runs the user's function on the fresh members. It stores their results, and adds them to texts.
func (h *handler[T, U]) call(ctx context.Context, tx *sql.Tx, b *batch[T, U], fresh []int, texts map[string]string, repeated bool) error {
	values, ids := make([]T, len(fresh)), make([]string, len(fresh))
	for i, member := range fresh {
		values[i], ids[i] = b.values[member], b.ids[member]
	}
	results, err := h.f(context.WithValue(ctx, ctxkey.Once{}, true), tx, values)
	switch errs, each := errors.AsType[stream.MemberErrors](err); {
	case each && len(errs) != len(fresh):
		return configError("MemberErrors has %d entries for a batch of %d", len(errs), len(fresh))
	case each && errors.Join(errs...) != nil:
		return h.blame(ctx, b, fresh, errs, fault.Outer(err), rollBack(tx))
	case !each && err != nil:
		return h.fault(ctx, err, rollBack(tx))
	case len(results) != len(fresh):
		return configError("the handler returned %d results for a batch of %d; return one for each value, in order", len(results), len(fresh))
	}

	switch err = nil; {
	case h.stores:
		encoded := make([]string, len(results))
		for i := range results {
			text, err := codec.ToJSON(&results[i])
			if err != nil {
				return err
			}
			encoded[i] = string(text)
			texts[ids[i]] = encoded[i]
		}
		err = h.table.storeResults(ctx, tx, ids, encoded)
	case repeated:
		// To a commit, a transaction in which a statement has failed looks like a lost connection.
		// One more statement tells them apart, and the first try is spared it.
		_, err = tx.ExecContext(ctx, "SELECT 1")
	}
	if hasState(err, failedTransaction) {
		err = fmt.Errorf("streamsql: the handler returned no error, although one of its statements had failed: %w", err)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil: // the handler was in time
		return delegate.Unavailable(err)
	}
	return h.fault(ctx, err, rollBack(tx))
}

// blame notes the handler's errors for the fresh members, and returns errBlamed. If they say nothing
// about any member, it returns one of them for the whole batch. mark is that of an error around them all.
func (h *handler[T, U]) blame(ctx context.Context, b *batch[T, U], fresh []int, errs stream.MemberErrors, mark fault.Kind, lost bool) (result error) {
	blamed := slices.Clone(b.errs)
	for i, err := range errs {
		if err == nil {
			continue
		}
		if mark != fault.Unknown {
			err = fault.Mark(err, mark)
		}
		switch err = h.fault(ctx, err, lost); {
		case isUnavailable(err), ctx.Err() != nil: // going on without the member would let later ones overtake it
			return err
		case !hasState(err, failedTransaction):
			blamed[fresh[i]], result = err, errBlamed
		case result == nil: // the statement only came after one that had failed
			result = err
		}
	}
	b.errs = blamed
	return result
}

func (h *handler[T, U]) commit(ctx context.Context, tx *sql.Tx) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := tx.Commit()
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sql.ErrTxDone), sqlState(err) != "" && ctx.Err() == nil: // as for a deferred constraint
		return h.fault(ctx, err, false)
	}
	return delegate.Unavailable(fmt.Errorf("%w: %w", errCommitUnknown, err))
}
