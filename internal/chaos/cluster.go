//go:build unix

package chaos

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka/kafkatest"
)

const brokerCount = 3

// The workers log in as one user, so that a right can be taken from them.
const user, password = "worker", "worker-password"

var (
	writeOutput = testenv.TopicRight(kmsg.ACLOperationWrite, topics.Output)
	rights      = []testenv.Right{
		testenv.GroupRight(kmsg.ACLOperationRead, group),
		testenv.TopicRight(kmsg.ACLOperationRead, topics.Input),
		testenv.TopicRight(kmsg.ACLOperationWrite, topics.DeadLetters),
		writeOutput,
	}
)

// cluster is the brokers of a run. Its own methods act as a super user.
type cluster struct {
	*kafkatest.Cluster
	secured []string             // the brokers' addresses for the workers
	nodes   []*testenv.KafkaNode // none if it is embedded
	close   func()
}

func startCluster(ctx context.Context, c Config) (cluster, error) {
	const sessionProperty = "group.consumer.session.timeout.ms" // with KIP-848 the broker sets it
	session := strconv.FormatInt(c.Session.Milliseconds(), 10)
	if c.Embedded {
		admin := plain.Auth{User: "admin", Pass: "admin-password"}
		embedded, err := kafkatest.Start(kafkatest.WithFakeOptions(
			kfake.NumBrokers(brokerCount),
			kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", admin.User, admin.Pass),
			kfake.GroupMinSessionTimeout(c.Session),
			kfake.BrokerConfigs(map[string]string{sessionProperty: session, "group.consumer.heartbeat.interval.ms": "200"}),
		))
		if err != nil {
			return cluster{}, err
		}
		return cluster{Cluster: embedded.WithClientOptions(kgo.SASL(admin.AsMechanism())), secured: embedded.Brokers(), close: embedded.Close}, nil
	}
	apache, err := testenv.StartKafka(ctx, testenv.KafkaConfig{
		Nodes: brokerCount, Security: new(testenv.KafkaSecurity), Properties: []string{sessionProperty + "=" + session},
	})
	if err != nil {
		return cluster{}, err
	}
	var secured []string
	for _, node := range apache.Nodes {
		secured = append(secured, node.SASLAddr)
	}
	return cluster{apache.Cluster(), secured, apache.Nodes, func() {
		for id, node := range apache.Nodes {
			_ = os.WriteFile(filepath.Join(c.LogDir, fmt.Sprintf("broker-%d.log", id)), []byte(node.Log()), 0o600)
		}
		apache.Close()
	}}, nil
}

// clientOptions returns the options of a super user's client.
func (c cluster) clientOptions() []kgo.Opt {
	return append(c.ClientOptions(), kgo.SeedBrokers(c.Brokers()...), kgo.MetadataMinAge(250*time.Millisecond))
}
