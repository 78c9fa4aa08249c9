package streamsql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// PostgreSQL's error codes, or the first two characters for a whole class of them.
var (
	// A serialization failure; a deadlock.
	conflicts = []string{"40001", "40P01"}
	// The connection; a read-only server, as after a failover; a transaction that was ended for
	// its age; resources; a lock that was not granted in time; a shutdown; the server's system.
	outages = slices.Concat(conflicts, []string{"08", "25006", "25P03", "25P04", "40003", "53", "55006", "55P03", "57P", "58"})
	// The login; a missing database or schema; a right; a syntax error; a missing column, function or table.
	denials = []string{"28", "3D", "3F", "42501", "42601", "42703", "42883", "42P01"}
)

const (
	dataException     = "22"
	failedTransaction = "25P02" // an earlier statement has failed
	cancelled         = "57014" // as by statement_timeout
)

// sqlState returns the code of an error from the database, or "" for any other.
func sqlState(err error) string {
	if coded, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return coded.SQLState()
	}
	return ""
}

func hasState(err error, codes ...string) bool {
	state := sqlState(err)
	return slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(state, code) })
}

// rollBack ends a transaction unless it has ended, and reports whether its connection is lost.
// Drivers have no common error for that, and a handler may have hidden theirs.
func rollBack(tx *sql.Tx) (lost bool) {
	err := tx.Rollback()
	return err != nil && !errors.Is(err, sql.ErrTxDone)
}

// fault marks the error of one of the table's own statements, which is never the message's fault.
func (t *table) fault(ctx context.Context, doing string, err error, lost bool) error {
	err = fmt.Errorf("streamsql: %s %s: %w", doing, t.statement("the table %s"), err)
	if lost || ctx.Err() != nil || hasState(err, outages...) || hasState(err, cancelled) {
		return delegate.Unavailable(err)
	}
	return broker.Denied(err, t.worked.time())
}

// fault marks an error of the handler, or of what it has left in the transaction.
func (h *handler[T, U]) fault(ctx context.Context, err error, lost bool) error {
	switch {
	// A timeout costs the connection, but may well be the message's fault.
	case fault.Of(err) != fault.Unknown, ctx.Err() != nil, errors.Is(err, context.DeadlineExceeded), hasState(err, cancelled):
		return err
	case lost, hasState(err, outages...):
		return delegate.Unavailable(err)
	case hasState(err, denials...):
		return broker.Denied(err, h.worked.time())
	case hasState(err, dataException):
		return delegate.BadData(err)
	case errors.Is(err, sql.ErrTxDone):
		return configError("the handler must not commit or roll back its transaction: %w", err)
	}
	return err
}

var (
	errCommitUnknown = errors.New("streamsql: it is not known whether the transaction was committed")
	errPruned        = delegate.Unavailable(errors.New("streamsql: the record of a message was pruned as it was being read"))
)

// isMomentary reports whether a new transaction is likely to get past err.
func isMomentary(err error) bool {
	return isUnavailable(err) && (hasState(err, conflicts...) || errors.Is(err, errCommitUnknown) || errors.Is(err, errPruned))
}

func isUnavailable(err error) bool { return errors.Is(err, delegate.ErrUnavailable) }

func configError(format string, args ...any) error {
	return fmt.Errorf("%w: streamsql: %w", stream.ErrConfig, fmt.Errorf(format, args...))
}

// lastSuccess is when something last worked, which tells an outage from a mistake in the set-up.
type lastSuccess struct{ at atomic.Pointer[time.Time] }

func (s *lastSuccess) note() { s.at.Store(new(time.Now())) }

func (s *lastSuccess) time() time.Time {
	if at := s.at.Load(); at != nil {
		return *at
	}
	return time.Time{}
}
