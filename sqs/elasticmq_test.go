//go:build integration

package sqs_test

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/killtest"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/sqs"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

var errPoison = errors.New("poison")

// emulated is one test's use of the emulator. Its polls are long ones.
type emulated struct {
	*testing.T
	server *testenv.ElasticMQ
	config sqs.Config
	sender *sqs.Sender
}

func TestOnElasticMQ(t *testing.T) {
	server := testenv.NewElasticMQ(t)
	var running sync.WaitGroup
	defer running.Wait()
	for name, test := range map[string]func(emulated){
		"a hold outlasts the visibility timeout":       holdOutlastsTheTimeout,
		"stops dead-letter nothing":                    func(e emulated) { stopsDeadLetterNothing(e) },
		"stops dead-letter nothing from a FIFO queue":  func(e emulated) { stopsDeadLetterNothing(e, "FifoQueue", "true") },
		"a stop leaves no poll open":                   stopLeavesNoPollOpen,
		"requeues reach the redrive policy":            requeuesReachTheRedrivePolicy,
		"groups keep their order through requeues":     groupsKeepTheirOrder,
		"letters fit whatever their bytes and headers": lettersFit,
		"a missing queue is the set-up's fault":        missingQueue,
	} {
		// They mostly wait, so they run all at once, which t.Parallel would not allow.
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				config := sqs.Config{AWS: testenv.LocalAWS(server.Addr)}
				test(emulated{t, server, config, newSender(t, config)})
			})
		})
	}
}

func (e emulated) receive(queue string) stream.Stream[*sqs.Message] {
	return sqs.Receive(e.config, sqs.Subscription{Queue: queue, WaitTime: time.Second})
}

func (e emulated) fill(queue string, n int, key func(int) string) {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	require.NoError(e, sqs.Send(stream.FromSeq(slices.Values(numbers)), e.sender, sqs.Encode(queue, codec.ToJSON[int], key)).Run(e.Context()))
}

// count returns how many messages a queue has, and how many of them are hidden.
func (e emulated) count(queue string) (all, hidden int) {
	client := e.server.Client()
	found, err := client.GetQueueUrl(e.Context(), &awssqs.GetQueueUrlInput{QueueName: &queue})
	require.NoError(e, err)
	out, err := client.GetQueueAttributes(e.Context(), &awssqs.GetQueueAttributesInput{QueueUrl: found.QueueUrl, AttributeNames: []types.QueueAttributeName{"All"}})
	require.NoError(e, err)
	visible, _ := strconv.Atoi(out.Attributes["ApproximateNumberOfMessages"])
	hidden, _ = strconv.Atoi(out.Attributes["ApproximateNumberOfMessagesNotVisible"])
	return visible + hidden, hidden
}

func (e emulated) requireCount(queue string, want int) {
	e.Helper()
	all, hidden := e.count(queue)
	require.Equal(e, []int{want, 0}, []int{all, hidden}, "the messages in the queue, and the hidden ones")
}

// withRedrive returns a queue that gives a message up after the given number of deliveries, and where that then goes.
func (e emulated) withRedrive(deliveries int, attributes ...string) (queue, dead string) {
	dead = e.server.NewQueue(e, attributes...)
	return e.server.NewQueue(e, append(attributes, "RedrivePolicy", e.server.RedrivePolicy(dead, deliveries))...), dead
}

func holdOutlastsTheTimeout(e emulated) {
	const timeout = 5 * time.Second
	queue, dead := e.withRedrive(1)
	e.fill(queue, 1, nil)
	recovers := sync.OnceValue(func() time.Time { return time.Now().Add(timeout * 3 / 2) })
	// The stream's own next poll is what would move the message, if that became visible.
	collect(e.T, sqs.Receive(e.config, sqs.Subscription{Queue: queue, WaitTime: time.Second, VisibilityTimeout: timeout}).
		Consume(func(context.Context, *sqs.Message) error {
			if time.Now().Before(recovers()) {
				return delegate.Unavailable(errors.New("the database is down"))
			}
			return nil
		}).OnError(delegate.Hold().WithInterval(100*time.Millisecond)), 1)
	e.requireCount(queue, 0)
	e.requireCount(dead, 0)
}

func stopsDeadLetterNothing(e emulated, attributes ...string) {
	queue, dead := e.withRedrive(2, attributes...)
	e.fill(queue, 3, strconv.Itoa)
	for range 5 {
		ctx, stop := context.WithCancel(e.Context())
		require.NoError(e, stream.Batch(e.receive(queue), 3, time.Second).Consume(func(context.Context, []*sqs.Message) error {
			stop()
			return delegate.Unavailable(errors.New("the database is down"))
		}).OnError(delegate.Hold()).Run(ctx, quiet))
		stop()
	}
	e.requireCount(dead, 0)
	e.requireCount(queue, 3)
	for _, m := range collect(e.T, e.receive(queue), 3) {
		assert.Equal(e, m.Body, m.Key)
	}
}

func stopLeavesNoPollOpen(e emulated) {
	queue := e.server.NewQueue(e)
	e.fill(queue, 20, nil)
	collect(e.T, e.receive(queue), 20)
	e.fill(queue, 1, nil)
	assert.Equal(e, "1", collect(e.T, e.receive(queue), 1)[0].System["ApproximateReceiveCount"])
}

func requeuesReachTheRedrivePolicy(e emulated) {
	queue, dead := e.withRedrive(3)
	e.fill(queue, 1, nil)
	ctx, stop := context.WithCancel(e.Context())
	var attempts []int
	ended := make(chan error)
	go func() {
		ended <- e.receive(queue).Consume(func(context.Context, *sqs.Message) error { return errPoison }).
			OnError(delegate.Requeue().WithInterval(time.Millisecond).Publish(func(_ context.Context, f delegate.Failure) {
				attempts = append(attempts, f.Attempts)
			})).Run(ctx, quiet)
	}()
	collect(e.T, e.receive(dead), 1)
	stop()
	require.NoError(e, <-ended)
	assert.Equal(e, []int{1, 2, 3}, attempts)
}

func groupsKeepTheirOrder(e emulated) {
	const total, groups = 60, 4
	queue, dead := e.withRedrive(2, "FifoQueue", "true")
	e.fill(queue, total, func(i int) string { return fmt.Sprint("group ", i%groups) })
	byGroup := map[string][]int{}
	for _, d := range collect(e.T, sqs.Decode(e.receive(queue), codec.JSON[int]()).Consume(func(_ context.Context, d sqs.Decoded[int]) error {
		if d.Value%25 == 0 && d.Message.System["ApproximateReceiveCount"] == "1" {
			return errPoison
		}
		return nil
	}).OnError(delegate.Requeue().WithInterval(time.Millisecond)), total) {
		byGroup[string(d.Message.Key)] = append(byGroup[string(d.Message.Key)], d.Value)
	}
	assert.Len(e, byGroup, groups)
	for _, values := range byGroup {
		assert.IsIncreasing(e, values)
	}
	e.requireCount(dead, 0)
}

func lettersFit(e emulated) {
	many := letterOf([]byte("text"), "a line\x00and\nmore")
	for i := range 30 {
		many.Headers = slices.Insert(many.Headers, 0, alo.Header{Key: fmt.Sprint("h", i%20), Value: noise(i)})
	}
	for _, attributes := range [][]string{nil, {"FifoQueue", "true"}} {
		dead := e.server.NewQueue(e, attributes...)
		for i, letter := range []alo.Message{
			many, letterOf(nil, "nil"), letterOf([]byte{}, "empty"), letterOf([]byte("\uffff"), "no character of XML"),
			letterOf([]byte(hex.EncodeToString(noise(1<<19))), "the largest text"), letterOf(noise(1_000_000), "too large for base64"),
		} {
			letter.Key = [][]byte{nil, {}, []byte("plain"), []byte("aloe-no-key"), noise(200), []byte("a b")}[i]
			require.NoError(e, put(e.T, e.sender.Endpoint(dead), letter), i)
			short := testenv.LocalAWS(e.server.Addr)
			short.APIOptions = append(short.APIOptions, testenv.ShortPolls)
			got := collect(e.T, sqs.Receive(sqs.Config{AWS: short}, sqs.Subscription{Queue: dead}), 1)[0].Source()
			assert.True(e, assert.ObjectsAreEqual(letter.Value, got.Value), i)
			assert.Equal(e, letter.Key, got.Key)
			assert.Equal(e, letter.Headers, got.Headers)
		}
	}
}

func missingQueue(e emulated) {
	err := e.receive("mistyped").Run(e.Context(), quiet)
	assert.ErrorIs(e, err, stream.ErrConfig)
	assert.ErrorContains(e, err, `queue "mistyped" in local-test-1`)
}

func TestKillsLoseNothing(t *testing.T) {
	type place struct{ Addr, In, Out, Dead string }
	killtest.Run(t, killtest.Broker[place]{
		Start: func() (direct, victim place, cut func()) {
			server := testenv.NewElasticMQ(t)
			proxy := testenv.NewProxy(t, server.Addr)
			direct = place{server.Addr, server.NewQueue(t), server.NewQueue(t), server.NewQueue(t)}
			return direct, place{proxy.Addr(), direct.In, direct.Out, direct.Dead}, proxy.Cut
		},
		Open: func(p place) (in, out, dead killtest.Queue) {
			config := sqs.Config{AWS: testenv.LocalAWS(p.Addr)}
			sender := newSender(t, config)
			open := func(queue string) killtest.Queue {
				messages := sqs.Receive(config, sqs.Subscription{Queue: queue, WaitTime: time.Second, VisibilityTimeout: 3 * time.Second})
				return killtest.NewQueue(messages, sender.Endpoint(queue), func(bodies stream.Stream[[]byte]) stream.Stream[sqs.Result] {
					return sqs.Send(bodies, sender, sqs.Encode(queue, unchanged, nil))
				})
			}
			return open(p.In), open(p.Out), open(p.Dead)
		},
		Policies: func(dead delegate.Endpoint) []delegate.Policy {
			return []delegate.Policy{delegate.Requeue().WithMaxRetries(1), delegate.MoveTo(dead)}
		},
	})
}
