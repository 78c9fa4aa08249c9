package check

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestAnArchiveIsJudgedAsTheBeginningOfTheOutput(t *testing.T) {
	for _, c := range []struct {
		name, deleted, output string
		lost, outOfOrder      int
	}{
		{"clean", "a1 b1", "a2", 0, 0},
		{"a record in neither topic is lost", "a1", "a2", 1, 0},
		{"order spans both topics", "a2 b1", "a1 a2", 0, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "input", "deleted", "output", "dead"))
			require.NoError(t, err)
			defer cluster.Close()
			options := []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...)}
			client, err := kgo.NewClient(options...)
			require.NoError(t, err)
			defer client.Close()
			for topic, words := range map[string]string{"input": "a1 b1 a2", "deleted": c.deleted, "output": c.output} {
				for _, r := range records(words) {
					r.Topic = topic
					require.NoError(t, client.ProduceSync(t.Context(), r).FirstErr())
				}
			}

			archived, err := Archive(t.Context(), options, "deleted", 2)
			require.NoError(t, err)
			assert.Len(t, archived, len(records(c.deleted)), "the markers are left out")
			report, err := Run(t.Context(), options, Topics{Input: "input", Output: "output", DeadLetters: "dead"}, archived, nil, false)
			require.NoError(t, err)
			assert.Equal(t, c.lost, report.Lost)
			assert.Equal(t, c.outOfOrder, report.OutOfOrder)
			assert.Equal(t, c.lost+c.outOfOrder, report.Violations())
		})
	}
}
