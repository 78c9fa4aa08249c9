//go:build integration

package streamsql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamsql"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestWhoseFaultItIs(t *testing.T) {
	keep := func(err error) error { return err }
	raise := func(code string) string { return `DO $$ BEGIN RAISE 'no' USING ERRCODE = '` + code + `'; END $$` }
	const hangUp = `SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(5)`
	eachDriver(t, func(t *testing.T, b *bank) {
		b.exec(`CREATE TABLE deferred (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
		for _, c := range []struct {
			statement string
			returns   func(error) error
			want      fault.Kind
		}{
			{`INSERT INTO entries (payment) VALUES (1e12)`, keep, fault.BadData},
			{`INSERT INTO entries (payment) VALUES (-1)`, keep, fault.Unknown},
			{`INSERT INTO entries (payment) VALUES (-1)`, delegate.BadData, fault.BadData},
			{`INSERT INTO entries (payment) VALUES (-1)`, func(error) error { return nil }, fault.Unknown},
			{`INSERT INTO deferred VALUES (1), (1)`, keep, fault.Unknown},
			{`SELECT * FROM mistyped`, keep, fault.Config},
			{`SELECT * FROM mistyped`, delegate.BadData, fault.BadData},
			{`SET LOCAL transaction_read_only = on; INSERT INTO entries DEFAULT VALUES`, keep, fault.Unavailable},
			{`SET LOCAL statement_timeout = 1; SELECT pg_sleep(5)`, keep, fault.Unknown},
			{raise("deadlock_detected"), keep, fault.Unavailable},
			{raise("disk_full"), keep, fault.Unavailable},
			{raise("lock_not_available"), keep, fault.Unavailable},
			{hangUp, keep, fault.Unavailable},
			{hangUp, func(error) error { return errors.New("the cause is hidden") }, fault.Unavailable},
		} {
			err := streamsql.Consume(identified(1), b.inbox, func(ctx context.Context, tx *sql.Tx, payment int) error {
				require.NoError(t, b.book(ctx, tx, payment))
				_, err := tx.ExecContext(ctx, c.statement)
				return c.returns(err)
			}).Run(t.Context(), quiet)
			require.Error(t, err, c.statement)
			assert.Equal(t, c.want, fault.Of(err), "%s: %v", c.statement, err)
		}

		err := streamsql.Consume(identified(1), b.inbox, func(ctx context.Context, tx *sql.Tx, _ int) error {
			_, err := tx.ExecContext(ctx, `SELECT pg_sleep(5)`)
			return err
		}, stream.Timeout(time.Second)).Run(t.Context(), quiet)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, fault.Unknown, fault.Of(err), "a slow message must not be held for ever")

		err = streamsql.Consume(identified(1), b.inbox, func(ctx context.Context, tx *sql.Tx, _ int) error {
			ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			_, err := tx.ExecContext(ctx, `SELECT pg_sleep(5)`)
			return err
		}).Run(t.Context(), quiet)
		require.Error(t, err)
		assert.Equal(t, fault.Unknown, fault.Of(err), "nor must one that runs into the handler's own timeout: %v", err)

		err = streamsql.Consume(identified(1), b.inbox, func(_ context.Context, tx *sql.Tx, _ int) error { return tx.Rollback() }).Run(t.Context(), quiet)
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.Empty(t, b.booked())
		assert.Zero(t, b.recorded())
	})
}

func TestATableThatHasWorkedAndIsGoneIsAnOutage(t *testing.T) {
	for _, table := range []string{"entries", "aloe_inbox_v1"} {
		b := newBank(t)
		err := streamsql.Consume(identified(1, 2), b.inbox, b.book).OnAck(func(int) { b.exec(`DROP TABLE ` + table) }).Run(t.Context(), quiet)
		assert.Equal(t, fault.Unavailable, fault.Of(err), "%v", err)
	}
}

func TestRightsAreCheckedAtTheStart(t *testing.T) {
	b := newBank(t)
	user := strings.ToLower(strings.ReplaceAll(testenv.Name(t, "u"), "-", "_"))
	b.exec(`CREATE SCHEMA "Odd ""%s"; CREATE USER ` + user + `; GRANT USAGE ON SCHEMA "Odd ""%s" TO ` + user)
	inbox := streamsql.Inbox{DB: b.connect("pgx", strings.Replace(b.url, "postgres@", user+"@", 1)), Name: "ledger", Schema: `Odd "%s`}
	source := streamtest.NewSource(1)
	run := func() error { return streamsql.Consume(source.Stream(), inbox, nothing).Run(t.Context(), quiet) }

	assert.ErrorContains(t, run(), "Inbox.DDL")
	b.exec(inbox.DDL())
	const table = ` ON "Odd ""%s".aloe_inbox_v1`
	for _, right := range []string{"SELECT", "INSERT", "UPDATE", "DELETE"} {
		b.exec(`GRANT SELECT, INSERT, UPDATE, DELETE` + table + ` TO ` + user + `; REVOKE ` + right + table + ` FROM ` + user)
		assert.ErrorIs(t, run(), stream.ErrConfig, right)
	}
	assert.Zero(t, source.Elements()[0].Deliveries)
	b.exec(`GRANT DELETE` + table + ` TO ` + user)
	assert.NoError(t, run())

	inbox.DB = b.connect("pgx", strings.Replace(b.url, "postgres@", "mistyped@", 1))
	source.Add(2)
	assert.ErrorIs(t, run(), stream.ErrConfig)
}

func TestADeadlockIsTriedAgainWithoutThePolicies(t *testing.T) {
	b := newBank(t)
	b.exec(`CREATE TABLE accounts AS SELECT id, 0 AS balance FROM generate_series(0, 1) AS id`)
	var (
		calls  atomic.Int64
		locked sync.WaitGroup
	)
	locked.Add(2)
	err := streamsql.Consume(stream.ConcurrentByKey(identified(0, 1), 2, func(n int) int { return n }), b.inbox,
		func(ctx context.Context, tx *sql.Tx, from int) error {
			_, err := tx.ExecContext(ctx, `UPDATE accounts SET balance = balance + 1 WHERE id = $1`, from)
			if calls.Add(1) <= 2 {
				locked.Done()
				locked.Wait()
			}
			if err == nil {
				_, err = tx.ExecContext(ctx, `UPDATE accounts SET balance = balance + 1 WHERE id = $1`, 1-from)
			}
			return err
		}).Run(t.Context(), quiet)
	require.NoError(t, err)
	assert.Greater(t, calls.Load(), int64(2))
	assert.Equal(t, []int{2, 2}, b.ints(`SELECT balance FROM accounts`))
}

func TestACommitWithoutAnAnswer(t *testing.T) {
	for arrives, calls := range map[bool]int{true: 1, false: 2} {
		t.Run(fmt.Sprint("arrives=", arrives), func(t *testing.T) {
			b, cut := newBank(t), false
			inbox := b.atCommit(func(conn net.Conn, commit []byte) (int, error) {
				if cut {
					return conn.Write(commit)
				}
				if cut = true; arrives {
					_, _ = conn.Write(commit)
					_, _ = io.ReadFull(conn, make([]byte, 1))
				}
				return len(commit), conn.Close()
			})
			got, err := streamsql.Map(identified(7), inbox, b.issue).Collect(t.Context(), quiet)
			require.NoError(t, err)
			assert.True(t, cut)
			assert.EqualValues(t, calls, b.calls.Load())
			assert.Equal(t, []int{got[0].Serial}, b.ints(`SELECT serial FROM entries`))
		})
	}
}

func TestAFrozenOwnerDoesNotKeepAMessageForEver(t *testing.T) {
	b := newBank(t)
	frozen, thaw, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	inbox := b.atCommit(func(conn net.Conn, commit []byte) (int, error) {
		close(frozen)
		<-thaw
		return conn.Write(commit)
	})
	go func() {
		ended <- streamsql.Consume(identified(7), inbox, b.book, stream.Timeout(time.Second)).OnError(probeQuickly()).Run(t.Context(), quiet)
	}()
	<-frozen

	err := streamsql.Consume(identified(7), b.inbox, b.book, stream.Timeout(100*time.Millisecond)).Run(t.Context(), quiet)
	assert.ErrorIs(t, err, delegate.ErrUnavailable, "waiting for the other owner is not the message's fault")
	assert.NoError(t, streamsql.Consume(identified(7), b.inbox, b.book, stream.Timeout(30*time.Second)).Run(t.Context(), quiet))
	close(thaw)
	assert.NoError(t, <-ended)
	assert.Equal(t, []int{7}, b.booked())
}

func TestCrashesOfTheServerBlameNoMessage(t *testing.T) {
	server := testenv.NewPostgres(t)
	for _, driver := range []string{"pgx", "postgres"} {
		t.Run(driver, func(t *testing.T) {
			const n = 600
			b, source, dead := newBankOn(t, server, driver), streamtest.NewSource(upTo(n)...), streamtest.NewEndpoint("dead")
			var restarting sync.Mutex
			err := streamsql.Consume(stream.ConcurrentByKey(source.Stream(), 8, func(payment int) int { return payment % 8 }), b.inbox, b.book).
				OnAck(func(payment int) {
					if payment%200 == 100 {
						restarting.Lock()
						defer restarting.Unlock()
						assert.NoError(t, server.Restart(t.Context()))
					}
				}).
				OnError(probeQuickly(), delegate.MoveTo(dead)).
				Run(t.Context(), quiet)
			require.NoError(t, err)
			assert.Empty(t, dead.Sent())
			b.inbox.DB = b.connect(driver, b.url)
			assert.Equal(t, upTo(n), b.booked())
		})
	}
}
