package testenv

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// KafkaMember is a process that reads in a consumer group with another client than franz-go, and with
// that client's default assignors. It is killed when its test ends.
type KafkaMember struct{ server *server }

// NewKcatMember starts a member that uses librdkafka. It needs kcat.
func NewKcatMember(t testing.TB, brokers []string, group, topic string) *KafkaMember {
	t.Helper()
	return newKafkaMember(t, "kcat", "-F", "/dev/null", "-b", strings.Join(brokers, ","), "-q", "-u", "-f", `record %p %s\n`,
		"-X", "auto.offset.reset=earliest", "-X", "heartbeat.interval.ms=100", "-G", group, topic)
}

// NewJavaMember starts a member that uses Kafka's Java client. It needs a JDK, and Maven the first time.
func NewJavaMember(t testing.TB, brokers []string, group, topic string) *KafkaMember {
	t.Helper()
	classpath, err := classpathOf(t.Context(), "kafka")
	require.NoError(t, err)
	source, err := javaFiles.ReadFile("java/Member.java")
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "Member.java")
	require.NoError(t, writeLines(file, []string{string(source)}))
	return newKafkaMember(t, slices.Concat(javaCommand(classpath, false), []string{file, strings.Join(brokers, ","), group, topic})...)
}

func newKafkaMember(t testing.TB, command ...string) *KafkaMember {
	t.Helper()
	return &KafkaMember{startForTest(t, t.TempDir(), filepath.Base(command[0]), "", command...)}
}

// Leave has the member commit and leave its group, and waits until it has gone.
func (m *KafkaMember) Leave() error { return m.server.stop() }

var printedRecord = regexp.MustCompile(`record (\d+) (.*)\n`)

// Values returns the values that the member has read so far, by partition.
func (m *KafkaMember) Values() map[int32][]string {
	values := map[int32][]string{}
	for _, match := range printedRecord.FindAllStringSubmatch(m.server.log(), -1) {
		partition, _ := strconv.Atoi(match[1]) // the pattern has only digits
		values[int32(partition)] = append(values[int32(partition)], match[2])
	}
	return values
}
