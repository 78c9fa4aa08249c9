package broker_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// pushed is a message. A negative one is worn, and its copy takes three seconds.
type pushed int

func (m pushed) Value() int                       { return int(m) }
func (m pushed) Message() alo.Message             { return alo.Message{} }
func (m pushed) Worn() bool                       { return m < 0 }
func (pushed) Requeue(answer func(broker.Answer)) { answer(broker.AnswerRequeue) }
func (pushed) Renew(answer func(broker.Answer)) {
	time.AfterFunc(3*time.Second, func() { answer(broker.AnswerAck) })
}

// pusher is a consumer that notes what it is told.
type pusher struct {
	deliveries chan int
	told       []string
}

func (c *pusher) Deliveries() <-chan int      { return c.deliveries }
func (*pusher) Lost() error                   { return errBad }
func (*pusher) Take(m int) broker.Pushed[int] { return pushed(m) }
func (c *pusher) Close()                      { c.told = append(c.told, "close") }
func (c *pusher) Tell(m broker.Pushed[int], a broker.Answer, andEarlier bool) {
	c.told = append(c.told, fmt.Sprint([]string{broker.AnswerAck: "ack", broker.AnswerRequeue: "requeue", broker.AnswerReject: "reject"}[a], " ", m, " ", andEarlier))
}

// consumeFor pushes the messages, of which 2 fails and each takes as many milliseconds as it says, and returns what the broker is told.
func consumeFor(t *testing.T, d time.Duration, messages ...int) []string {
	c := &pusher{deliveries: make(chan int, len(messages))}
	for _, m := range messages {
		c.deliveries <- m
	}
	queue := broker.PushedQueue[int, int]{Window: 10, Connect: func(context.Context) (broker.Consumer[int, int], error) { return c, nil }}
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	require.NoError(t, stream.FromSource(func() broker.Source[int] {
		return func(ctx context.Context, out *broker.Outlet[int]) error { return queue.Consume(ctx, out, nil) }
	}).Consume(func(_ context.Context, m int) error {
		if time.Sleep(time.Duration(m) * time.Millisecond); m == 2 {
			return errBad
		}
		return nil
	}).OnError(delegate.Requeue().WithInterval(time.Minute)).Run(ctx, stream.WithLogger(slog.New(slog.DiscardHandler))))
	return c.told
}

func TestPushedQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, []string{"ack 1 true", "ack 3 false", "requeue 2 false", "close"}, consumeFor(t, time.Hour, 1, 2, 3),
			"no ack covers a message that waits for its delay")
		assert.Equal(t, []string{"close"}, consumeFor(t, time.Second, 2), "a stop does not wait for a delay")
		assert.Equal(t, []string{"ack 1 false", "ack -1 true", "close"}, consumeFor(t, time.Second, -1, 1), "but it waits for a copy")
		assert.Equal(t, []string{"ack -1 false", "ack 9000 true", "close"}, consumeFor(t, time.Hour, 9000, -1),
			"a worn message is renewed while an earlier one keeps the lane")
	})
}

func TestPushedQueueLogsARejection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &pusher{deliveries: make(chan int, 1)}
		c.deliveries <- 1
		queue := broker.PushedQueue[int, int]{
			Window: 10, OnNack: broker.NackReject, Connect: func(context.Context) (broker.Consumer[int, int], error) { return c, nil },
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var logged strings.Builder
		require.NoError(t, stream.FromSource(func() broker.Source[int] {
			return func(ctx context.Context, out *broker.Outlet[int]) error { return queue.Consume(ctx, out, nil) }
		}).Consume(func(context.Context, int) error { return errBad }).
			OnErrorDelegate().Run(ctx, stream.WithLogger(slog.New(slog.NewTextHandler(&logged, nil)))))
		assert.Equal(t, []string{"reject 1 false", "close"}, c.told)
		assert.Regexp(t, `level=WARN msg="rejected a failed element".*`+errBad.Error(), logged.String())
	})
}
