package kafka

import (
	"maps"
	"slices"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/group"
	"github.com/aloestream/aloe/kafka/internal/priority"
)

// priorityRules checks a subscription's priorities against the topics that p reads.
func priorityRules(p *group.Settings, typeName string, s Subscription) (priority.Rules, error) {
	for topic := range s.Priorities {
		if !p.Reads(topic) {
			return priority.Rules{}, fault.ConfigError("%s.Priorities has topic %q, which is not read", typeName, topic)
		}
	}
	levels := slices.Collect(maps.Values(s.Priorities))
	for _, topic := range p.Named {
		levels = append(levels, s.Priorities[topic])
	}
	if p.Pattern != nil {
		levels = append(levels, 0)
	}
	slices.Sort(levels)
	slices.Reverse(levels)
	return priority.Rules{Topics: s.Priorities, Levels: slices.Compact(levels), ByLag: s.GreatestLagFirst}, nil
}
