package kafka

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	defaultCommitInterval = time.Second
	defaultRevokeTimeout  = 10 * time.Second
	defaultBufferBytes    = 64 << 20
	minBufferBytes        = 64 << 10
)

// Subscription says what a consumer group reads, and how.
type Subscription struct {
	// Group is the consumer group. Required. Processes that share it share the partitions.
	Group string `env:"GROUP"`
	// Topics are read by name, and must exist.
	Topics []string `env:"TOPICS"`
	// Patterns are regular expressions. Every topic whose whole name matches one is read,
	// also if it is created later.
	Patterns []string `env:"PATTERNS" envSeparator:" "`
	// RetryTopics are read too, but each record waits until it is due, as stamped by a move
	// with a delay, and never for longer than its topic's duration. They must not be
	// compacted. See [Sender.RetryTiers].
	RetryTopics map[string]time.Duration `env:"RETRY_TOPICS"`

	// Start is where a partition without a commit begins. The default is [Earliest].
	// Retry topics, and partitions created after Run has begun, begin at the earliest offset.
	Start Start `env:"START"`
	// ResetOutOfRange makes a partition go on from what the broker still has, in place of
	// failing with [ErrOutOfRange].
	ResetOutOfRange bool `env:"RESET_OUT_OF_RANGE"`
	// Bounded ends the stream once the group has finished the records that were there when
	// Run began.
	Bounded bool `env:"BOUNDED"`

	// CommitInterval is the time between commits. The default is 1 s.
	CommitInterval time.Duration `env:"COMMIT_INTERVAL"`
	// RevokeTimeout is how long started work may go on when its partition is taken away.
	// The default is 10 s, or half of the group's rebalance timeout if that is less.
	RevokeTimeout time.Duration `env:"REVOKE_TIMEOUT"`
	// MaxBufferedBytes bounds the memory of the records that are fetched and not yet
	// finished, over all partitions. The default is 64 MiB, and the least is 64 KiB.
	MaxBufferedBytes int `env:"MAX_BUFFERED_BYTES"`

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

// UnmarshalText reads the text of [Start.String].
func (s *Start) UnmarshalText(text []byte) error {
	switch word := strings.ToUpper(strings.TrimSpace(string(text))); word {
	case "", "EARLIEST":
		*s = Earliest()
	case "LATEST":
		*s = Latest()
	default:
		t, err := time.Parse(time.RFC3339, word)
		if err != nil {
			return configError("the start %q is not earliest, latest or a time such as 2026-01-31T09:00:00Z", text)
		}
		*s = At(t)
	}
	return nil
}

// plan is a [Subscription] that has been checked, with its defaults filled in.
type plan struct {
	Subscription
	*options
	named   []string       // Topics and RetryTopics
	pattern *regexp.Regexp // all of Patterns, or nil
}

func (s Subscription) clone() Subscription {
	s.Topics, s.Patterns, s.RetryTopics = slices.Clone(s.Topics), slices.Clone(s.Patterns), maps.Clone(s.RetryTopics)
	return s
}

func newPlan(config Config, s Subscription) (*plan, error) {
	o, err := config.check()
	if err != nil {
		return nil, err
	}
	s.CommitInterval = cmp.Or(s.CommitInterval, defaultCommitInterval)
	s.RevokeTimeout = cmp.Or(s.RevokeTimeout, min(defaultRevokeTimeout, o.rebalanceTimeout/2))
	s.MaxBufferedBytes = cmp.Or(s.MaxBufferedBytes, defaultBufferBytes)
	p := &plan{Subscription: s, options: o}
	for _, topic := range s.Topics {
		p.named = append(p.named, strings.TrimSpace(topic))
	}
	for topic, delay := range s.RetryTopics {
		if delay <= 0 {
			return nil, configError("the delay %v of retry topic %q is not positive", delay, topic)
		}
		p.named = append(p.named, topic)
	}
	slices.Sort(p.named)
	p.named = slices.Compact(p.named)
	for _, topic := range p.named {
		if err := checkTopicName(topic); err != nil {
			return nil, err
		}
	}
	switch {
	case strings.TrimSpace(s.Group) == "":
		return nil, configError("Subscription.Group is empty")
	case len(p.named)+len(s.Patterns) == 0:
		return nil, configError("the Subscription has no Topics, Patterns or RetryTopics")
	case s.CommitInterval < 0:
		return nil, configError("Subscription.CommitInterval %v is negative", s.CommitInterval)
	case s.RevokeTimeout < 0 || s.RevokeTimeout >= o.rebalanceTimeout:
		return nil, configError("Subscription.RevokeTimeout %v is not between 0 and the rebalance timeout, %v", s.RevokeTimeout, o.rebalanceTimeout)
	case s.MaxBufferedBytes < minBufferBytes:
		return nil, configError("Subscription.MaxBufferedBytes %d is less than %d", s.MaxBufferedBytes, minBufferBytes)
	}
	return p, p.compile()
}

func (p *plan) compile() (err error) {
	if len(p.Patterns) == 0 {
		return nil
	}
	for _, pattern := range p.Patterns {
		if _, err := regexp.Compile(pattern); err != nil {
			return configError("the pattern %q: %w", pattern, err)
		}
	}
	if p.pattern, err = regexp.Compile("^(?:(?:" + strings.Join(p.Patterns, ")|(?:") + "))$"); err != nil {
		return configError("the patterns %q: %w", p.Patterns, err)
	}
	return nil
}

func (p *plan) reads(topic string) bool {
	return slices.Contains(p.named, topic) || p.pattern != nil && p.pattern.MatchString(topic)
}

// expressions returns every topic as a regular expression, since franz-go cannot mix the two.
func (p *plan) expressions() []string {
	all := []string{p.pattern.String()}
	for _, topic := range p.named {
		all = append(all, "^"+regexp.QuoteMeta(topic)+"$")
	}
	return all
}
