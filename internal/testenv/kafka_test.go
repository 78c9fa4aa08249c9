//go:build integration

package testenv_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/internal/testenv"
)

func TestThreeNodesKeepRecordsThroughKillAndStop(t *testing.T) {
	var proxies []*testenv.Proxy
	began := time.Now()
	kafka := testenv.NewApacheKafka(t, testenv.KafkaConfig{
		Nodes: 3,
		Advertise: func(node int, addr string) (string, error) {
			proxies = append(proxies, testenv.NewProxy(t, addr))
			return proxies[node].Addr(), nil
		},
	})
	t.Log("started in", time.Since(began))

	cluster := kafka.Cluster()
	require.NoError(t, cluster.CreateTopic("orders", 3, nil))
	produce := func() {
		t.Helper()
		for partition := range int32(3) {
			require.NoError(t, cluster.ProduceTo(partition, &kgo.Record{Topic: "orders"}))
		}
	}
	client, err := cluster.Client(kgo.MetadataMinAge(10 * time.Millisecond))
	require.NoError(t, err)
	defer client.Close()
	awaitInSync := func(replicas int) {
		t.Helper()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			metadata, err := kadm.NewClient(client).Metadata(client.Context(), "orders")
			require.NoError(t, err)
			require.Len(t, metadata.Topics["orders"].Partitions, 3)
			for _, partition := range metadata.Topics["orders"].Partitions {
				assert.Len(t, partition.ISR, replicas)
			}
			for _, broker := range metadata.Brokers {
				assert.Equal(t, proxies[broker.NodeID].Addr(), fmt.Sprint(broker.Host, ":", broker.Port))
			}
		}, time.Minute, 50*time.Millisecond)
	}

	awaitInSync(3)
	produce()
	kafka.Nodes[0].Kill()
	awaitInSync(2)
	produce()
	require.NoError(t, kafka.Nodes[0].Restart(t.Context()))
	awaitInSync(3)
	require.NoError(t, kafka.Nodes[1].Stop())
	produce()

	records, err := cluster.Records("orders")
	require.NoError(t, err)
	assert.Len(t, records, 9)
}
