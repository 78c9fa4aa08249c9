package dlq

import (
	"context"
	"fmt"

	"github.com/aloestream/aloe/dlq/internal/segment"
)

// directoryLog keeps the changes in a file beside the letters.
type directoryLog struct{ file segment.States }

func (d directoryStore) openLog(apply func([]byte) error) stateLog {
	return &directoryLog{segment.States{Dir: d.dir, Apply: apply}}
}

func (l *directoryLog) read(ctx context.Context) error { return l.file.Read(ctx) }

func (l *directoryLog) lock(ctx context.Context) (func(), error) {
	unlock, err := l.file.Lock(ctx)
	return unlock, l.explain(err)
}

func (l *directoryLog) append(_ context.Context, changes [][]byte) error {
	return l.explain(l.file.Append(changes))
}

func (l *directoryLog) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("store the letters' states in %s: %w", l.file.Dir, err)
}
