package kafka

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/aloestream/aloe/delegate"
)

// RetryTiers returns one policy for each of a subscription's retry topics, shortest delay
// first. Each moves a failed record once, to be tried again after that delay. Give them to
// OnError as one policy, before what is to happen after the last, such as a move to a dead-letter topic.
//
// A record keeps one count of attempts through all the tiers, so a Retry before them applies
// only on its first delivery. A retried record gives up its place in its key's order.
func (s *Sender) RetryTiers(retryTopics map[string]time.Duration) delegate.Policies {
	var tiers delegate.Policies
	for _, topic := range slices.SortedFunc(maps.Keys(retryTopics), func(a, b string) int {
		return cmp.Or(cmp.Compare(retryTopics[a], retryTopics[b]), cmp.Compare(a, b))
	}) {
		tiers = append(tiers, delegate.MoveTo(s.Endpoint(topic)).WithDelay(retryTopics[topic]).WithMaxRetries(1))
	}
	return slices.Clip(tiers)
}
