package kafkagroup

import (
	"context"

	"github.com/aloestream/aloe/kafka/internal/fault"
)

// PlanSkip returns the plan that passes over one record for good, with no dead letter. The unfinished
// records before and after it are still delivered, and the finished ones stay finished. The plan is
// empty if the record has finished. It fails with [ErrRunning] if the group has members.
func (g *Group) PlanSkip(ctx context.Context, topic string, partition int32, offset int64) (Plan, error) {
	return call(ctx, func(ctx context.Context) (Plan, error) {
		positions, stored, err := g.stoppedPositions(ctx, []string{topic}, []int32{partition})
		if err != nil {
			return Plan{}, err
		}
		p, plan := positions[0], g.newPlan(stored)
		switch {
		case offset < p.start || offset >= p.end:
			return Plan{}, fault.ConfigError("%v has no record at offset %d; it starts at %d and ends before %d", p.id, offset, p.start, p.end)
		case p.commit.Unfinished(offset, offset+1) == 0:
			return plan, nil
		}
		skipped, ok := p.commit.Exclude(p.topic, offset)
		if !ok {
			return Plan{}, fault.ConfigError("the commit of %v has no room for another skip; run the group, or seek past the records", p.id)
		}
		plan.add(p, skipped, 1)
		return plan, nil
	})
}
