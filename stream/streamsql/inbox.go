package streamsql

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/aloestream/aloe/stream/lane"
)

const (
	defaultRetention = 14 * 24 * time.Hour
	maxNameBytes     = 200
)

// Inbox is the record of the messages that one step has handled. All the inboxes of a database
// share one table, which the first step to run creates if it is missing.
type Inbox struct {
	// DB is a PostgreSQL database. It is required. A step takes one connection for each call at work.
	DB *sql.DB
	// Name tells the step from the others that use the database, and is the same in every process
	// that runs it. It is required. A step with a new name has handled nothing.
	Name string
	// Schema is the PostgreSQL schema of the table. The default is that of the search path.
	Schema string
	// Retention is how long a message is remembered at least. The default is 14 days.
	Retention time.Duration
	// Isolation is the level of the transactions. The default is the database's.
	Isolation sql.IsolationLevel
}

var isolationLevels = []sql.IsolationLevel{
	sql.LevelDefault, sql.LevelReadUncommitted, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable,
}

func (in Inbox) check() error {
	switch {
	case in.DB == nil:
		return configError("Inbox.DB is nil")
	case in.Name == "":
		return configError("Inbox.Name is empty; give each step a name of its own")
	case len(in.Name) > maxNameBytes || !utf8.ValidString(in.Name) || strings.ContainsFunc(in.Name, unicode.IsControl):
		return configError("Inbox.Name must be plain text of at most %d bytes, and is %.60q", maxNameBytes, in.Name)
	case in.Retention < 0:
		return configError("Inbox.Retention, %v, is negative", in.Retention)
	case !slices.Contains(isolationLevels, in.Isolation):
		return configError("PostgreSQL has no isolation level %q", in.Isolation)
	}
	return nil
}

// users has the step that uses an inbox on each open lane. A second step would take every message
// for a redelivery, since the first has recorded it. The two know nothing of each other when they
// are built, so they meet here.
var users sync.Map // inboxOnLane to *table

type inboxOnLane struct {
	name string
	lane lane.Lane
}

// startTimeout is how long a new lane waits for the table to be checked. After that its first
// element goes to the step, where the policies see the outage.
const startTimeout = 5 * time.Second

// handleLaneEvent finds the mistakes in the set-up before a lane's first element.
func (t *table) handleLaneEvent(ctx context.Context, event lane.Event) error {
	on := func(l lane.Lane) inboxOnLane { return inboxOnLane{t.Name, l} }
	switch e := event.(type) {
	case lane.Opened:
		if _, taken := users.LoadOrStore(on(e.Lane), t); taken {
			return configError("two steps of the stream use the inbox %q; give each a name of its own", t.Name)
		}
		ctx, cancel := context.WithTimeout(ctx, startTimeout)
		defer cancel()
		if err := t.prepare(ctx); !isUnavailable(err) {
			return err
		}
	case lane.Closed:
		for _, l := range e.Lanes {
			users.Delete(on(l))
		}
	}
	return nil
}
