package inbox_test

import (
	"context"
	"errors"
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
	"github.com/aloestream/aloe/rabbitmq/internal/inbox"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

var errBad = errors.New("bad message")

// pushed is a message. A negative one is worn, and its copy takes three seconds.
type pushed int

func (m pushed) Value() int                      { return int(m) }
func (m pushed) Message() alo.Message            { return alo.Message{} }
func (m pushed) Worn() bool                      { return m < 0 }
func (pushed) Requeue(answer func(inbox.Answer)) { answer(inbox.Requeue) }
func (pushed) Renew(answer func(inbox.Answer)) {
	time.AfterFunc(3*time.Second, func() { answer(inbox.Ack) })
}

// pusher is a consumer that notes what it is told.
type pusher struct {
	deliveries chan int
	told       []string
}

func (c *pusher) Deliveries() <-chan int      { return c.deliveries }
func (*pusher) Lost() error                   { return errBad }
func (*pusher) Take(m int) inbox.Message[int] { return pushed(m) }
func (c *pusher) Close()                      { c.told = append(c.told, "close") }
func (c *pusher) Tell(m inbox.Message[int], a inbox.Answer, andEarlier bool) {
	c.told = append(c.told, fmt.Sprint([]string{inbox.Ack: "ack", inbox.Requeue: "requeue", inbox.Reject: "reject"}[a], " ", m, " ", andEarlier))
}

// consumeFor pushes the messages, of which 2 fails and each takes as many milliseconds as it says, and returns what the broker is told.
func consumeFor(t *testing.T, d time.Duration, messages ...int) []string {
	c := &pusher{deliveries: make(chan int, len(messages))}
	for _, m := range messages {
		c.deliveries <- m
	}
	queue := inbox.Queue[int, int]{Window: 10, Connect: func(context.Context) (inbox.Consumer[int, int], error) { return c, nil }}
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

func TestAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, []string{"ack 1 true", "ack 3 false", "requeue 2 false", "close"}, consumeFor(t, time.Hour, 1, 2, 3),
			"no ack covers a message that waits for its delay")
		assert.Equal(t, []string{"close"}, consumeFor(t, time.Second, 2), "a stop does not wait for a delay")
		assert.Equal(t, []string{"ack 1 false", "ack -1 true", "close"}, consumeFor(t, time.Second, -1, 1), "but it waits for a copy")
		assert.Equal(t, []string{"ack -1 false", "ack 9000 true", "close"}, consumeFor(t, time.Hour, 9000, -1),
			"a worn message is renewed while an earlier one keeps the lane")
	})
}

func TestARejectionIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &pusher{deliveries: make(chan int, 1)}
		c.deliveries <- 1
		queue := inbox.Queue[int, int]{
			Window: 10, OnNack: broker.NackReject, Connect: func(context.Context) (inbox.Consumer[int, int], error) { return c, nil },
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
