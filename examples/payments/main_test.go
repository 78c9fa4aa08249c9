//go:build integration && unix

package main

import (
	"database/sql"
	_ "embed"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka/kafkatest"
)

const (
	asProgram = "PAYMENTS_TEST_AS_PROGRAM"
	patience  = time.Minute
)

//go:embed schema.sql
var schema string

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func TestBooksAreExactThroughKills(t *testing.T) {
	const kills, paymentsPerKill = 6, 300
	b, want := newBank(t), newModel()
	pay := func() {
		records := make([]*kgo.Record, paymentsPerKill)
		for i := range records {
			records[i] = want.next(b.Payments)
		}
		require.NoError(t, b.cluster.Produce(records...))
	}
	instances := []string{"east", "west"}
	processes := []*exec.Cmd{b.start(instances[0]), b.start(instances[1])}

	for kill := range kills {
		before := want.accepted
		pay()
		b.awaitEntries((before + want.accepted) / 2) // so the kill strikes in the middle of the work
		victim := kill % len(processes)
		require.NoError(t, processes[victim].Process.Kill())
		require.EqualError(t, processes[victim].Wait(), "signal: killed")
		processes[victim] = b.start(instances[victim])
		b.awaitEntries(want.accepted)
	}
	pay() // the last process to start has work too
	b.awaitCommits(want.made)
	for _, process := range processes {
		require.NoError(t, process.Process.Signal(syscall.SIGTERM))
		require.NoError(t, process.Wait())
	}

	got := b.read(want.made-len(want.DeadLetters), len(want.DeadLetters))
	assert.Equal(t, want.Balances, got.Balances)
	assert.Equal(t, want.Entries, got.Entries)
	assert.Equal(t, want.Receipts, got.Receipts)
	assert.ElementsMatch(t, want.DeadLetters, got.DeadLetters)
}

// bank is the topics and the database of one test.
type bank struct {
	config
	t       *testing.T
	cluster *kafkatest.Cluster
	db      *sql.DB
}

func newBank(t *testing.T) *bank {
	b := &bank{t: t, cluster: testenv.Kafka(t), config: config{
		DatabaseURL: testenv.NewPostgres(t).NewDatabase(t), Group: testenv.Name(t, "ledger"),
		Payments: testenv.Name(t, "payments"), Receipts: testenv.Name(t, "receipts"), DeadLetters: testenv.Name(t, "dlq"),
	}}
	for _, topic := range []string{b.Payments, b.Receipts, b.DeadLetters} {
		require.NoError(t, b.cluster.CreateTopic(topic, 4, nil))
	}
	var err error
	b.db, err = sql.Open("pgx", b.DatabaseURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = b.db.Close() })
	_, err = b.db.ExecContext(t.Context(), schema)
	require.NoError(t, err)
	for n := range accountCount {
		_, err = b.db.ExecContext(t.Context(), `INSERT INTO accounts VALUES ($1)`, accountName(n))
		require.NoError(t, err)
	}
	return b
}

// start runs the service in a process, which does not outlive the test.
func (b *bank) start(instance string) *exec.Cmd {
	process := exec.CommandContext(b.t.Context(), os.Args[0])
	process.Stderr = b.t.Output()
	process.Env = append(os.Environ(), asProgram+"=1", "PAYMENTS_LISTEN=127.0.0.1:0", "PAYMENTS_INSTANCE="+instance,
		"PAYMENTS_KAFKA_BROKERS="+strings.Join(b.cluster.Brokers(), ","), "PAYMENTS_DATABASE_URL="+b.DatabaseURL, "PAYMENTS_GROUP="+b.Group,
		"PAYMENTS_TOPIC="+b.Payments, "PAYMENTS_RECEIPTS_TOPIC="+b.Receipts, "PAYMENTS_DEAD_LETTER_TOPIC="+b.DeadLetters)
	require.NoError(b.t, process.Start())
	b.t.Cleanup(func() { _ = process.Wait() })
	return process
}

func (b *bank) awaitEntries(n int) {
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		var entries int
		require.NoError(t, b.db.QueryRowContext(b.t.Context(), `SELECT count(*) FROM entries`).Scan(&entries))
		assert.GreaterOrEqual(t, entries, n)
	}, patience, 10*time.Millisecond)
}

func (b *bank) awaitCommits(payments int) {
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		commits, err := b.cluster.Committed(b.Group, b.Payments)
		require.NoError(t, err)
		var committed int64
		for _, commit := range commits {
			committed += commit.Offset
		}
		assert.EqualValues(t, payments, committed)
	}, patience, 100*time.Millisecond)
}

// awaitRecords returns a topic's committed records once it has n or more. A transaction's records
// may show a moment later than its offsets.
func (b *bank) awaitRecords(topic string, n int) (records []*kgo.Record) {
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		var err error
		records, err = b.cluster.Records(topic)
		require.NoError(t, err)
		assert.GreaterOrEqual(t, len(records), n)
	}, patience, 100*time.Millisecond)
	return records
}

// read returns what is in the database, and the committed records of the topics.
func (b *bank) read(receipts, deadLetters int) books {
	got := newBooks()
	var p payment
	b.eachRow(`SELECT id, balance FROM accounts`, func() { got.Balances[p.Account] = p.Cents }, &p.Account, &p.Cents)
	b.eachRow(`SELECT payment, account, cents FROM entries ORDER BY number`,
		func() { got.Entries[p.Account] = append(got.Entries[p.Account], p) }, &p.ID, &p.Account, &p.Cents)

	for _, record := range b.awaitRecords(b.Receipts, receipts) {
		var r receipt
		require.NoError(b.t, json.Unmarshal(record.Value, &r))
		got.Receipts[string(record.Key)] = append(got.Receipts[string(record.Key)], r)
	}
	for _, letter := range b.awaitRecords(b.DeadLetters, deadLetters) {
		got.DeadLetters = append(got.DeadLetters, string(letter.Value))
	}
	return got
}

// eachRow scans each row of the query into columns, and then calls f.
func (b *bank) eachRow(query string, f func(), columns ...any) {
	rows, err := b.db.QueryContext(b.t.Context(), query)
	require.NoError(b.t, err)
	defer rows.Close()
	for rows.Next() {
		require.NoError(b.t, rows.Scan(columns...))
		f()
	}
	require.NoError(b.t, rows.Err())
}
