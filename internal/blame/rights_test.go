//go:build integration

package blame

import (
	"context"
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

const (
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDescribe        = kmsg.ACLOperationDescribe
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
)

// stateSuffix makes the name of the topic that has the states of a dead-letter topic.
const stateSuffix = ".aloe-state"

// features follow the table under "Access rules" in docs/kafka.md. Each grants a new user exactly
// the rights of its row, without the optional one unless that is what it tests.
var features = map[string]func(*user){
	"Receive": func(u *user) { u.expectOrder(kafka.Receive(u.config, u.subscribe()), u.input) },
	"Receive from a time": func(u *user) {
		subscription := u.subscribe()
		subscription.Start = kafka.At(time.Now().Add(-time.Hour))
		u.expectOrder(kafka.Receive(u.config, subscription), u.input)
	},
	"Receive in a KIP-848 group": func(u *user) {
		u.config.Options = []kgo.Opt{kgo.ServerSideBalancer()}
		u.expectOrder(kafka.Receive(u.config, u.subscribe()), u.input)
	},
	"Patterns": func(u *user) {
		subscription := u.subscribe()
		require.NoError(u.t, u.cluster.Produce(&kgo.Record{Topic: u.newTopic("hidden", nil)}))
		subscription.Topics, subscription.Patterns = nil, []string{regexp.QuoteMeta(u.name) + ".*"}
		u.expectOrder(kafka.Receive(u.config, subscription), u.input)
	},
	"Send, SendRecord and CheckTopic": func(u *user) {
		output, sender := u.newTopic("output", nil, opWrite), u.newSender()
		require.NoError(u.t, sender.CheckTopic(bounded(u.t), output))
		require.NoError(u.t, sender.SendRecord(bounded(u.t), &kafka.Record{Topic: output}))
		require.NoError(u.t, run(u.t, kafka.Send(oneOrder(), sender, kafka.Encode(output, encode, nil))))
		u.expectRecords(output, 2)
	},
	"Endpoint": func(u *user) { u.expectRecords(u.makeDeadLetter(), 1) },
	"DescribeConfigs shows compaction": func(u *user) {
		compacted := u.newTopic("dead", map[string]string{"cleanup.policy": "compact"}, opWrite, opDescribeConfigs)
		err := run(u.t, kafka.Receive(u.config, u.subscribe()).Consume(refuse).OnError(delegate.MoveTo(u.newSender().Endpoint(compacted))))
		assert.ErrorIs(u.t, err, stream.ErrConfig)
		assert.ErrorContains(u.t, err, "compact")
	},
	"retry topics": func(u *user) {
		subscription, retries := u.subscribe(), u.newTopic("retries", nil, opRead, opWrite)
		subscription.RetryTopics = map[string]time.Duration{retries: 100 * time.Millisecond}
		tiers := u.newSender().RetryTiers(subscription.RetryTopics)
		require.NoError(u.t, run(u.t, kafka.Receive(u.config, subscription).Consume(refuse).OnError(tiers...)))
		u.expectOrder(kafka.Receive(u.config, subscription), retries)
	},
	"chunks": func(u *user) {
		u.input = u.newTopic("input", nil, opWrite, opRead)
		u.grant(testenv.GroupRight(opRead, u.name))
		require.NoError(u.t, run(u.t, kafka.SendChunks(oneOrder(), u.newSender(), len(order)/2, kafka.Encode(u.input, encode, nil))))
		u.expectRecords(u.input, 2)
		chunks := kafka.Receive(u.config, kafka.Subscription{Group: u.name, Topics: []string{u.input}, Bounded: true})
		u.expectOrder(kafka.JoinChunks(chunks, kafka.ChunkLimits{}), u.input)
	},
	"GroupLag": func(u *user) {
		u.expectOrder(kafka.Receive(u.config, u.subscribe()), u.input)
		require.NoError(u.t, u.cluster.Produce(&kgo.Record{Topic: u.input}))
		watcher := u.cluster.newUser(u.t)
		watcher.grant(testenv.TopicRight(opDescribe, u.input), testenv.GroupRight(opDescribe, u.name))
		lag, err := kafka.GroupLag(bounded(u.t), watcher.config, u.name, u.input)
		require.NoError(u.t, err)
		assert.EqualValues(u.t, 1, lag)
	},
	"reading dead letters": func(u *user) {
		dead := u.makeDeadLetter()
		queue := u.cluster.newUser(u.t).openQueue(dead)
		letters := 0
		for _, err := range queue.Letters(bounded(u.t), dlq.Filter{}) {
			require.NoError(u.t, err)
			letters++
		}
		assert.Equal(u.t, 1, letters)
		_, err := queue.Summarize(bounded(u.t), dlq.Filter{})
		assert.NoError(u.t, err)

		var warnings []error
		queue.OnWarning = func(err error) { warnings = append(warnings, err) }
		plan, err := queue.Plan(bounded(u.t), dlq.Replay{})
		require.NoError(u.t, err)
		assert.EqualValues(u.t, 1, plan.Letters)
		assert.ErrorContains(u.t, errors.Join(warnings...), "you may not write to topic")
		_, err = queue.Dismiss(bounded(u.t), dlq.Dismissal{})
		assert.ErrorIs(u.t, err, kerr.TopicAuthorizationFailed)

		closer := u.cluster.newUser(u.t)
		closer.grant(testenv.TopicRight(opWrite, dead+stateSuffix), testenv.TopicRight(opCreate, dead+stateSuffix))
		_, err = closer.openQueue(dead).Dismiss(bounded(u.t), dlq.Dismissal{})
		require.NoError(u.t, err)
		summary, err := queue.Summarize(bounded(u.t), dlq.Filter{})
		require.NoError(u.t, err)
		assert.Equal(u.t, dlq.StateCounts{Dismissed: 1}, summary.States)
	},
	"replaying dead letters": func(u *user) {
		operator, other := u.cluster.newUser(u.t), u.cluster.newUser(u.t)
		dead := u.makeDeadLetter()
		queue := operator.openQueue(dead)
		other.input = u.input
		other.expectOrder(kafka.Receive(other.config, other.subscribe()), u.input)
		operator.grant(testenv.TopicRight(opWrite, u.input), testenv.TopicRight(opWrite, dead+stateSuffix),
			testenv.TopicRight(opCreate, dead+stateSuffix), testenv.GroupRight(opDescribe, other.name))

		plan, err := queue.Plan(bounded(u.t), dlq.Replay{})
		require.NoError(u.t, err)
		require.Len(u.t, plan.Destinations, 1)
		assert.Equal(u.t, []string{other.name}, plan.Destinations[0].OtherGroups, plan.GroupsError)
		for range 2 { // the second finds the states of the first
			_, err = queue.Replay(bounded(u.t), dlq.Replay{})
			require.NoError(u.t, err)
			u.expectRecords(u.input, 2)
		}
	},
}

func (k *securedKafka) testRights(t *testing.T) {
	var group errgroup.Group
	for name, test := range features {
		goRun(t, &group, name, func(t *testing.T) { test(k.newUser(t)) })
	}
	_ = group.Wait()
}

// order is the value of the one record that each feature handles.
const order = "an order"

// user is a client that starts with no rights. Its consumer group has its name.
type user struct {
	t       *testing.T
	cluster *securedKafka
	name    string
	config  kafka.Config
	input   string
}

func (k *securedKafka) newUser(t *testing.T) *user {
	u := &user{t: t, cluster: k, name: testenv.Name(t, "user")}
	certFile, keyFile := k.certs.IssueClient(t, u.name)
	u.config = kafka.Config{Brokers: []string{k.node.TLSAddr}, TLS: kafka.TLS{CAFile: k.certs.CAFile, CertFile: certFile, KeyFile: keyFile}}
	return u
}

func (u *user) grant(rights ...testenv.Right) {
	require.NoError(u.t, u.cluster.access.Grant(bounded(u.t), u.name, rights...))
}

// newTopic creates a topic on which the user may do the operations.
func (u *user) newTopic(suffix string, configs map[string]string, operations ...kmsg.ACLOperation) string {
	name := u.name + "." + suffix
	require.NoError(u.t, u.cluster.CreateTopic(name, 1, configs))
	for _, operation := range operations {
		u.grant(testenv.TopicRight(operation, name))
	}
	return name
}

// subscribe grants what Receive needs to read the input to its end. If the user has no input
// yet, it makes one that holds an order.
func (u *user) subscribe() kafka.Subscription {
	if u.input == "" {
		u.input = u.newTopic("input", nil)
		require.NoError(u.t, u.cluster.Produce(&kgo.Record{Topic: u.input, Value: []byte(order)}))
	}
	u.grant(testenv.TopicRight(opRead, u.input), testenv.GroupRight(opRead, u.name))
	return kafka.Subscription{Group: u.name, Topics: []string{u.input}, Bounded: true}
}

func (u *user) newSender() *kafka.Sender {
	sender, err := kafka.NewSender(u.config)
	require.NoError(u.t, err)
	u.t.Cleanup(sender.Close)
	return sender
}

// makeDeadLetter moves the input's order to a new topic, and returns that topic's name.
func (u *user) makeDeadLetter() string {
	dead := u.newTopic("dead", nil, opWrite)
	require.NoError(u.t, run(u.t, kafka.Receive(u.config, u.subscribe()).Consume(refuse).OnError(delegate.MoveTo(u.newSender().Endpoint(dead)))))
	return dead
}

func (u *user) openQueue(topic string) *dlq.Queue {
	u.grant(testenv.TopicRight(opRead, topic), testenv.TopicRight(opRead, topic+stateSuffix))
	queue, err := dlq.Open(bounded(u.t), u.config, topic)
	require.NoError(u.t, err)
	queue.OnWarning = func(err error) { u.t.Errorf("warning: %v", err) }
	u.t.Cleanup(queue.Close)
	return queue
}

// expectOrder runs a stream, which must deliver the order from the topic and commit it.
func (u *user) expectOrder(records stream.Stream[*kafka.Record], topic string) {
	var received []string
	require.NoError(u.t, run(u.t, records.Consume(func(_ context.Context, r *kafka.Record) error {
		received = append(received, r.Topic+": "+string(r.Value))
		return nil
	})))
	assert.Equal(u.t, []string{topic + ": " + order}, received)
	commits, err := u.cluster.Committed(u.name, topic)
	require.NoError(u.t, err)
	assert.Positive(u.t, commits[0].Offset)
}

func (u *user) expectRecords(topic string, count int) {
	records, err := u.cluster.Records(topic)
	require.NoError(u.t, err)
	assert.Len(u.t, records, count)
}

func oneOrder() stream.Stream[*string] { return stream.FromSeq(slices.Values([]*string{new(order)})) }

func refuse(context.Context, *kafka.Record) error { return errors.New("refused") }

// run runs a finite stream.
func run[T any](t *testing.T, s stream.Stream[T]) error { return s.Run(bounded(t), logTo(t)) }

func logTo(t *testing.T) stream.RunOption {
	return stream.WithLogger(slog.New(slog.NewTextHandler(t.Output(), nil)))
}
