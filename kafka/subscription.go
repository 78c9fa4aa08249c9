package kafka

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/group"
)

const (
	defaultCommitInterval      = time.Second
	defaultTransactionInterval = 100 * time.Millisecond
	defaultRevokeTimeout       = 10 * time.Second
	defaultBufferBytes         = 64 << 20
	minBufferBytes             = 64 << 10
)

// Subscription says what a consumer group reads, and how.
type Subscription struct {
	// Group is the consumer group. Required. Processes that share it share the partitions.
	Group string `env:"GROUP"`
	// Topics are read by name, and must exist. An item, here or in Patterns, may list several,
	// with commas or spaces between them.
	Topics []string `env:"TOPICS"`
	// Patterns are regular expressions. Every topic whose whole name matches one is read,
	// also if it is created later.
	Patterns []string `env:"PATTERNS" envSeparator:" "`
	// ExcludePatterns are regular expressions too. A topic whose whole name matches one is left
	// out of Patterns, as Kafka's internal topics always are.
	ExcludePatterns []string `env:"EXCLUDE_PATTERNS" envSeparator:" "`
	// RetryTopics are read too, but each record waits until it is due, as stamped by a move
	// with a delay, and never for longer than its topic's duration. They must not be
	// compacted. See [Sender.RetryTiers].
	RetryTopics map[string]time.Duration `env:"RETRY_TOPICS"`

	// Start is where a group begins on its first run. The default is [Earliest]. Retry topics,
	// and topics and partitions that come after that run has begun, begin at the earliest offset.
	Start Start `env:"START"`
	// ResetOutOfRange makes a partition go on from what the broker still has, in place of
	// failing with [ErrOutOfRange].
	ResetOutOfRange bool `env:"RESET_OUT_OF_RANGE"`
	// Bounded ends the stream once the group has finished the records that were there when
	// Run began.
	Bounded bool `env:"BOUNDED"`

	// ExactlyOnce commits all that the stream writes to this cluster for a record in one transaction
	// with that record: sends, chunks, moves, and SendRecord under the element's context. A reader of
	// committed records then sees each once. Steps may still run more than once.
	//
	// The transactions have the credentials and the options of this subscription's [Config].
	ExactlyOnce bool `env:"EXACTLY_ONCE"`

	// CommitInterval is the time between commits. The default is 1 s, or 100 ms with ExactlyOnce.
	CommitInterval time.Duration `env:"COMMIT_INTERVAL"`
	// RevokeTimeout is how long started work may go on when its partition is taken away.
	// The default is 10 s, or half of the group's rebalance timeout if that is less.
	RevokeTimeout time.Duration `env:"REVOKE_TIMEOUT"`
	// MaxBufferedBytes bounds the memory of the records that are fetched and not yet
	// finished, over all partitions. The default is 64 MiB, and the least is 64 KiB.
	MaxBufferedBytes int `env:"MAX_BUFFERED_BYTES"`

	// Priorities ranks the topics; one that is left out has 0. A partition waits while this member has a
	// backlog in a topic of higher priority, unless that backlog has not moved for 5 s.
	Priorities map[string]int `env:"PRIORITIES"`
	// GreatestLagFirst makes a partition wait in the same way while another of its priority has a lag
	// that is greater by 500 records or more.
	GreatestLagFirst bool `env:"GREATEST_LAG_FIRST"`

	// Nacknowledger, if set, gets each nack that no delegator took, with the record as it
	// was received. Its error ends the subscription, as a nack does by default. If it returns
	// nil the stream goes on, but it cannot ack: the partition's commit stays at that record,
	// which the next subscription gets again. If a step has written to the record's bytes, it is
	// not called, and the nack ends the subscription.
	Nacknowledger func(context.Context, *Record, error) error `env:"-" json:"-"`
}

// Start is a position in a partition. The zero value is [Earliest].
type Start struct {
	latest bool
	at     time.Time
}

// Earliest starts at the oldest record.
func Earliest() Start { return Start{} }

// Latest starts after the records that are there when Run begins.
func Latest() Start { return Start{latest: true} }

// At starts at the first record whose timestamp is not before t, or else like [Latest].
func At(t time.Time) Start { return Start{at: t} }

// String returns "earliest", "latest" or a time in RFC 3339.
func (s Start) String() string {
	switch {
	case s.latest:
		return "latest"
	case s.at.IsZero():
		return "earliest"
	}
	return s.at.Format(time.RFC3339Nano)
}

// MarshalText returns the text of [Start.String].
func (s Start) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads the text of [Start.String], or a date, which stands for its midnight in UTC.
func (s *Start) UnmarshalText(text []byte) error {
	switch word := strings.ToUpper(strings.TrimSpace(string(text))); word {
	case "", "EARLIEST":
		*s = Earliest()
	case "LATEST":
		*s = Latest()
	default:
		t, err := time.Parse(time.RFC3339, word)
		if err != nil {
			t, err = time.Parse(time.DateOnly, word)
		}
		if err != nil {
			return fault.ConfigError("the start %q is not earliest, latest, a date such as 2026-01-31 or a time such as 2026-01-31T09:00:00Z", text)
		}
		*s = At(t)
	}
	return nil
}

func (s Subscription) clone() Subscription {
	s.Topics, s.Patterns, s.RetryTopics = slices.Clone(s.Topics), slices.Clone(s.Patterns), maps.Clone(s.RetryTopics)
	s.Priorities = maps.Clone(s.Priorities)
	s.ExcludePatterns = slices.Clone(s.ExcludePatterns)
	return s
}

func newPlan(config Config, s Subscription) (*group.Settings, error) {
	p, err := consumerPlan(config, "Subscription", s)
	if err == nil && strings.TrimSpace(s.Group) == "" {
		return nil, fault.ConfigError("Subscription.Group is empty; to read without a group, use kafka.Read")
	}
	return p, err
}

// consumerPlan checks what Receive and Read have in common. typeName is what errors call s.
func consumerPlan(config Config, typeName string, s Subscription) (*group.Settings, error) {
	o, err := config.check()
	if err != nil {
		return nil, err
	}
	if s.ExactlyOnce {
		s.CommitInterval = cmp.Or(s.CommitInterval, defaultTransactionInterval)
	}
	s.CommitInterval = cmp.Or(s.CommitInterval, defaultCommitInterval)
	s.RevokeTimeout = cmp.Or(s.RevokeTimeout, min(defaultRevokeTimeout, o.RebalanceTimeout/2))
	s.MaxBufferedBytes = cmp.Or(s.MaxBufferedBytes, defaultBufferBytes)
	p := &group.Settings{
		Options: o, Group: s.Group, RetryTopics: s.RetryTopics, StartLatest: s.Start.latest, StartAt: s.Start.at,
		ResetOutOfRange: s.ResetOutOfRange, Bounded: s.Bounded, ExactlyOnce: s.ExactlyOnce, CommitInterval: s.CommitInterval,
		RevokeTimeout: s.RevokeTimeout, MaxBufferedBytes: s.MaxBufferedBytes, Nacknowledger: s.Nacknowledger,
	}
	p.Named = splitNames(s.Topics)
	for topic, delay := range s.RetryTopics {
		if delay <= 0 {
			return nil, fault.ConfigError("the delay %v of retry topic %q is not positive", delay, topic)
		}
		p.Named = append(p.Named, topic)
	}
	slices.Sort(p.Named)
	p.Named = slices.Compact(p.Named)
	for _, topic := range p.Named {
		if err := cluster.CheckTopicName(topic); err != nil {
			return nil, err
		}
	}
	switch {
	case len(p.Named)+len(splitPatterns(s.Patterns)) == 0:
		return nil, fault.ConfigError("the Subscription has no Topics, Patterns or RetryTopics")
	case s.CommitInterval < 0:
		return nil, fault.ConfigError("Subscription.CommitInterval %v is negative", s.CommitInterval)
	case s.RevokeTimeout < 0 || s.RevokeTimeout >= o.RebalanceTimeout:
		return nil, fault.ConfigError("Subscription.RevokeTimeout %v is not between 0 and the rebalance timeout, %v", s.RevokeTimeout, o.RebalanceTimeout)
	case s.ExactlyOnce && s.Nacknowledger != nil:
		return nil, fault.ConfigError("a Nacknowledger would get a record again at each restart, so it cannot be combined with ExactlyOnce; use a delegator")
	case s.ExactlyOnce && o.Isolation == 0:
		return nil, fault.ConfigError("ExactlyOnce cannot be combined with reading uncommitted records")
	case s.MaxBufferedBytes < minBufferBytes:
		return nil, fault.ConfigError("%s.MaxBufferedBytes %d is less than %d", typeName, s.MaxBufferedBytes, minBufferBytes)
	}
	if p.Pattern, err = compilePatterns(s.Patterns); err != nil {
		return nil, err
	}
	p.Patterns = map[string]*regexp.Regexp{}
	for _, pattern := range splitPatterns(s.Patterns) {
		if p.Patterns[pattern], err = compileWhole(pattern); err != nil {
			return nil, err
		}
	}
	if p.Excluded, err = s.compileExclusions(p.Named); err != nil {
		return nil, err
	}
	p.Priority, err = priorityRules(p, typeName, s)
	return p, err
}

// internalTopics matches the topics that Kafka keeps for itself.
const internalTopics = "__consumer_offsets|__transaction_state|__share_group_state"

// compileExclusions returns what Patterns must not match, or nil if there are no Patterns.
func (s Subscription) compileExclusions(named []string) (*regexp.Regexp, error) {
	if len(s.Patterns) == 0 {
		if len(s.ExcludePatterns) > 0 {
			return nil, fault.ConfigError("the Subscription has ExcludePatterns, but no Patterns")
		}
		return nil, nil
	}
	excluded, err := compilePatterns(append(slices.Clip(s.ExcludePatterns), internalTopics))
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(named, excluded.MatchString); i >= 0 {
		return nil, fault.ConfigError("topic %q is named in a Subscription with Patterns, but is internal or matches ExcludePatterns", named[i])
	}
	return excluded, nil
}

// compilePatterns returns one expression that matches whole names, or nil if there are no patterns.
func compilePatterns(patterns []string) (*regexp.Regexp, error) {
	if patterns = splitPatterns(patterns); len(patterns) == 0 {
		return nil, nil
	}
	for _, pattern := range patterns {
		if err := checkPattern(pattern); err != nil {
			return nil, err
		}
	}
	return compileWhole(patterns...)
}

func compileWhole(patterns ...string) (*regexp.Regexp, error) {
	all, err := regexp.Compile("^(?:(?:" + strings.Join(patterns, ")|(?:") + "))$")
	if err != nil {
		return nil, fault.ConfigError("the patterns %q: %w", patterns, err)
	}
	return all, nil
}
