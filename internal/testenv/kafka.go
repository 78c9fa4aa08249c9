package testenv

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/aloestream/aloe/kafka/kafkatest"
)

// KafkaConfig describes an Apache Kafka cluster. The zero value is one node.
type KafkaConfig struct {
	// Nodes is the number of nodes, each a broker and a controller. From three
	// on, topics have three replicas and need two of them in sync.
	Nodes int
	// Advertise, if set, is called once for each node with the address that it
	// will listen on, and returns the one that clients are told, such as that
	// of a running [Proxy]. Nodes reach each other directly.
	Advertise func(node int, addr string) (string, error)
	// Throughput tunes the JVM for benchmarks, with its optimising compiler and
	// a larger heap. The default starts sooner and leaves more CPU to the tests.
	Throughput bool
	// Security, if set, adds listeners whose clients must log in and have rights.
	Security *KafkaSecurity
	// Properties are further lines of server.properties, which override ours.
	Properties []string
}

// ApacheKafka is a running cluster in KRaft mode, with its data in a temporary directory.
type ApacheKafka struct {
	// Nodes are the cluster's nodes, indexed by node id.
	Nodes []*KafkaNode
	dir   string
}

// KafkaNode is one process of an [ApacheKafka] cluster.
type KafkaNode struct {
	// Addr is where the node listens for clients, and Advertised what it tells them.
	Addr, Advertised string
	// With [KafkaSecurity], the node also listens at SASLAddr for SASL without TLS. With
	// certificates too, it listens at SASLTLSAddr for SASL over TLS, and at TLSAddr for clients
	// that have a certificate.
	SASLAddr, SASLTLSAddr, TLSAddr string

	id                       int
	peerAddr, controllerAddr string
	securedListeners         []listener
	server                   server
}

// listener is an address at which a node serves, under a name that its properties refer to.
type listener struct{ name, protocol, addr, advertised string }

// NewApacheKafka is [StartKafka] for a test, which closes the cluster when it ends. Where
// [KafkaBrokersEnv] stands in for a missing Java, it skips the test.
func NewApacheKafka(t testing.TB, config KafkaConfig) *ApacheKafka {
	t.Helper()
	if _, err := exec.LookPath("java"); err != nil && len(KafkaBrokers()) > 0 {
		t.Skip("the test starts a cluster of its own, which needs Java")
	}
	k, err := StartKafka(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(k.Close)
	return k
}

// StartKafka starts a cluster and returns once it serves groups. It needs Java,
// and Maven the first time. The context bounds the start only; the caller must
// close the cluster.
func StartKafka(ctx context.Context, config KafkaConfig) (*ApacheKafka, error) {
	classpath, err := classpathOf(ctx, "kafka")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "aloe-kafka-")
	if err != nil {
		return nil, err
	}
	k := &ApacheKafka{dir: dir}
	if err := k.start(ctx, config, javaCommand(classpath, config.Throughput)); err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

func (k *ApacheKafka) start(ctx context.Context, config KafkaConfig, java []string) error {
	for id := range max(config.Nodes, 1) {
		node, err := newKafkaNode(id, config)
		if err != nil {
			return err
		}
		k.Nodes = append(k.Nodes, node)
	}
	security, err := config.Security.properties(k.dir)
	if err != nil {
		return err
	}
	clusterID := rand.Text()[:21] + "A" // 16 bytes in base64
	group, ctx := errgroup.WithContext(ctx)
	for _, node := range k.Nodes {
		base := filepath.Join(k.dir, fmt.Sprint("node-", node.id))
		file := base + ".properties"
		node.server = server{
			name:    fmt.Sprint("Kafka node ", node.id),
			command: slices.Concat(java, []string{"kafka.Kafka", file}),
			logFile: base + ".log",
			ready:   func(output string) bool { return strings.Contains(output, "Kafka Server started") },
		}
		group.Go(func() error {
			if err := writeLines(file, slices.Concat(k.properties(node, base), security, config.Properties)); err != nil {
				return err
			}
			format := slices.Concat(java, []string{"kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", file})
			if _, err := run(ctx, format...); err != nil {
				return fmt.Errorf("format the storage of %s: %w", node.server.name, err)
			}
			return node.Restart(ctx)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	// The first request about a group creates the offsets topic. No test should pay for that.
	_, err = k.Cluster().Committed("warm-up", "warm-up")
	return err
}

func newKafkaNode(id int, config KafkaConfig) (node *KafkaNode, err error) {
	node = &KafkaNode{id: id}
	for _, addr := range []*string{&node.Addr, &node.peerAddr, &node.controllerAddr} {
		if *addr, err = FreeAddr(); err != nil {
			return nil, err
		}
	}
	if node.securedListeners, err = config.Security.listeners(node); err != nil {
		return nil, err
	}
	node.Advertised = node.Addr
	if config.Advertise != nil {
		node.Advertised, err = config.Advertise(id, node.Addr)
	}
	return node, err
}

func javaCommand(classpath string, throughput bool) []string {
	tuning := []string{"-Xms256m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}
	if throughput {
		tuning = []string{"-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"}
	}
	return slices.Concat([]string{"java"}, tuning, []string{
		"-XX:-UsePerfData",
		"-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info", // says when it has started
		"-cp", classpath,
	})
}

func (k *ApacheKafka) properties(node *KafkaNode, dataDir string) []string {
	var voters []string
	for _, n := range k.Nodes {
		voters = append(voters, fmt.Sprintf("%d@%s", n.id, n.controllerAddr))
	}
	var addrs, advertised, protocols []string
	for _, l := range append([]listener{
		{"CLIENT", "PLAINTEXT", node.Addr, node.Advertised},
		{"PEER", "PLAINTEXT", node.peerAddr, node.peerAddr},
		{"CONTROLLER", "PLAINTEXT", node.controllerAddr, node.controllerAddr},
	}, node.securedListeners...) {
		addrs = append(addrs, l.name+"://"+l.addr)
		advertised = append(advertised, l.name+"://"+l.advertised)
		protocols = append(protocols, l.name+":"+l.protocol)
	}
	replicas := min(len(k.Nodes), 3)
	inSync := max(replicas-1, 1)
	return []string{
		"process.roles=broker,controller",
		fmt.Sprint("node.id=", node.id),
		"log.dirs=" + filepath.ToSlash(dataDir),
		"controller.quorum.voters=" + strings.Join(voters, ","),
		"listeners=" + strings.Join(addrs, ","),
		"advertised.listeners=" + strings.Join(advertised, ","),
		"listener.security.protocol.map=" + strings.Join(protocols, ","),
		"inter.broker.listener.name=PEER",
		"controller.listener.names=CONTROLLER",

		fmt.Sprint("default.replication.factor=", replicas),
		fmt.Sprint("offsets.topic.replication.factor=", replicas),
		fmt.Sprint("transaction.state.log.replication.factor=", replicas),
		fmt.Sprint("share.coordinator.state.topic.replication.factor=", replicas),
		fmt.Sprint("min.insync.replicas=", inSync),
		fmt.Sprint("transaction.state.log.min.isr=", inSync),
		fmt.Sprint("share.coordinator.state.topic.min.isr=", inSync),
		fmt.Sprint("offsets.topic.num.partitions=", replicas),
		fmt.Sprint("transaction.state.log.num.partitions=", replicas),
		fmt.Sprint("share.coordinator.state.topic.num.partitions=", replicas),

		"auto.create.topics.enable=false",
		"log.retention.ms=-1", // tests write records with old timestamps
		"log.cleaner.dedupe.buffer.size=8388608",
		"log.index.size.max.bytes=1048576",
		"num.network.threads=2",
		"num.io.threads=4",
		// A killed node is replaced as leader, and may register again, after its session.
		"broker.heartbeat.interval.ms=500",
		"broker.session.timeout.ms=6000",

		"group.initial.rebalance.delay.ms=0",
		"group.min.session.timeout.ms=" + millis(minSessionTimeout),
		"group.consumer.min.session.timeout.ms=" + millis(minSessionTimeout),
		"group.consumer.session.timeout.ms=10000",
		"group.consumer.min.heartbeat.interval.ms=" + millis(heartbeatInterval),
		"group.consumer.heartbeat.interval.ms=" + millis(heartbeatInterval),
		"group.share.min.session.timeout.ms=" + millis(minSessionTimeout),
		"group.share.min.heartbeat.interval.ms=" + millis(heartbeatInterval),
		"group.share.heartbeat.interval.ms=" + millis(heartbeatInterval),
		"group.share.min.record.lock.duration.ms=1000",
		"group.share.assignment.interval.ms=0",
	}
}

// Brokers returns the advertised addresses of the nodes.
func (k *ApacheKafka) Brokers() []string {
	brokers := make([]string, len(k.Nodes))
	for i, node := range k.Nodes {
		brokers[i] = node.Advertised
	}
	return brokers
}

// Cluster returns the helpers that create topics, produce and read back.
func (k *ApacheKafka) Cluster() *kafkatest.Cluster { return kafkatest.Connect(k.Brokers()...) }

// Close kills the nodes and removes their data and logs.
func (k *ApacheKafka) Close() {
	for _, node := range k.Nodes {
		node.Kill()
	}
	_ = os.RemoveAll(k.dir)
}

// Kill ends the node with SIGKILL and waits until it has gone.
func (n *KafkaNode) Kill() { n.server.kill() }

// Stop shuts the node down in order, handing its partitions over, and waits
// until it has gone. After a minute it kills the node and returns an error.
func (n *KafkaNode) Stop() error { return n.server.stop() }

// Restart kills the node if it runs, starts it on the same addresses and data,
// and waits until it serves. That takes a majority of the nodes: if most are
// down, restart them concurrently.
func (n *KafkaNode) Restart(ctx context.Context) error { return n.server.restart(ctx) }

// Log returns the warnings and errors that the node has printed, over all its runs.
func (n *KafkaNode) Log() string { return n.server.log() }

func writeLines(file string, lines []string) error {
	return os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600)
}
