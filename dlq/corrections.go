package dlq

import (
	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq/letter"
)

// hasStalePartition reports whether the key or the topic of a file's letter has been corrected,
// while its source partition is still the one that went with the old ones. original is the
// queue's letter. If that is gone, original is l or nil, and only the old topic can be known.
func hasStalePartition(l, original *Letter) bool {
	if original == nil || original == l {
		source := letter.Parse(alo.Message{Position: alo.Position{Topic: l.Topic}, Headers: l.FailureHeaders}).Source
		original = &Letter{Source: source, Key: l.Key}
	}
	return l.Source.Partition == original.Source.Partition && (l.Source.Topic != original.Source.Topic || !sameBytes(l.Key, original.Key))
}
