package dlq

import (
	"cmp"
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/dlq/internal/segment"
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
	dir     segment.Dir
}

func newFixture(t *testing.T) *fixture { return fixtureOn(t, testenv.Kafka(t)) }

func fixtureOn(t *testing.T, cluster *kafkatest.Cluster) *fixture {
	f := &fixture{t: t, cluster: cluster}
	var err error
	f.Queue, err = Open(t.Context(), kafka.Config{Brokers: cluster.Brokers(), Options: cluster.ClientOptions()}, f.newTopic(2))
	require.NoError(t, err)
	f.topicStore = f.store.(*topicStore)
	f.OnWarning = func(err error) { t.Errorf("warning: %v", err) }
	t.Cleanup(f.Close)
	return f
}

// newDirectoryFixture is a fixture whose queue is a directory, and so has no topicStore.
func newDirectoryFixture(t *testing.T) *fixture {
	f := &fixture{t: t, cluster: testenv.Kafka(t), dir: segment.Dir(filepath.Join(t.TempDir(), "dead"))}
	require.NoError(t, f.dir.Prepare(t.Context()))
	var err error
	f.Queue, err = OpenDirectory(string(f.dir))
	require.NoError(t, err)
	f.OnWarning = func(err error) { t.Errorf("warning: %v", err) }
	return f
}

// inEachStore runs a test on a topic and on a directory, with a source topic of one partition.
func inEachStore(t *testing.T, test func(t *testing.T, f *fixture, source string)) {
	for name, open := range map[string]func(*testing.T) *fixture{"topic": newFixture, "directory": newDirectoryFixture} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := open(t)
			test(t, f, f.newTopic(1))
		})
	}
}

// warnings collects the warnings from now on, which otherwise fail the test.
func (f *fixture) warnings() *[]string {
	var all []string
	f.OnWarning = func(err error) { all = append(all, err.Error()) }
	return &all
}

func (f *fixture) newTopic(partitions int32) string {
	name := testenv.Name(f.t, "t")
	require.NoError(f.t, f.cluster.CreateTopic(name, partitions, nil))
	return name
}

func (f *fixture) put(partition int32, records ...*kafka.Record) {
	if f.dir != "" {
		f.putInDirectory(records)
		return
	}
	for _, r := range records {
		r.Topic = f.topic
	}
	require.NoError(f.t, f.cluster.ProduceTo(partition, records...))
}

func (f *fixture) putInDirectory(records []*kafka.Record) {
	var letters []Letter
	for _, r := range records {
		r.Topic, r.Timestamp = "dead", cmp.Or(r.Timestamp, time.Now())
		letters = append(letters, Parse(r))
	}
	for w := (segment.Writer{Dir: f.dir, MaxBytes: 1 << 30}); len(letters) > 0; {
		n, err := w.Append(letters)
		require.NoError(f.t, err)
		letters = letters[n:]
	}
}

func (f *fixture) letters(filter Filter) (letters []Letter) {
	for l, err := range f.Letters(f.t.Context(), filter) {
		require.NoError(f.t, err)
		letters = append(letters, l)
	}
	return letters
}

func (f *fixture) dismiss(d Dismissal) int64 {
	f.t.Helper()
	report, err := f.Dismiss(f.t.Context(), d)
	require.NoError(f.t, err)
	return report.Letters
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
	for _, l := range f.letters(filter) {
		values = append(values, string(l.Value))
	}
	return values
}

func (f *fixture) send(r Replay) Report {
	f.t.Helper()
	r.Kafka = kafka.Config{Brokers: f.cluster.Brokers()} // for a directory
	report, err := f.Replay(f.t.Context(), r)
	require.NoError(f.t, err)
	return report
}
