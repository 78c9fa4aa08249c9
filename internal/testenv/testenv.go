// Package testenv provides what Aloe's own tests, benchmarks and chaos runs
// need around them: real Kafka and MQTT brokers, open or secured, PostgreSQL,
// an emulator of SQS, a schema registry, TLS certificates, and a proxy that can be cut. Everything
// listens on 127.0.0.1 only.
package testenv

import (
	"crypto/rand"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/aloestream/aloe/kafka/kafkatest"
)

// KafkaBrokersEnv names the variable that selects an existing Kafka cluster: a
// comma-separated list of host:port.
const KafkaBrokersEnv = "ALOE_KAFKA_BROKERS"

// Group timing, the same on the embedded cluster and on Apache Kafka.
const (
	minSessionTimeout = 500 * time.Millisecond
	heartbeatInterval = 200 * time.Millisecond // KIP-848
)

// KafkaBrokers returns the brokers in [KafkaBrokersEnv], if any.
func KafkaBrokers() []string {
	return strings.Fields(strings.ReplaceAll(os.Getenv(KafkaBrokersEnv), ",", " "))
}

// Kafka returns the cluster in [KafkaBrokersEnv], or else a new embedded one.
// The first is shared with other tests, so take topic and group names from
// [Name]. A test that injects faults or runs in virtual time needs
// [kafkatest.New] instead.
func Kafka(t testing.TB) *kafkatest.Cluster {
	t.Helper()
	if brokers := KafkaBrokers(); len(brokers) > 0 {
		return kafkatest.Connect(brokers...)
	}
	return kafkatest.New(t, kafkatest.WithFakeOptions(
		kfake.GroupMinSessionTimeout(minSessionTimeout),
		kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": millis(heartbeatInterval)}),
	))
}

var notInNames = regexp.MustCompile(`[^a-zA-Z0-9]+`)

// Name returns a new name at each call, for a topic, group or client: the
// prefix, the start of the test's name, and a random part.
func Name(t testing.TB, prefix string) string {
	test := notInNames.ReplaceAllString(t.Name(), "-")
	return prefix + "-" + test[:min(len(test), 40)] + "-" + rand.Text()[:10]
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
