package engine

import (
	"context"

	"github.com/aloestream/aloe/delegate"
)

// Origins is broker.Origins.
func Origins(ctx context.Context, origins []Origin) []Origin {
	c, ok := ctx.(*elementContext)
	el := (*Element)(c)
	if !ok {
		if el, ok = ctx.Value(elementKey{}).(*Element); !ok {
			return origins
		}
	}
	return el.appendOrigins(origins)
}

func (el *Element) appendOrigins(origins []Origin) []Origin {
	if el.root {
		if outer := el.outer(); outer != nil {
			if more := Origins(outer.Context(), origins); len(more) > len(origins) {
				return more
			}
		}
		return append(origins, el.source())
	}
	for _, parent := range el.origin.(Layer).parents() {
		origins = parent.appendOrigins(origins)
	}
	return origins
}

// checkJoins fails for a sender whose writes would be outside the source's transactions.
func checkJoins(c StepConfig, sender any, from delegate.Subscription) error {
	if from.Commits == nil || c.AtLeastOnce {
		return nil
	}
	if s, ok := sender.(interface{ Destination() delegate.Destination }); ok && from.Commits(s.Destination()) {
		return nil
	}
	return ConfigError("step %s sends to another broker or cluster than the one that its exactly-once source commits to; "+
		"if its messages may be repeated, give the step stream.AtLeastOnce()", c.Name)
}
