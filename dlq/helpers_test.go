package dlq

import (
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(want), got, "this is a stored format: a change needs a new version")
}

// record has the headers of the pairs of keys and values.
func record(value string, pairs ...string) *kafka.Record {
	r := &kafka.Record{Value: []byte(value)}
	for i := 0; i < len(pairs); i += 2 {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: pairs[i], Value: []byte(pairs[i+1])})
	}
	return r
}

func deadIn(source string, partition int, value string, pairs ...string) *kafka.Record {
	return record(value, append(pairs, "x-source-topic", source, "x-source-partition", strconv.Itoa(partition), "x-failed-attempts", "4")...)
}

// fixture is a dead-letter topic of two partitions.
type fixture struct {
	*Queue
	*topicStore
	t       *testing.T
	cluster *kafkatest.Cluster
}

func newFixture(t *testing.T) *fixture { return fixtureOn(t, testenv.Kafka(t)) }

func fixtureOn(t *testing.T, cluster *kafkatest.Cluster) *fixture {
	f := &fixture{t: t, cluster: cluster}
	var err error
	f.Queue, err = Open(t.Context(), kafka.Config{Brokers: cluster.Brokers(), Options: cluster.ClientOptions()}, f.newTopic(2))
	require.NoError(t, err)
	f.topicStore = f.store.(*topicStore)
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) newTopic(partitions int32) string {
	name := testenv.Name(f.t, "t")
	require.NoError(f.t, f.cluster.CreateTopic(name, partitions, nil))
	return name
}

func (f *fixture) put(partition int32, records ...*kafka.Record) {
	for _, r := range records {
		r.Topic = f.topic
	}
	require.NoError(f.t, f.cluster.ProduceTo(partition, records...))
}

func (f *fixture) records(topic string) []*kafka.Record {
	records, err := f.cluster.Records(topic)
	require.NoError(f.t, err)
	return records
}

func (f *fixture) values(topic string) (values []string) {
	for _, r := range f.records(topic) {
		values = append(values, string(r.Value))
	}
	return values
}

func (f *fixture) list(filter Filter) (values []string) {
	for l, err := range f.Letters(f.t.Context(), filter) {
		require.NoError(f.t, err)
		values = append(values, string(l.Value))
	}
	return values
}

func (f *fixture) send(r Replay) Report {
	f.t.Helper()
	report, err := f.Replay(f.t.Context(), r)
	require.NoError(f.t, err)
	return report
}
