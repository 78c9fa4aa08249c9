//go:build integration

package main

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/stream/broker"
)

func TestLettersComeFromRabbitMQAndGoBack(t *testing.T) {
	w, url := newDirectory(t), testenv.NewAMQPBroker(t, testenv.RabbitMQConfig{}).URL()
	conn, err := amqp.Dial(url)
	require.NoError(t, err)
	defer conn.Close()
	admin, err := conn.Channel()
	require.NoError(t, err)
	for queue, args := range map[string]amqp.Table{
		"dead":   nil,
		"orders": {amqp.QueueTypeArg: amqp.QueueTypeQuorum, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "wait"},
		"wait":   {amqp.QueueMessageTTLArg: 0, "x-dead-letter-exchange": "amq.fanout"},
	} {
		_, err := admin.QueueDeclare(queue, true, false, false, false, args)
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(admin.QueueBind("orders", "order.*", "amq.topic", false, nil), admin.QueueBind("dead", "", "amq.fanout", false, nil)))
	config := rabbitmq.Config{URL: url}
	sender, err := rabbitmq.NewSender(config)
	require.NoError(t, err)
	defer sender.Close()
	order := func(body string) *rabbitmq.Message {
		return &rabbitmq.Message{Exchange: "amq.topic", RoutingKey: "order.new", Body: []byte(body), MessageID: body, Headers: amqp.Table{"tenant": int32(7)}}
	}
	for _, m := range []*rabbitmq.Message{{RoutingKey: "dead", Body: []byte("bare")}, order("rejected"), order("moved")} {
		require.NoError(t, sender.SendMessage(t.Context(), m))
	}
	w.store(alo.Position{System: "rabbitmq", Topic: "gone", Partition: -1, Offset: -1}, 0, 1)

	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	errMove, orders := errors.New("no price"), rabbitmq.Receive(config, rabbitmq.Subscription{Queue: "orders", OnNack: broker.NackReject})
	require.NoError(t, orders.OnAck(func(*rabbitmq.Message) { stop() }).Consume(func(_ context.Context, m *rabbitmq.Message) error {
		if m.MessageID == "moved" {
			return errMove
		}
		return errors.New("for the broker")
	}).OnError(delegate.MoveTo(sender.Endpoint("dead")).ApplyTo(delegate.Is(errMove))).OnErrorDelegate().Run(ctx))
	require.Eventually(t, func() bool {
		dead, err := admin.QueueDeclarePassive("dead", true, false, false, false, nil)
		return err == nil && dead.Messages == 3
	}, time.Minute, 10*time.Millisecond)

	assert.Contains(t, w.run(exitUsage, "drain", "--queue", "dead"), "give --rabbitmq-url")
	assert.Contains(t, w.run(exitUsage, "drain", "--queue", "mistyped", "--rabbitmq-url", url), "no queue 'mistyped'")
	for tries := 0; len(w.exported()) < 4; tries++ { // On a busy machine, a drain may take a pause for the end.
		require.Less(t, tries, 20)
		require.Regexp(t, "Moved|Nothing", w.run(0, "drain", "--queue", "dead", "--rabbitmq-url", url, "--idle", "300ms"))
	}
	byValue := map[string]dlq.Letter{}
	for _, l := range w.exported() {
		byValue[string(l.Value)] = l
	}
	rejected, moved := byValue["rejected"], byValue["moved"]
	assert.Equal(t, []any{"rabbitmq", "orders", "expired in wait", 1}, []any{rejected.Source.System, rejected.Source.Topic, rejected.Reason, rejected.Attempts})
	assert.Regexp(t, `^dead-lettered by RabbitMQ: expired in "wait" \(count 1, 2.*\); rejected in "orders" \(count 1, `, rejected.Error)
	assert.Equal(t, []string{"orders", "no price"}, []string{moved.Source.Topic, moved.Error})
	assert.Contains(t, byValue["bare"].Headers, alo.Header{Key: dlq.HeaderDrainedFrom, Value: []byte("dead")})

	assert.Contains(t, w.run(0, "replay"), "they came from RabbitMQ; add --rabbitmq-url")
	assert.Contains(t, w.run(exitUsage, "replay", "--to-rabbitmq", "orders"), "needs --rabbitmq-url")
	t.Setenv("ALOE_RABBITMQ_URL", url)
	assert.Contains(t, w.run(0, "replay", "--source", "gone"), "does not exist")
	assert.Contains(t, w.run(exitUsage, "replay", "--to-rabbitmq", "mistyped"), `there is no queue "mistyped"`)
	assert.Contains(t, w.run(0, "replay", "--source", "orders", "--yes"), "Sent 2 dead letters")
	assert.Contains(t, w.run(0, "replay", "--unknown-source", "--to-rabbitmq", "orders", "--yes"), "Sent 1 dead letter")

	ctx, stop = context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	back := map[string]*rabbitmq.Message{}
	require.NoError(t, orders.Consume(func(_ context.Context, m *rabbitmq.Message) error {
		if back[string(m.Body)] = m; len(back) == 3 {
			stop()
		}
		return nil
	}).Run(ctx))
	require.Len(t, back, 3)
	for _, body := range []string{"rejected", "moved"} {
		m := back[body]
		assert.Equal(t, "1", m.Headers[dlq.HeaderReplayCount])
		maps.DeleteFunc(m.Headers, func(name string, _ any) bool {
			return strings.HasPrefix(name, "x-replay") || name == "aloe-layout"
		})
		assert.Equal(t, order(body), m)
	}
}
