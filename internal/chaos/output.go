//go:build unix

package chaos

import (
	"context"
	"fmt"
	"time"

	"github.com/aloestream/aloe/internal/chaos/check"
	"github.com/aloestream/aloe/internal/testenv"
)

// toggle makes a fault of the output begin, or end.
type toggle func(ctx context.Context, broken bool) error

// outputFault returns nil for a kind that is no fault of the output.
func (r *run) outputFault(kind Kind) toggle {
	return map[Kind]toggle{
		Revoke: r.setRevoked, Recreate: r.setDeleted, Outage: r.setUnreachable,
		LoseCommits: r.fleet.losing(LoseCommits), LoseAnswers: r.fleet.losing(LoseAnswers),
	}[kind]
}

// breakOutput keeps the output broken until that has failed a send or a commit, and then for as long as lasts.
func (r *run) breakOutput(ctx context.Context, kind Kind, begun func(), lasts time.Duration) error {
	set, earlier := r.outputFault(kind), r.fleet.failedSends(kind)
	if err := set(ctx, true); err != nil {
		return err
	}
	begun()
	if kind == Outage {
		pause(ctx, r.DeliveryTimeout) // an earlier fault may make a send time out sooner
	}
	for r.fleet.failedSends(kind) == earlier {
		if !pause(ctx, 20*time.Millisecond) {
			return fmt.Errorf("no send has failed: %w", context.Cause(ctx))
		}
	}
	pause(ctx, lasts)
	return set(ctx, false)
}

func (r *run) setRevoked(ctx context.Context, revoked bool) error {
	if revoked {
		return r.access.Revoke(ctx, user, writeOutput)
	}
	return r.access.Grant(ctx, user, writeOutput)
}

// setDeleted closes the output to writes and archives it before it deletes it. So every record
// that a broker has confirmed reaches the checker, which has no loss to excuse.
func (r *run) setDeleted(ctx context.Context, deleted bool) error {
	if !deleted {
		return testenv.CreateStrictTopic(r.Cluster, topics.Output, partitions)
	}
	if err := r.setRevoked(ctx, true); err != nil {
		return err
	}
	records, err := check.Archive(ctx, r.clientOptions(), topics.Output, partitions)
	if err != nil {
		return err
	}
	r.archived = append(r.archived, records...)
	if _, err := r.admin.DeleteTopic(ctx, topics.Output); err != nil {
		return err
	}
	// Brokers apply changes in order, so none takes writes again while it has the old topic.
	return r.setRevoked(ctx, false)
}

// setUnreachable leaves the workers in their group, where they could commit what they gave up.
func (r *run) setUnreachable(ctx context.Context, unreachable bool) error {
	for _, gate := range r.gates {
		if unreachable {
			gate.Refuse()
		} else {
			gate.Heal()
		}
	}
	return r.fleet.losing(Outage)(ctx, unreachable)
}
