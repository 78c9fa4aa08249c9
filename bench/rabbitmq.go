package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/stream"
)

// rabbitPrefetch is Aloe's default, which every contender gets.
const rabbitPayloadSize, rabbitPrefetch = 200, 500

func startRabbitMQ(ctx context.Context, versions map[string]string) (*testenv.RabbitMQ, error) {
	broker, err := testenv.StartRabbitMQ(ctx, testenv.RabbitMQConfig{})
	if err == nil {
		versions["RabbitMQ"] = versionIn([]byte(broker.Log()), `Starting RabbitMQ ([\d.]+)`)
	}
	return broker, err
}

// rabbitRelay relays the job's N messages from one queue to another, and disconnects.
type rabbitRelay func(ctx context.Context, j job, m *meter, queueArgs amqp.Table) error

// rabbitCase relays between two queues of one kind: n messages, or few by Watermill.
func rabbitCase(kind string, n, few int) benchCase {
	args := amqp.Table{amqp.QueueTypeArg: kind}
	by := func(name string, n int, relay rabbitRelay) contender {
		return contender{
			name: name, n: n,
			stage: func(ctx context.Context, s *session, j job) (sample, error) { return stageQueues(ctx, s, j, args) },
			run:   func(ctx context.Context, j job, m *meter) error { defer m.stop(); return relay(ctx, j, m, args) },
		}
	}
	title := "Relay between RabbitMQ's " + kind + " queues"
	againstBare := ratio(title, "Throughput against a bare amqp091-go loop", rate, "aloe", "amqp091").atLeast(0.9)
	againstBare.leads = kind == "quorum"
	return benchCase{
		name: "rabbitmq-" + kind, title: title, broker: rabbit, time: 32 * time.Second,
		contenders:  []contender{by("amqp091", n, bareAMQP), by("aloe", n, aloeAMQP), by("watermill", few, watermillAMQP)},
		comparisons: []comparison{againstBare, ratio(title, "Throughput against Watermill", rate, "aloe", "watermill").atLeast(2)},
	}
}

// stageQueues fills a new queue, has the child relay it to another, and checks both.
func stageQueues(ctx context.Context, s *session, j job, args amqp.Table) (_ sample, err error) {
	j.Broker, j.In, j.Out = s.rabbit.URL(), j.ID+"-in", j.ID+"-out"
	admin, disconnect, err := openChannel(j.Broker)
	if err != nil {
		return sample{}, err
	}
	defer disconnect()
	for _, queue := range []string{j.In, j.Out} {
		if _, err := admin.QueueDeclare(queue, true, false, false, false, args); err != nil {
			return sample{}, err
		}
	}
	want, err := fillQueue(ctx, j)
	if err != nil {
		return sample{}, fmt.Errorf("fill the queue: %w", err)
	}
	r, err := spawn(ctx, j)
	if err != nil {
		return sample{}, err
	}
	if left, err := admin.QueueDelete(j.In, false, false, false); err != nil || left > 0 {
		return sample{}, errors.Join(err, fmt.Errorf("the input has %d messages left", left))
	}
	got, err := emptyQueue(ctx, j, admin)
	return r.sample, errors.Join(err, want.check("the output", got))
}

func fillQueue(ctx context.Context, j job) (sent tally, _ error) {
	sender, err := rabbitmq.NewSender(rabbitmq.Config{URL: j.Broker})
	if err != nil {
		return sent, err
	}
	defer sender.Close()
	err = rabbitmq.Send(stream.FromSeq(upTo(j.N)), sender, func(id int) (*rabbitmq.Message, error) {
		m := &rabbitmq.Message{RoutingKey: j.In, Body: payload(id, rabbitPayloadSize)}
		sent.addMessage(nil, m.Body)
		return m, nil
	}).Run(ctx)
	return sent, err
}

// emptyQueue tallies the output, and deletes its queue. What was there beyond N counts too.
func emptyQueue(ctx context.Context, j job, admin *amqp.Channel) (got tally, _ error) {
	queue, err := admin.QueueDeclarePassive(j.Out, true, false, false, false, nil)
	if err != nil {
		return got, err
	}
	deliveries, err := admin.Consume(j.Out, "", true, false, false, false, nil)
	for err == nil && got.Count < uint64(max(queue.Messages, j.N)) {
		select {
		case d := <-deliveries:
			got.addMessage(nil, d.Body)
		case <-ctx.Done():
			return got, ctx.Err()
		}
	}
	if err == nil {
		_, err = admin.QueueDelete(j.Out, false, false, false)
	}
	return got, err
}

// openChannel returns a channel on a connection of its own.
func openChannel(url string) (_ *amqp.Channel, disconnect func(), _ error) {
	conn, err := amqp.Dial(url)
	if err != nil {
		return nil, nil, err
	}
	channel, err := conn.Channel()
	return channel, func() { _ = conn.Close() }, err
}

func aloeAMQP(ctx context.Context, j job, m *meter, _ amqp.Table) error {
	config := rabbitmq.Config{URL: j.Broker}
	sender, err := rabbitmq.NewSender(config)
	if err != nil {
		return err
	}
	defer sender.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	confirmed := 0
	return rabbitmq.Send(rabbitmq.Receive(config, rabbitmq.Subscription{Queue: j.In}), sender, func(in *rabbitmq.Message) (*rabbitmq.Message, error) {
		m.start()
		in.RoutingKey = j.Out
		return in, nil
	}).Consume(func(context.Context, rabbitmq.Result) error {
		if confirmed++; confirmed == j.N {
			stop()
		}
		return nil
	}).Run(ctx)
}

// bareAMQP publishes each delivery without waiting, and acks all that have been confirmed in one frame.
func bareAMQP(ctx context.Context, j job, m *meter, _ amqp.Table) error {
	in, closeIn, err := openChannel(j.Broker)
	if err != nil {
		return err
	}
	defer closeIn()
	out, closeOut, err := openChannel(j.Broker)
	if err != nil {
		return err
	}
	defer closeOut()
	returns := out.NotifyReturn(make(chan amqp.Return, rabbitPrefetch))
	if err := errors.Join(in.Qos(rabbitPrefetch, 0, false), out.Confirm(false)); err != nil {
		return err
	}
	deliveries, err := in.Consume(j.In, "relay", false, false, false, false, nil)
	if err != nil {
		return err
	}
	// Both channels count from 1, so a confirmation has the tag of its delivery.
	pending := make(chan *amqp.DeferredConfirmation, rabbitPrefetch)
	go func() {
		defer close(pending)
		for d := range deliveries {
			m.start()
			confirmation, err := out.PublishWithDeferredConfirm("", j.Out, true, false,
				amqp.Publishing{Body: d.Body, MessageId: d.MessageId, DeliveryMode: amqp.Persistent})
			if pending <- confirmation; err != nil || d.DeliveryTag == uint64(j.N) {
				return
			}
		}
	}()
	var confirmed, acked uint64
	ack := func() {
		if confirmed > acked {
			_, acked = in.Ack(confirmed, true), confirmed // A failure leaves messages in the input, which is checked.
		}
	}
	for confirmation := range pending {
		if confirmation == nil {
			return errors.New("a publish failed")
		}
		if !confirmation.Acked() {
			ack()
		}
		if ok, err := confirmation.WaitContext(ctx); !ok || len(returns) > 0 {
			return errors.Join(errors.New("a message was refused"), err)
		}
		if confirmed = confirmation.DeliveryTag; len(pending) == 0 {
			ack()
		}
	}
	ack()
	return errors.Join(in.Cancel("relay", false), in.Close())
}

// watermillAMQP is a router whose publisher keeps its channel open, and waits for each confirmation.
func watermillAMQP(ctx context.Context, j job, m *meter, queueArgs amqp.Table) error {
	config := wamqp.NewDurableQueueConfig(j.Broker)
	config.Queue.Arguments, config.Consume.Qos.PrefetchCount = queueArgs, rabbitPrefetch
	config.Publish.ConfirmDelivery, config.Publish.ChannelPoolSize, config.Publish.Mandatory = true, 1, true
	subscriber, err := wamqp.NewSubscriber(config, watermill.NopLogger{})
	if err != nil {
		return err
	}
	publisher, err := wamqp.NewPublisher(config, watermill.NopLogger{})
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	handled, done := 0, make(chan struct{})
	router.AddHandler("relay", j.In, subscriber, j.Out, publisher, func(msg *message.Message) ([]*message.Message, error) {
		m.start()
		if handled++; handled == j.N {
			context.AfterFunc(msg.Context(), func() { close(done) }) // it ends once the ack is sent
		}
		return []*message.Message{msg}, nil
	})
	ended := make(chan error, 1)
	go func() { ended <- router.Run(ctx) }()
	select {
	case err := <-ended:
		return errors.Join(errors.New("the router ended early"), err)
	case <-done:
		return subscriber.Close()
	}
}
