package kafka

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/group"
	"github.com/aloestream/aloe/stream"
)

// Selection says what [Read] reads. It needs Topics or Partitions.
type Selection struct {
	// Topics are read whole, with the partitions that are added later, and must exist.
	Topics []string `env:"TOPICS"`
	// Partitions are read too, and must exist.
	Partitions []TopicPartition `env:"-"`

	// From is where the partitions begin. The default is [Earliest].
	From Start `env:"FROM"`
	// FromOffsets has the first offset to read of some partitions, in place of From.
	FromOffsets map[TopicPartition]int64 `env:"-" json:"-"`

	// Bounded ends the stream after the records that were there when Run began. To and ToOffsets imply it.
	Bounded bool `env:"BOUNDED"`
	// To ends a partition sooner, before its first record whose timestamp is not before To.
	To time.Time `env:"TO"`
	// ToOffsets has the first offset not to read of some partitions, in place of To. The stream waits for
	// such a partition to grow that far.
	ToOffsets map[TopicPartition]int64 `env:"-" json:"-"`

	// ResetOutOfRange, MaxBufferedBytes, Priorities and GreatestLagFirst are as in a [Subscription].
	ResetOutOfRange  bool           `env:"RESET_OUT_OF_RANGE"`
	MaxBufferedBytes int            `env:"MAX_BUFFERED_BYTES"`
	Priorities       map[string]int `env:"PRIORITIES"`
	GreatestLagFirst bool           `env:"GREATEST_LAG_FIRST"`
}

// Read returns the records of some topics or partitions, with no consumer group. It commits nothing,
// so every Run reads the whole selection. Within a Run, a resubscription goes on from each partition's
// first unfinished record.
//
// In all else it is like [Receive]. The group options in [Config.Options] are ignored.
func Read(config Config, selection Selection) stream.Stream[*Record] {
	return consume(config, selection.clone().plan)
}

func (s Selection) clone() Selection {
	s.Topics, s.Partitions, s.Priorities = slices.Clone(s.Topics), slices.Clone(s.Partitions), maps.Clone(s.Priorities)
	s.FromOffsets, s.ToOffsets = maps.Clone(s.FromOffsets), maps.Clone(s.ToOffsets)
	return s
}

func (s Selection) plan(config Config) (*group.Settings, error) {
	chosen := &group.Selection{To: s.To}
	chosen.Topics = splitNames(s.Topics)
	topics := slices.Clone(chosen.Topics)
	for _, p := range s.Partitions {
		chosen.Partitions, topics = append(chosen.Partitions, cluster.PartitionID(p)), append(topics, p.Topic)
	}
	if len(topics) == 0 {
		return nil, fault.ConfigError("the Selection has no Topics or Partitions")
	}
	if !s.To.IsZero() && s.To.Before(s.From.at) {
		return nil, fault.ConfigError("Selection.To %s is before From, %v", At(s.To), s.From)
	}
	var err error
	if chosen.FromOffsets, err = selectedOffsets(chosen, "FromOffsets", s.FromOffsets); err != nil {
		return nil, err
	}
	if chosen.ToOffsets, err = selectedOffsets(chosen, "ToOffsets", s.ToOffsets); err != nil {
		return nil, err
	}
	for id, to := range chosen.ToOffsets {
		if from := chosen.FromOffsets[id]; to < from {
			return nil, fault.ConfigError("the Selection reads %v from offset %d back to %d", id, from, to)
		}
	}
	p, err := consumerPlan(config, "Selection", Subscription{
		Topics: topics, Start: s.From, Bounded: s.Bounded || !s.To.IsZero() || len(s.ToOffsets) > 0,
		ResetOutOfRange: s.ResetOutOfRange, MaxBufferedBytes: s.MaxBufferedBytes,
		Priorities: s.Priorities, GreatestLagFirst: s.GreatestLagFirst,
	})
	if err != nil {
		return nil, err
	}
	p.Selection = chosen
	p.Consumer = slices.DeleteFunc(p.Consumer, func(opt kgo.Opt) bool {
		_, ofGroup := opt.(kgo.GroupOpt)
		return ofGroup
	})
	return p, nil
}

// selectedOffsets checks the offsets in one field of a Selection.
func selectedOffsets(chosen *group.Selection, field string, offsets map[TopicPartition]int64) (cluster.Offsets, error) {
	checked := cluster.Offsets{}
	for p, offset := range offsets {
		id := cluster.PartitionID(p)
		if !chosen.Includes(id) {
			return nil, fault.ConfigError("Selection.%s has %v, which is in neither Topics nor Partitions", field, id)
		}
		if checked[id] = offset; offset < 0 {
			return nil, fault.ConfigError("Selection.%s has the negative offset %d for %v", field, offset, id)
		}
	}
	return checked, nil
}
