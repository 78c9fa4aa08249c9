package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka/kafkatest"
)

// roleEnv makes the test binary play one of the roles, in place of running tests.
const roleEnv = "TEST_ROLE"

var roles = map[string]func(){"aloe": main}

func TestMain(m *testing.M) {
	if role := roles[os.Getenv(roleEnv)]; role != nil {
		role()
		return
	}
	// A developer's own settings would lead a replay to a real account or broker.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "ALOE_SQS_") || strings.HasPrefix(name, "ALOE_RABBITMQ_") {
			_ = os.Unsetenv(name)
		}
	}
	goleak.VerifyTestMain(m)
}

// world is a cluster with a dead-letter topic of two partitions.
type world struct {
	*kafkatest.Cluster
	t     testing.TB
	topic string
}

func newWorld(t testing.TB, cluster *kafkatest.Cluster) *world {
	w := &world{Cluster: cluster, t: t}
	w.topic = w.newTopic(2)
	t.Setenv("ALOE_BROKERS", strings.Join(cluster.Brokers(), ","))
	return w
}

func (w *world) newTopic(partitions int32) string {
	name := testenv.Name(w.t, "t")
	require.NoError(w.t, w.CreateTopic(name, partitions, nil))
	return name
}

// letter died in partition 1 of source, at offset n.
func (w *world) letter(source string, n int, message string) *kgo.Record {
	return &kgo.Record{Topic: w.topic, Key: fmt.Appendf(nil, "key-%d", n), Value: fmt.Append(nil, n), Headers: []kgo.RecordHeader{
		{Key: "trace", Value: []byte("abc")},
		{Key: "x-failed-attempts", Value: []byte("4")},
		{Key: "x-source-topic", Value: []byte(source)},
		{Key: "x-source-partition", Value: []byte("1")},
		{Key: "x-source-offset", Value: fmt.Append(nil, n)},
		{Key: "x-source-timestamp", Value: []byte("2026-03-01T14:30:00.0000000Z")},
		{Key: "x-source-consumer-group-id", Value: []byte("pricing")},
		{Key: "x-failure-reason", Value: []byte("*errors.errorString in price")},
		{Key: "x-error-message", Value: []byte(message)},
	}}
}

func (w *world) records(topic string) []*kgo.Record {
	records, err := w.Records(topic)
	require.NoError(w.t, err)
	return records
}

// run runs "aloe dlq COMMAND TOPIC ARGS".
func (w *world) run(code int, command string, args ...string) string {
	w.t.Helper()
	return w.aloe(code, append([]string{"dlq", command, w.topic}, args...)...)
}

// aloe runs the tool in this process, and returns its output, or its errors if it has no output.
func (w *world) aloe(code int, args ...string) string {
	w.t.Helper()
	var stdout, stderr bytes.Buffer
	root := newRoot()
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	root.SetArgs(args)
	require.Equal(w.t, code, execute(w.t.Context(), root), "%s%s", &stdout, &stderr)
	if stdout.Len() == 0 {
		return stderr.String()
	}
	require.Empty(w.t, stderr.String())
	return stdout.String()
}

// process is run as a process of its own, which the caller starts.
func (w *world) process(command string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(w.t.Context(), os.Args[0], append([]string{"dlq", command, w.topic}, args...)...)
	cmd.Env = append(os.Environ(), roleEnv+"=aloe")
	return cmd
}

func writeFile(t *testing.T, text string) string {
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	return name
}
