//go:build integration

package streamsql_test

import (
	"bytes"
	"context"
	"database/sql"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamsql"
	"github.com/aloestream/aloe/stream/streamtest"
)

var sharedServer = sync.OnceValues(func() (*testenv.Postgres, error) {
	p, err := testenv.StartPostgres(context.Background())
	if err == nil {
		afterAll = p.Close
	}
	return p, err
})

// bank is a database with a table of entries, which takes a payment as often as it is booked.
type bank struct {
	*testing.T
	url   string
	inbox streamsql.Inbox
	calls atomic.Int64
}

func newBank(t *testing.T) *bank { return newBankWith(t, "pgx") }

func newBankWith(t *testing.T, driver string) *bank {
	server, err := sharedServer()
	require.NoError(t, err)
	return newBankOn(t, server, driver)
}

func newBankOn(t *testing.T, server *testenv.Postgres, driver string) *bank {
	b := &bank{T: t, url: server.NewDatabase(t)}
	b.inbox = streamsql.Inbox{DB: b.connect(driver, b.url), Name: "ledger"}
	b.exec(`CREATE TABLE entries (serial serial, payment int CHECK (payment >= 0))`)
	return b
}

// eachDriver runs test on both of the common drivers, whose errors differ.
func eachDriver(t *testing.T, test func(*testing.T, *bank)) {
	for _, driver := range []string{"pgx", "postgres"} {
		t.Run(driver, func(t *testing.T) { test(t, newBankWith(t, driver)) })
	}
}

func (b *bank) connect(driver, url string) *sql.DB {
	db, err := sql.Open(driver, url)
	require.NoError(b, err)
	db.SetMaxIdleConns(32)
	b.Cleanup(func() { db.Close() })
	return db
}

// atCommit returns the inbox on connections where f is called in place of each write of a commit
// that follows a booking.
func (b *bank) atCommit(f func(conn net.Conn, commit []byte) (int, error)) streamsql.Inbox {
	config, err := pgx.ParseConfig(b.url)
	require.NoError(b, err)
	config.DefaultQueryExecMode = pgx.QueryExecModeExec // so that each booking sends its text
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &commitConn{Conn: conn, commit: f}, err
	}
	inbox := b.inbox
	inbox.DB = stdlib.OpenDB(*config)
	b.Cleanup(func() { inbox.DB.Close() })
	return inbox
}

type commitConn struct {
	net.Conn
	booked bool
	commit func(net.Conn, []byte) (int, error)
}

func (c *commitConn) Write(p []byte) (int, error) {
	if c.booked && bytes.HasSuffix(p, []byte("commit\x00")) {
		c.booked = false
		return c.commit(c.Conn, p)
	}
	c.booked = c.booked || bytes.Contains(p, []byte("INTO entries"))
	return c.Conn.Write(p)
}

func (b *bank) exec(statement string) {
	b.Helper()
	_, err := b.inbox.DB.Exec(statement)
	require.NoError(b, err)
}

func (b *bank) ints(query string) (all []int) {
	b.Helper()
	rows, err := b.inbox.DB.Query(query)
	require.NoError(b, err)
	defer rows.Close()
	for rows.Next() {
		var n int
		require.NoError(b, rows.Scan(&n))
		all = append(all, n)
	}
	require.NoError(b, rows.Err())
	return all
}

func (b *bank) booked() []int { return b.ints(`SELECT payment FROM entries ORDER BY payment`) }

func (b *bank) recorded() int { return b.ints(`SELECT count(*) FROM aloe_inbox_v1`)[0] }

// receipt is a result that would be another if the payment were booked again.
type receipt struct {
	Payment, Serial int
	At              time.Time
}

func (b *bank) issue(ctx context.Context, tx *sql.Tx, payment int) (receipt, error) {
	b.calls.Add(1)
	r := receipt{Payment: payment, At: time.Now()}
	err := tx.QueryRowContext(ctx, `INSERT INTO entries (payment) VALUES ($1) RETURNING serial`, payment).Scan(&r.Serial)
	return r, err
}

func (b *bank) book(ctx context.Context, tx *sql.Tx, payment int) error {
	_, err := b.issue(ctx, tx, payment)
	return err
}

func (b *bank) issueAll(ctx context.Context, tx *sql.Tx, payments []int) (receipts []receipt, err error) {
	for _, payment := range payments {
		r, err := b.issue(ctx, tx, payment)
		if err != nil {
			return nil, err
		}
		receipts = append(receipts, r)
	}
	return receipts, nil
}

func (b *bank) bookAll(ctx context.Context, tx *sql.Tx, payments []int) error {
	_, err := b.issueAll(ctx, tx, payments)
	return err
}

// identified returns a new source of the payments, each of which is its own ID.
func identified(payments ...int) stream.Stream[int] {
	return streamsql.Identify(streamtest.NewSource(payments...).Stream(), strconv.Itoa)
}

func upTo(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

// probeQuickly waits out outages. It leaves any other failure to end the run.
func probeQuickly() delegate.HoldPolicy {
	return delegate.Hold().ApplyTo(delegate.Is(delegate.ErrUnavailable)).WithInterval(20 * time.Millisecond)
}
