package streamsql_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"math/big"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamsql"
	"github.com/aloestream/aloe/stream/streamtest"
)

// unreachable returns an inbox in a database whose port is closed.
func unreachable(t *testing.T) streamsql.Inbox {
	addr, err := testenv.FreeAddr()
	require.NoError(t, err)
	db, err := sql.Open("pgx", "postgres://postgres@"+addr+"/none")
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return streamsql.Inbox{DB: db, Name: "ledger"}
}

func TestMistakesAreReportedBeforeAnythingIsConsumed(t *testing.T) {
	good := unreachable(t)
	for want, change := range map[string]func(*streamsql.Inbox){
		"DB is nil":          func(in *streamsql.Inbox) { in.DB = nil },
		"Name is empty":      func(in *streamsql.Inbox) { in.Name = "" },
		"plain text":         func(in *streamsql.Inbox) { in.Name = "a\x00" },
		"at most 200 bytes":  func(in *streamsql.Inbox) { in.Name = strings.Repeat("a", 201) },
		"is negative":        func(in *streamsql.Inbox) { in.Retention = -1 },
		"no isolation level": func(in *streamsql.Inbox) { in.Isolation = sql.LevelLinearizable },
	} {
		inbox, source := good, streamtest.NewSource(1)
		change(&inbox)
		err := streamsql.Consume(source.Stream(), inbox, nothing).Run(t.Context(), quiet)
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, want)
		assert.Zero(t, source.Subscriptions())
	}
	s := streamtest.NewSource(1).Stream()
	assert.ErrorIs(t, streamsql.Consume(s, good, nil).Run(t.Context()), stream.ErrConfig)
	assert.ErrorIs(t, streamsql.Identify(s, nil).Run(t.Context()), stream.ErrConfig)
}

func TestTwoStepsOfAStreamCannotShareAnInbox(t *testing.T) {
	inbox, source := unreachable(t), streamtest.NewSource(1)
	respelt := unreachable(t) // another pool
	respelt.Schema = "public"
	err := streamsql.Consume(streamsql.Consume(source.Stream(), inbox, nothing), respelt, nothing).Run(t.Context(), quiet)
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorContains(t, err, `two steps of the stream use the inbox "ledger"`)
	assert.Zero(t, source.Elements()[0].Deliveries)
}

func TestADatabaseThatIsDownIsNotTheFaultOfTheMessage(t *testing.T) {
	source := streamtest.NewSource(1)
	err := streamsql.Consume(source.Stream(), unreachable(t), nothing).OnErrorDelegate().Run(t.Context(), quiet)
	assert.ErrorIs(t, err, delegate.ErrUnavailable)
	assert.ErrorContains(t, err, "step Inbox(ledger) failed")
	streamtest.AssertUnacked(t, source)
}

func mapTo[U any](t *testing.T) error {
	return streamsql.Map(streamtest.NewSource[int]().Stream(), unreachable(t), func(context.Context, *sql.Tx, int) (u U, _ error) {
		return u, nil
	}).Run(t.Context(), quiet)
}

func TestResultsMustComeBackFromJSON(t *testing.T) {
	type base struct{ ID string }
	type whole struct {
		base
		At      time.Time
		Amount  *big.Int
		Raw     json.RawMessage
		Parts   map[string][]*whole
		Scratch any `json:"-"`
	}
	assert.NoError(t, mapTo[whole](t))

	type private struct{ cents int } //nolint:unused // only its type is looked at
	assert.ErrorContains(t, mapTo[[]struct{ P *private }](t), "the field cents of streamsql_test.private is not exported")
	assert.ErrorIs(t, mapTo[map[string]any](t), stream.ErrConfig)
	assert.ErrorContains(t, mapTo[map[base]int](t), "the keys of")
	type stamped struct {
		time.Time
		Balance int64
	}
	assert.ErrorContains(t, mapTo[*stamped](t), "embeds time.Time")
}

func TestTheManualHasTheTable(t *testing.T) {
	page, err := os.ReadFile("../../docs/sql.md")
	require.NoError(t, err)
	assert.Contains(t, string(page), "```sql\n"+streamsql.Inbox{}.DDL()+"```")
}
