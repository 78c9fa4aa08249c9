package main

import (
	"context"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
)

func TestRunOnKafka(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := kafkatest.New(t, kafkatest.WithVirtualNetwork(), kafkatest.WithTopics(1, "orders", "orders.priced", "orders.dlq"))
		require.NoError(t, cluster.Produce(
			&kafka.Record{Topic: "orders", Value: []byte(`{"id":"1","item":"triffid","quantity":3}`)},
			&kafka.Record{Topic: "orders", Value: []byte(`{"id":"2","item":"aloe","quantity":2}`)},
		))
		ctx, stop := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, stop)

		require.NoError(t, run(ctx, kafka.Config{Brokers: cluster.Brokers(), Options: cluster.ClientOptions()}))

		for topic, want := range map[string]string{
			"orders.priced": `{"id":"2","item":"aloe","quantity":2,"cents":2500}`,
			"orders.dlq":    `{"id":"1","item":"triffid","quantity":3}`,
		} {
			records, err := cluster.Records(topic)
			require.NoError(t, err)
			require.Len(t, records, 1, topic)
			assert.Equal(t, want, string(records[0].Value))
		}
	})
}

// A reader types these files in, so an excerpt of one is not enough.
func TestTheTutorialShowsWholeFiles(t *testing.T) {
	page, err := os.ReadFile("../../docs/tutorial.md")
	require.NoError(t, err)
	for _, name := range []string{"pricing.go", "main.go", "pricing_test.go", "localkafka/main.go"} {
		source, err := os.ReadFile(name)
		require.NoError(t, err)
		assert.Contains(t, string(page), "```go\n"+string(source)+"```\n", name)
	}
}
