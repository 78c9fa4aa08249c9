package check

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/kafkatest"
)

func TestExactlyOnceExcusesNoRepeat(t *testing.T) {
	for _, c := range []struct {
		name, output, deadLetters string
		violations                int
		example                   string
	}{
		{"clean", "a1 b1 a2 a4", "A3", 0, "duplicates (must be 0)"},
		{"a repeated output", "a1 b1 a2 a4 a4", "A3", 1, `input 0/4 (key "a") is repeated`},
		{"a repeated dead letter", "a1 b1 a2 a4", "A3 A3", 1, `input 0/3 (key "a") is repeated`},
		{"a stale write that repeats nothing", "a1/2@2 b1 a2/1@1 a4/2@2", "A3", 1, "by 1@1, which had been expelled"},
	} {
		t.Run(c.name, func(t *testing.T) {
			assert.Zero(t, judge(records(c.output), records(c.deadLetters)).Violations(), "at least once")
			got := judgeAs(true, records(c.output), records(c.deadLetters))
			assert.Equal(t, c.violations, got.Violations())
			assert.Contains(t, got.String(), c.example)
		})
	}
}

func TestAnArchiveWaitsForOpenTransactions(t *testing.T) {
	for name, end := range map[string]kgo.TransactionEndTry{"committed": kgo.TryCommit, "aborted": kgo.TryAbort} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := kafkatest.New(t, kafkatest.WithVirtualNetwork(), kafkatest.WithTopics(1, "output"))
				worker, err := cluster.Client(kgo.TransactionalID("worker"), kgo.DefaultProduceTopic("output"))
				require.NoError(t, err)
				defer worker.Close()
				require.NoError(t, worker.BeginTransaction())
				require.NoError(t, worker.ProduceSync(t.Context(), records("a1 a2")...).FirstErr())

				ended := make(chan error, 1)
				time.AfterFunc(10*time.Second, func() { ended <- worker.EndTransaction(t.Context(), end) })
				began := time.Now()
				archived, err := Archive(t.Context(), append(cluster.ClientOptions(), kgo.SeedBrokers(cluster.Brokers()...)), "output", 1)
				require.NoError(t, err)
				assert.GreaterOrEqual(t, time.Since(began), 10*time.Second)
				require.NoError(t, <-ended)
				assert.Len(t, archived, map[kgo.TransactionEndTry]int{kgo.TryCommit: 2}[end])
			})
		})
	}
}
