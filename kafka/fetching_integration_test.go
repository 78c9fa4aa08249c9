//go:build integration

package kafka_test

import (
	"testing"
	"time"

	"github.com/aloestream/aloe/internal/testenv"
)

func TestSlowConsumerFetchesFromApacheKafkaAboutOnce(t *testing.T) {
	t.Parallel()
	// It has a broker of its own, since making so many partitions would hold up the other tests.
	cluster := testenv.NewApacheKafka(t, testenv.KafkaConfig{}).Cluster()
	for name, consumer := range map[string]slowConsumer{
		"small batches, under a rate limit": {60_000, 16 << 10, 5000, 0},
		"large batches, in a slow step":     {80_000, 256 << 10, 0, 10 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) { consumer.assertFetchesOnce(newWorld(t, cluster)) })
	}
}
