package kafkagroup

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/kafka/internal/wait"
)

// Plan is a change to a group that has not been made yet. Its fields describe it, and changing them
// has no effect.
type Plan struct {
	Group string `json:"group"`
	// Changes has the partitions whose commits would change.
	Changes []Change `json:"changes"`
	// Kept counts the finished offsets beyond the new commits that stay finished, in all the
	// selected partitions, changed or not.
	Kept int64 `json:"kept"`

	before, after commits
}

// Change is what a plan does to one partition. Its counts are of offsets, as in [Status].
type Change struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// From and To are the first unfinished offset, before and after. To lies beyond a target that has finished.
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// Skipped counts the unfinished offsets that will never be delivered.
	Skipped int64 `json:"skipped"`
	// Repeated counts the finished offsets that will be delivered again, and Forgotten those of
	// them that lie beyond From.
	Repeated  int64 `json:"repeated"`
	Forgotten int64 `json:"forgotten"`
}

func (g *Group) newPlan(stored commits) Plan {
	return Plan{Group: g.name, Changes: []Change{}, before: stored, after: commits{}}
}

// add gives a partition a new commit, which passes over that many unfinished offsets.
func (plan *Plan) add(p position, commit progress.Commit, skipped int64) {
	plan.Kept += p.lag(commit) - p.unfinished(commit, p.end) - int64(len(commit.Excluded()))
	if p.committed && commit == p.commit {
		return
	}
	c := Change{Topic: p.id.Topic, Partition: p.id.Partition, From: p.commit.Offset, To: commit.Offset, Skipped: skipped}
	c.Repeated = p.unfinished(commit, p.end) - p.unfinished(p.commit, p.end) + skipped
	c.Forgotten = c.Repeated - p.unfinished(commit, c.From)
	plan.Changes, plan.after[p.id] = append(plan.Changes, c), commit
}

// Apply commits a plan that was made for this group. It fails with [ErrRunning] if the group has
// members by now, and it refuses a plan whose partitions have been committed since it was made.
// Kafka accepts each partition's commit separately, so after any other error some may have moved.
func (g *Group) Apply(ctx context.Context, plan Plan) error {
	_, err := call(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, g.apply(ctx, plan) })
	return err
}

func (g *Group) apply(ctx context.Context, plan Plan) error {
	if plan.Group != g.name {
		return fault.ConfigError("the plan is not for group %q", g.name)
	}
	if len(plan.after) == 0 {
		return nil
	}
	if err := g.checkStopped(ctx); err != nil {
		return err
	}
	stored, err := g.commits(ctx, true)
	if err != nil {
		return err
	}
	var offsets kadm.Offsets
	for id, c := range plan.after {
		if stored[id] != plan.before[id] {
			return fmt.Errorf("kafka: group %q has committed %v since the plan was made, so nothing was changed", g.name, id)
		}
		offsets.Add(kadm.Offset{Topic: id.Topic, Partition: id.Partition, At: c.Offset, LeaderEpoch: c.Epoch, Metadata: c.Metadata})
	}
	err = wait.Persist(ctx, kerr.IsRetriable, func() error { return kadm.NewClient(g.client).CommitAllOffsets(ctx, g.name, offsets) })
	switch {
	case fault.IsAny(err, kerr.UnknownMemberID, kerr.RebalanceInProgress, kerr.IllegalGeneration):
		// The coordinator takes a commit from outside only while the group is empty.
		return g.runningError("the one that has just joined")
	case err != nil:
		return fault.Explain(fmt.Sprintf("commit for group %q", g.name), err)
	}
	return nil
}
