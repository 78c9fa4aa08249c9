//go:build integration

package kafka_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
)

func TestARollingDeployReplacesAnotherClientAndIsRolledBack(t *testing.T) {
	t.Parallel()
	for name, join := range map[string]func(testing.TB, []string, string, string) *testenv.KafkaMember{
		"librdkafka": testenv.NewKcatMember, "Java": testenv.NewJavaMember,
	} {
		t.Run(name, func(t *testing.T) {
			const partitions = 6
			w := anyBroker(t)
			topic := w.topic(partitions)
			var (
				ours   log
				others []*testenv.KafkaMember
				rounds int
			)
			read := func(partition int32) (values []string) {
				for _, other := range others {
					values = append(values, other.Values()[partition]...)
				}
				for _, r := range ours.records() {
					if r.Partition == partition {
						values = append(values, string(r.Value))
					}
				}
				return values
			}
			// Each stage waits for the group to settle, and then for one more record of each partition.
			stage := func(members int, assignor string) {
				w.awaitGroup(members, assignor)
				value := strconv.Itoa(rounds)
				for p := range int32(partitions) {
					w.produce(topic, p, value)
				}
				for p := range int32(partitions) {
					w.await("record "+value+" is read", func() bool { return slices.Contains(read(p), value) })
				}
				rounds++
			}

			others = append(others, join(t, w.config.Brokers, w.group, topic))
			stage(1, "range")
			run := start(w, w.receive(topic).Consume(ours.add))
			stage(2, "range") // the other client leads
			assert.Equal(t, partitions/2, ours.count())
			require.NoError(t, others[0].Leave())
			stage(1, "cooperative-sticky")
			others = append(others, join(t, w.config.Brokers, w.group, topic))
			stage(2, "range") // Aloe leads
			require.NoError(t, run.stop())
			stage(1, "range")
			for p := range int32(partitions) {
				assert.ElementsMatch(t, numbers(0, rounds), read(p), "partition %d, once", p)
			}
		})
	}
}
