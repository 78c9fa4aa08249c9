package kafka

import (
	"context"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/wait"
)

// checkRetention fails if a table's topic is not compacted and has lost records, so that keys may be missing.
// It outlasts an outage.
func checkRetention(ctx context.Context, config Config, topic string) error {
	o, err := config.check()
	if err != nil {
		return err
	}
	client, err := cluster.NewClient(o.Common)
	if err != nil {
		return err
	}
	defer client.Close()
	var settings cluster.TopicConfig
	if err := wait.Persist(ctx, func(error) bool { return true }, func() (err error) {
		settings, err = cluster.ReadTopicConfig(ctx, client, topic)
		return err
	}); err != nil || len(settings) == 0 || settings.Compacted() {
		return err
	}
	metadata, err := cluster.Describe(ctx, client, []string{topic}, cluster.TopicWait)
	if err != nil {
		return err
	}
	starts, err := o.AwaitOffsets(ctx, client, cluster.PartitionsOf(metadata), cluster.AtStart)
	for id, start := range starts {
		if start > 0 {
			return fault.ConfigError("the topic is not compacted, and partition %d has lost its first %d records, so keys may be missing; "+
				"set its %s to compact, and write those keys again", id.Partition, start, cluster.CleanupPolicyKey)
		}
	}
	return err
}
