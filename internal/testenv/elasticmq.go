package testenv

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go/middleware"
	"github.com/stretchr/testify/require"
)

const elasticMQConfig = `include classpath("application.conf")
node-address { host = "%[1]s", port = %[2]s }
rest-sqs { bind-hostname = "%[1]s", bind-port = %[2]s, sqs-limits = strict }
rest-stats.enabled = false
aws.region = "%[3]s"
pekko.loglevel = WARNING
pekko.http.server.max-connections = 4096
`

// sqsRegion is no region of AWS.
const sqsRegion = "local-test-1"

// ElasticMQ is a running emulator of SQS, which keeps its queues in memory.
type ElasticMQ struct {
	// Addr is its listener as host:port.
	Addr string

	dir    string
	server *server
}

// StartElasticMQ starts an emulator, tuned for speed if throughput is set and otherwise for a quick
// start. It needs a JDK, and Maven the first time. The caller must close it.
func StartElasticMQ(ctx context.Context, throughput bool) (*ElasticMQ, error) {
	classpath, err := classpathOf(ctx, "elasticmq")
	if err != nil {
		return nil, err
	}
	e := new(ElasticMQ)
	if e.Addr, err = FreeAddr(); err != nil {
		return nil, err
	}
	if e.dir, err = os.MkdirTemp("", "aloe-elasticmq-"); err != nil {
		return nil, err
	}
	config := filepath.Join(e.dir, "elasticmq.conf")
	e.server = &server{
		name:    "ElasticMQ",
		command: append(javaCommand(classpath, throughput), "-Dconfig.file="+config, "org.elasticmq.server.Main"),
		logFile: filepath.Join(e.dir, "ElasticMQ.log"),
		ready:   func(output string) bool { return strings.Contains(output, ") started in ") },
	}
	host, port, _ := strings.Cut(e.Addr, ":")
	if err = os.WriteFile(config, fmt.Appendf(nil, elasticMQConfig, host, port, sqsRegion), 0o600); err == nil {
		err = e.server.restart(ctx)
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// NewElasticMQ is [StartElasticMQ] for a test, which closes the emulator when it ends.
func NewElasticMQ(t testing.TB) *ElasticMQ {
	t.Helper()
	e, err := StartElasticMQ(t.Context(), false)
	require.NoError(t, err)
	t.Cleanup(e.Close)
	return e
}

// Close kills the emulator and removes its files.
func (e *ElasticMQ) Close() {
	e.server.kill()
	_ = os.RemoveAll(e.dir)
}

// Client returns the SDK's client of the emulator. It keeps no connection open between requests.
func (e *ElasticMQ) Client() *awssqs.Client {
	config := LocalAWS(e.Addr)
	config.HTTPClient = oneShotHTTP
	return awssqs.NewFromConfig(*config)
}

// NewQueue makes a queue with a new name, and returns that. attributes are pairs of a name and a
// value. With "FifoQueue" among them, the name ends in .fifo.
func (e *ElasticMQ) NewQueue(t testing.TB, attributes ...string) string {
	t.Helper()
	in := &awssqs.CreateQueueInput{QueueName: new(Name(t, "q")), Attributes: map[string]string{}}
	for i := 0; i < len(attributes); i += 2 {
		in.Attributes[attributes[i]] = attributes[i+1]
	}
	if in.Attributes["FifoQueue"] == "true" {
		*in.QueueName += ".fifo"
	}
	_, err := e.Client().CreateQueue(t.Context(), in)
	require.NoError(t, err)
	return aws.ToString(in.QueueName)
}

// RedrivePolicy returns the attribute that has a queue move a message to dead after the given number of deliveries.
func (e *ElasticMQ) RedrivePolicy(dead string, deliveries int) string {
	return fmt.Sprintf(`{"deadLetterTargetArn":"arn:aws:sqs:%s:000000000000:%s","maxReceiveCount":"%d"}`, sqsRegion, dead, deliveries)
}

// ShortPolls is an API option of the SDK that has an empty poll return after 20 ms. A stream waits for
// its open polls at each stop, which would otherwise cost a second.
func ShortPolls(stack *middleware.Stack) error {
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("ShortPolls", shortenPoll), middleware.Before)
}

func shortenPoll(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
	if poll, ok := in.Parameters.(*awssqs.ReceiveMessageInput); ok {
		poll.WaitTimeSeconds = 0
	}
	out, metadata, err := next.HandleInitialize(ctx, in)
	if received, ok := out.Result.(*awssqs.ReceiveMessageOutput); ok && len(received.Messages) == 0 {
		time.Sleep(20 * time.Millisecond)
	}
	return out, metadata, err
}
