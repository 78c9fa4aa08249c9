//go:build integration

package kafka_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
)

func TestCRC32AgreesWithKcat(t *testing.T) {
	w := anyBroker(t)
	w.config.Partitioner = kafka.CRC32
	ours, theirs := w.topic(7), w.topic(7)
	kcat := func(input string, options ...string) {
		options = append(options, "-P", "-b", strings.Join(w.config.Brokers, ","), "-t", theirs, "-X", "sticky.partitioning.linger.ms=0")
		command := exec.CommandContext(t.Context(), "kcat", options...)
		command.Stdin = strings.NewReader(input)
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	var lines strings.Builder
	records := numbered(ours, 200, 200)
	for _, r := range records {
		fmt.Fprintf(&lines, "%s|%s\n", r.Key, r.Value)
	}
	kcat(lines.String(), "-K", "|")
	require.NoError(t, finish(w, sendAll(w.sender(), records...)))
	require.Len(t, w.partitionsByKey(theirs), 200)
	assert.Equal(t, w.partitionsByKey(theirs), w.partitionsByKey(ours))

	// TestCRC32SpreadsNilAndEmptyKeys shows the same of a Sender.
	kcat(strings.Repeat("value\n", 100))
	kcat(strings.Repeat("|value\n", 100), "-K", "|")
	assert.Greater(t, len(w.partitionsByKey(theirs)["nil"]), 1)
	assert.Greater(t, len(w.partitionsByKey(theirs)[""]), 1)
}

func TestABrokersRequestLimitAndQuota(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.NewApacheKafka(t, testenv.KafkaConfig{Properties: []string{
		"socket.request.max.bytes=300000",
		"quota.window.num=2", // or the broker's own pauses of 11 s would outlast the test's short timeout
	}}).Cluster())
	w.assertRequestsShrink()

	const clientID = "throttled"
	altered, err := kadm.NewClient(w.client()).AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new(clientID)}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 100_000}},
	}})
	require.NoError(t, err)
	require.NoError(t, altered[0].Err)
	w.with(kgo.ClientID(clientID), kgo.ProducerBatchMaxBytes(250_000)).assertWindowShrinks(w.topic(1))
}
