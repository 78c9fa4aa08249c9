package streamsql

import (
	"context"
	"database/sql"
	"sync"
	"time"
)

// deleteExpired takes half of the retention as $2, in seconds. A row expires once there is a row
// that is that much younger, and is itself that old. In steady work, that is at the end of the
// retention. After a stop of any length, the last rows outlive the restart, which is when their
// messages are delivered again.
const deleteExpired = `DELETE FROM %[1]s WHERE name = $1 AND id = ANY (ARRAY(
	SELECT id FROM %[1]s WHERE name = $1 AND recorded_at < (
		SELECT max(recorded_at) FROM %[1]s WHERE name = $1 AND recorded_at < now() - make_interval(secs => $2)
	) - make_interval(secs => $2)
	ORDER BY recorded_at LIMIT $3 FOR UPDATE SKIP LOCKED))`

// A step prunes after each pruneRows new rows, and after pruneInterval if it has had fewer.
const (
	pruneRows     = 1000
	pruneInterval = time.Minute
	// backlogInterval takes the place of pruneInterval while expired rows are left over.
	backlogInterval = time.Second
)

// prune deletes expired rows if that is due. The calls of the step do this themselves, and delete
// more than they have added, so no load can outrun it.
func (t *table) prune(ctx context.Context) error {
	limit := t.pruning.take(min(pruneInterval, t.Retention/10))
	if limit == 0 {
		return nil
	}
	return t.maintain(ctx, "prune", func(tx *sql.Tx) error {
		deleted, err := t.deleteExpired(ctx, tx, limit)
		if deleted == limit {
			t.pruning.hurry()
		}
		return err
	})
}

func (t *table) deleteExpired(ctx context.Context, tx *sql.Tx, limit int64) (deleted int64, err error) {
	result, err := tx.ExecContext(ctx, t.statement(deleteExpired), t.Name, t.Retention.Seconds()/2, limit)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// pruneSchedule says which call of a step is to prune.
type pruneSchedule struct {
	mu    sync.Mutex
	added int64 // rows, since the last time
	due   time.Time
}

func (p *pruneSchedule) add(rows int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.added += int64(rows)
}

// take returns the most rows that the caller is to delete, which is 0 unless pruning is due.
func (p *pruneSchedule) take(interval time.Duration) (limit int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := time.Now(); p.added >= pruneRows || now.After(p.due) {
		limit, p.added, p.due = p.added+pruneRows, 0, now.Add(interval)
	}
	return limit
}

func (p *pruneSchedule) hurry() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if soon := time.Now().Add(backlogInterval); soon.Before(p.due) {
		p.due = soon
	}
}
