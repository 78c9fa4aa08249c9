package streamsql

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/syncx"
)

// tableName has the version of the stored format: the columns, and the text of an ID.
const tableName = "aloe_inbox_v1"

// The statements, in which %[1]s is the table. Lists travel as one text, because drivers differ
// on arrays. No ID has a space, and no result has a line break.
const (
	createTable = `CREATE TABLE IF NOT EXISTS %[1]s (
    name        text COLLATE "C" NOT NULL,
    id          text COLLATE "C" NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    result      text,
    PRIMARY KEY (name, id)
)`
	createIndex = `CREATE INDEX IF NOT EXISTS ` + tableName + `_age ON %[1]s (name, recorded_at)`

	// A row that another transaction has inserted makes this one wait for that one's end. All insert
	// in the same order, so two batches cannot wait for each other here. The timeout frees the rows
	// of a process that has frozen or has lost its network.
	insertIDs = `INSERT INTO %[1]s (name, id)
		SELECT $1::text, id FROM unnest(string_to_array($2, ' ')) AS id,
			set_config('idle_in_transaction_session_timeout',
				coalesce(nullif(current_setting('idle_in_transaction_session_timeout'), '0'), $3), true)
		ORDER BY id
		ON CONFLICT (name, id) DO NOTHING RETURNING id, ''`
	selectResults = `SELECT id, coalesce(result, '') FROM %[1]s WHERE name = $1 AND id = ANY (string_to_array($2, ' '))`
	updateResults = `UPDATE %[1]s AS inbox SET result = given.result
		FROM unnest(string_to_array($2, ' '), string_to_array($3, chr(10))) AS given (id, result)
		WHERE inbox.name = $1 AND inbox.id = given.id`
)

// DDL returns the statements that create the table, for a migration. They are needed only if the
// program may not create it. Of the inbox's fields, only Schema counts.
func (in Inbox) DDL() string { return in.statement(createTable + ";\n" + createIndex + ";\n") }

// statement puts the name of the table in a statement.
func (in Inbox) statement(format string) string {
	name := tableName
	if in.Schema != "" {
		name = `"` + strings.ReplaceAll(in.Schema, `"`, `""`) + `".` + name
	}
	return fmt.Sprintf(format, name)
}

// table is an inbox's rows in the database, as one step uses them.
type table struct {
	Inbox
	preparing syncx.Turn
	prepared  atomic.Bool
	worked    lastSuccess // of the table's own statements
	pruning   pruneSchedule
}

func newTable(in Inbox) *table {
	in.Retention = cmp.Or(in.Retention, defaultRetention)
	return &table{Inbox: in, preparing: syncx.NewTurn()}
}

// prepare creates the table if it is missing, and checks that every statement may run. It does so
// only once: a table that is dropped later has lost its records, and an empty one would hide that.
func (t *table) prepare(ctx context.Context) error {
	if t.prepared.Load() {
		return nil
	}
	if !t.preparing.Take(ctx) {
		return delegate.Unavailable(ctx.Err())
	}
	defer t.preparing.Release()
	if t.prepared.Load() {
		return nil
	}
	err := t.maintain(ctx, "create or check", func(tx *sql.Tx) error {
		if err := t.create(ctx, tx); err != nil {
			return fmt.Errorf("%w; Inbox.DDL has the statements for creating it yourself", err)
		}
		_, err := t.insert(ctx, tx, nil)
		if err == nil {
			err = t.storeResults(ctx, tx, nil, nil)
		}
		if err == nil {
			_, err = t.deleteExpired(ctx, tx, 0)
		}
		return err
	})
	t.prepared.Store(err == nil)
	return err
}

func (t *table) create(ctx context.Context, tx *sql.Tx) error {
	var exists bool
	if err := tx.QueryRowContext(ctx, `SELECT to_regclass($1::text) IS NOT NULL`, t.statement("%s")).Scan(&exists); err != nil || exists {
		return err
	}
	// Without the lock, IF NOT EXISTS fails in one of two processes that start together.
	for _, statement := range []string{`SELECT pg_advisory_xact_lock(hashtext('` + tableName + `'))`, t.statement(createTable), t.statement(createIndex)} {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// maintain runs f in a transaction of its own, whose failure is never a message's fault.
func (t *table) maintain(ctx context.Context, doing string, f func(*sql.Tx) error) error {
	tx, err := t.begin(ctx, sql.LevelReadCommitted)
	if err != nil {
		return err
	}
	defer rollBack(tx)
	if err := f(tx); err != nil {
		return t.fault(ctx, doing, err, rollBack(tx))
	}
	if err := tx.Commit(); err != nil {
		return t.fault(ctx, doing, err, true)
	}
	t.worked.note()
	return nil
}

func (t *table) begin(ctx context.Context, level sql.IsolationLevel) (*sql.Tx, error) {
	tx, err := t.DB.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		return nil, t.fault(ctx, "reach", err, sqlState(err) == "")
	}
	return tx, nil
}

// insert records the IDs, and returns as its keys those that are new.
func (t *table) insert(ctx context.Context, tx *sql.Tx, ids []string) (map[string]string, error) {
	return queryPairs(ctx, tx, t.statement(insertIDs), t.Name, strings.Join(ids, " "), strconv.FormatInt(maxIdle(ctx).Milliseconds(), 10))
}

// maxIdle returns how long the database is to let a transaction wait for this process.
func maxIdle(ctx context.Context) time.Duration {
	const longest = 24 * 24 * time.Hour // about the most that PostgreSQL takes
	if deadline, ok := ctx.Deadline(); ok {
		return min(max(time.Until(deadline), 0)+time.Second, longest)
	}
	return time.Minute
}

// loadResults returns the result of each ID that has a row.
func (t *table) loadResults(ctx context.Context, tx *sql.Tx, ids []string) (map[string]string, error) {
	return queryPairs(ctx, tx, t.statement(selectResults), t.Name, strings.Join(ids, " "))
}

func (t *table) storeResults(ctx context.Context, tx *sql.Tx, ids, results []string) error {
	_, err := tx.ExecContext(ctx, t.statement(updateResults), t.Name, strings.Join(ids, " "), strings.Join(results, "\n"))
	return err
}

func queryPairs(ctx context.Context, tx *sql.Tx, query string, args ...any) (map[string]string, error) {
	rows, err := tx.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	pairs := map[string]string{}
	for rows.Next() {
		var key, value string
		if err := rows.Scan(&key, &value); err != nil {
			return nil, err
		}
		pairs[key] = value
	}
	return pairs, rows.Err()
}
