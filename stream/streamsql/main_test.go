package streamsql_test

import (
	"context"
	"database/sql"
	"log/slog"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/stream"
)

// afterAll is set by the tests that share a server.
var afterAll = func() {}

func TestMain(m *testing.M) { goleak.VerifyTestMain(thenClose{m}) }

type thenClose struct{ *testing.M }

func (m thenClose) Run() int {
	defer func() { afterAll() }()
	return m.M.Run()
}

var quiet = stream.WithLogger(slog.New(slog.DiscardHandler))

func nothing[T any](context.Context, *sql.Tx, T) error { return nil }
