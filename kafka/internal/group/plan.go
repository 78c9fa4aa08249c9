package group

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/priority"
)

// Settings is a kafka.Subscription that has been checked, with its defaults filled in.
// That type explains the fields.
type Settings struct {
	*cluster.Options
	Group       string
	Named       []string                  // Topics and RetryTopics
	Patterns    map[string]*regexp.Regexp // each by its text
	Pattern     *regexp.Regexp            // all of Patterns, or nil
	Excluded    *regexp.Regexp            // with Pattern: all of ExcludePatterns, and the internal topics
	RetryTopics map[string]time.Duration
	Selection   *Selection // set in place of Group, for kafka.Read
	Priority    priority.Rules

	// If neither is set, a partition without a commit starts at its earliest offset.
	StartLatest bool
	StartAt     time.Time

	ResetOutOfRange, Bounded      bool
	ExactlyOnce                   bool
	CommitInterval, RevokeTimeout time.Duration
	MaxBufferedBytes              int
	Nacknowledger                 func(context.Context, *kgo.Record, error) error
}

// Reads reports whether the topic is named or matched.
func (p *Settings) Reads(topic string) bool {
	return slices.Contains(p.Named, topic) || p.Pattern != nil && p.Pattern.MatchString(topic) && !p.Excluded.MatchString(topic)
}

// unmatched returns the patterns that match none of the topics.
func (p *Settings) unmatched(topics []kmsg.MetadataResponseTopic) (patterns []string) {
	for text, pattern := range p.Patterns {
		if !slices.ContainsFunc(topics, func(t kmsg.MetadataResponseTopic) bool { return pattern.MatchString(cluster.Text(t.Topic)) }) {
			patterns = append(patterns, text)
		}
	}
	slices.Sort(patterns)
	return patterns
}

// expressions returns every topic as a regular expression, since franz-go cannot mix the two.
func (p *Settings) expressions() []string {
	all := []string{p.Pattern.String()}
	for _, topic := range p.Named {
		all = append(all, "^"+regexp.QuoteMeta(topic)+"$")
	}
	return all
}
