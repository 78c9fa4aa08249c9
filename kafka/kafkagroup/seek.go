package kafkagroup

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
)

// Seek moves some partitions of a group to a target.
//
// A move forward passes over the unfinished records before the target, and those that have finished
// beyond it stay finished. A move back forgets what has finished, so every record from the target on
// is delivered again, with no holes.
type Seek struct {
	// To is required.
	To Target
	// Topics defaults to those for which the group has a commit.
	Topics []string
	// Partitions are the numbers to move in each of the topics. The default is all.
	Partitions []int32
	// RepeatFinished forgets what has finished also in the partitions that do not move back.
	RepeatFinished bool
}

// Target is a place in a partition.
type Target struct {
	kind   targetKind
	offset int64
	time   time.Time
}

type targetKind int

const (
	earliest targetKind = iota + 1
	latest
	atOffset
	atTime
)

// Earliest is the first record that the broker still has.
func Earliest() Target { return Target{kind: earliest} }

// Latest is the end of the log, or the start of a transaction that is still open.
func Latest() Target { return Target{kind: latest} }

// Offset is a place in one partition, so the seek must select only one.
func Offset(offset int64) Target { return Target{kind: atOffset, offset: offset} }

// At is the first record whose timestamp is t or later, or [Latest] if there is none.
func At(t time.Time) Target { return Target{kind: atTime, time: t} }

// PlanSeek returns what the seek would change. It fails with [ErrRunning] if the group has members.
func (g *Group) PlanSeek(ctx context.Context, s Seek) (Plan, error) {
	return call(ctx, func(ctx context.Context) (Plan, error) {
		if s.To.kind == 0 {
			return Plan{}, fault.ConfigError("the seek has no target")
		}
		positions, stored, err := g.stoppedPositions(ctx, s.Topics, s.Partitions)
		if err != nil {
			return Plan{}, err
		}
		if len(positions) == 0 {
			return Plan{}, fault.ConfigError("group %q has no commits, so name the topics", g.name)
		}
		targets, err := g.resolve(ctx, s.To, positions)
		if err != nil {
			return Plan{}, err
		}
		plan := g.newPlan(stored)
		for _, p := range positions {
			target := targets[p.id]
			commit := p.topic.StartOf(target)
			if target >= p.commit.Offset && !s.RepeatFinished {
				commit = p.commit.Advance(p.topic, target)
			}
			plan.add(p, commit, p.unfinished(p.commit, target))
		}
		return plan, nil
	})
}

// resolve returns the target's offset in each partition. The ends were read before, so a time
// that has no record yet passes over none that is written meanwhile.
func (g *Group) resolve(ctx context.Context, to Target, positions []position) (cluster.Offsets, error) {
	if to.kind == atOffset {
		p := positions[0]
		switch {
		case len(positions) > 1:
			return nil, fault.ConfigError("an offset is a place in one partition, but %d are selected; name the topic and the partition", len(positions))
		case to.offset < p.start || to.offset > p.end:
			return nil, fault.ConfigError("offset %d is outside %v, which starts at %d and ends at %d", to.offset, p.id, p.start, p.end)
		}
		return cluster.Offsets{p.id: to.offset}, nil
	}
	targets := cluster.Offsets{}
	for _, p := range positions {
		if targets[p.id] = p.end; to.kind == earliest {
			targets[p.id] = p.start
		}
	}
	if to.kind != atTime {
		return targets, nil
	}
	timed, err := g.options.AwaitOffsets(ctx, g.client, slices.Collect(maps.Keys(targets)), max(to.time.UnixMilli(), 0))
	for id, offset := range timed {
		if offset >= 0 {
			targets[id] = min(offset, targets[id])
		}
	}
	return targets, err
}
