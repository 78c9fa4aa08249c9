//go:build integration

package rabbitmq_test

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/codec"
)

func failOnBad(_ context.Context, m *rabbitmq.Message) error {
	if string(m.Body) == "bad" {
		return errBad
	}
	return nil
}

func with(args, more amqp.Table) amqp.Table {
	args = maps.Clone(args)
	maps.Copy(args, more)
	return args
}

func deadLettersTo(queue string) amqp.Table {
	return amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
}

func numbers(n int) (all []string) {
	for i := range n {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

func testReceiving(s *scene) {
	for kind, args := range kinds {
		s.run("a message that kills the process is found in a "+kind+" queue", func(s *scene) { testCrashGuard(s, args) })
		s.run("Requeue outlasts the delivery limit of a "+kind+" queue", func(s *scene) {
			queue, dead := s.queue(args), s.queue(classic)
			require.NoError(s, s.admin.QueueBind(queue, queue+".#", "amq.topic", false, nil))
			sent := &rabbitmq.Message{Exchange: "amq.topic", RoutingKey: queue + ".eu", MessageID: "id", Body: []byte("bad"), Headers: amqp.Table{"n": int32(1)}}
			require.NoError(s, s.sender.SendMessage(s.Context(), sent))
			messages, seen := tap(s.receive(queue))
			s.start(messages.Consume(failOnBad).OnError(delegate.Requeue().WithInterval(0).WithMaxRetries(25), delegate.MoveTo(s.sender.Endpoint(dead))))
			for sent.Redeliveries = 0; sent.Redeliveries <= 25; sent.Redeliveries++ {
				require.Equal(s, sent, next(s, seen))
			}
			assert.Equal(s, "26", s.take(dead, 1)[0].Headers[delegate.HeaderFailedAttempts])
		})
	}

	s.run("stops during a hold do not use up the delivery limit", func(s *scene) {
		queue := s.queue(with(quorum, amqp.Table{"x-delivery-limit": 4}), "a", "b", "c")
		for range 12 {
			messages, seen := tap(rabbitmq.Receive(s.config, rabbitmq.Subscription{Queue: queue, DeliveryLimit: 4}))
			stop := s.start(messages.Consume(func(context.Context, *rabbitmq.Message) error { return delegate.Unavailable(errBad) }).OnError(delegate.Skip()))
			next(s, seen)
			stop()
		}
		assert.ElementsMatch(s, []string{"a", "b", "c"}, bodies(s.take(queue, 3)))
	})

	s.run("the broker's limit can be left to dead-letter", func(s *scene) {
		dead := s.queue(classic)
		queue := s.queue(with(quorum, deadLettersTo(dead)), "bad")
		s.start(rabbitmq.Receive(s.config, rabbitmq.Subscription{Queue: queue, DeliveryLimit: -1, OnNack: broker.NackRequeue}).Consume(failOnBad).OnErrorDelegate())
		assert.Equal(s, "delivery_limit", s.take(dead, 1)[0].Headers["x-first-death-reason"])
	})

	s.run("a nack can reject", func(s *scene) {
		dead := s.queue(classic)
		queue := s.queue(with(classic, deadLettersTo(dead)), "a", "bad", "b")
		s.start(rabbitmq.Receive(s.config, rabbitmq.Subscription{Queue: queue, OnNack: broker.NackReject}).Consume(failOnBad).OnErrorDelegate())
		assert.Equal(s, []string{"bad"}, bodies(s.take(dead, 1)))
	})

	s.run("a nack is emitted by default", func(s *scene) {
		queue := s.queue(classic, "bad")
		require.ErrorIs(s, s.receive(queue).Consume(failOnBad).OnErrorDelegate().Run(s.Context(), s.logger()), errBad)
		assert.Equal(s, []string{"bad"}, bodies(s.take(queue, 1)))
	})

	s.run("a message that cannot be copied is still requeued", func(s *scene) {
		messages, seen := tap(rabbitmq.Receive(s.login("reader", "p@ss/word"), rabbitmq.Subscription{Queue: s.queue(classic, "bad")}))
		s.start(messages.Consume(failOnBad).OnError(delegate.Requeue().WithInterval(time.Millisecond)))
		for _, want := range []int{0, 1, 1, 1} {
			assert.Equal(s, want, next(s, seen).Redeliveries)
		}
	})

	s.run("an ack from before a cut settles nothing", func(s *scene) {
		config, proxy := s.proxied()
		queue, elements := s.queue(classic, "a", "b"), make(chan alo.Alo[*rabbitmq.Message], 10)
		ctx, cancel := context.WithCancel(s.Context())
		defer cancel()
		ended := make(chan error, 1)
		go func() {
			ended <- rabbitmq.Receive(config, rabbitmq.Subscription{Queue: queue}).
				Subscribe(ctx, func(e alo.Alo[*rabbitmq.Message]) { elements <- e }, s.logger(), stream.WithGrace(time.Millisecond))
		}()
		stale := []alo.Alo[*rabbitmq.Message]{next(s, elements), next(s, elements)}
		proxy.Cut()
		next(s, elements) // These have the same two tags.
		next(s, elements)
		stale[0].Ack()
		stale[1].Ack()
		cancel()
		require.ErrorIs(s, next(s, ended), stream.ErrGraceExpired)
		assert.ElementsMatch(s, []string{"a", "b"}, bodies(s.take(queue, 2)))
	})

	s.run("a cancelled consumer waits for its queue", func(s *scene) {
		queue, problems := s.queue(classic, "before"), new(watcher)
		messages, seen := tap(s.receive(queue))
		s.start(messages, stream.WithObserver(problems))
		next(s, seen)
		_, err := s.admin.QueueDelete(queue, false, false, false)
		require.NoError(s, err)
		require.EventuallyWithT(s, func(c *assert.CollectT) {
			err := errors.Join(problems.status().Problems...)
			assert.ErrorIs(c, err, delegate.ErrUnavailable)
			assert.ErrorContains(c, err, "NOT_FOUND")
		}, patience, 10*time.Millisecond)
		s.declare(queue, classic)
		s.fill(queue, "after")
		assert.Equal(s, "after", string(next(s, seen).Body))
	})

	s.run("consumer timeouts during a hold do not use up the delivery limit", func(s *scene) {
		const timeout = 100 * time.Millisecond
		queue := s.queue(with(quorum, amqp.Table{"x-delivery-limit": 2, amqp.ConsumerTimeoutArg: timeout.Milliseconds()}), "held")
		acked := make(chan *rabbitmq.Message, 10)
		s.start(rabbitmq.Receive(s.config, rabbitmq.Subscription{Queue: queue, DeliveryLimit: 2, ConsumerTimeout: timeout}).
			OnAck(func(m *rabbitmq.Message) { acked <- m }).
			Consume(func(_ context.Context, m *rabbitmq.Message) error {
				if m.Redeliveries < 4 {
					return delegate.Unavailable(errBad)
				}
				return nil
			}).OnError(delegate.Skip()))
		assert.GreaterOrEqual(s, next(s, acked).Redeliveries, 4)
	})

	s.run("a batch larger than the prefetch flows", func(s *scene) {
		sizes := make(chan int, 100)
		messages := rabbitmq.Receive(s.config, rabbitmq.Subscription{Queue: s.queue(quorum, numbers(40)...), Prefetch: 10})
		s.start(stream.ConsumeBatches(messages, 1000, time.Hour, func(_ context.Context, batch []*rabbitmq.Message) error {
			sizes <- len(batch)
			return nil
		}))
		// A flush may come while the last batch is being acked, so a batch can be smaller, and the last one stay open.
		for total := 0; total < 30; {
			size := next(s, sizes)
			require.LessOrEqual(s, size, 10)
			total += size
		}
	})

	s.run("a fallback node is used", func(s *scene) {
		config, proxy := s.proxied()
		proxy.Refuse()
		config.FallbackURLs = []string{s.config.URL}
		messages, seen := tap(rabbitmq.Receive(config, rabbitmq.Subscription{Queue: s.queue(classic, "a")}))
		s.start(messages)
		next(s, seen)
	})

	s.run("what does not decode is moved", func(s *scene) {
		dead, values := s.queue(classic), make(chan int, 10)
		decoded := rabbitmq.Decode(s.receive(s.queue(classic, "", "{", "7")), codec.JSON[int]())
		s.start(decoded.Consume(func(_ context.Context, d rabbitmq.Decoded[int]) error { values <- d.Value; return nil }).
			OnError(delegate.MoveTo(s.sender.Endpoint(dead)).ApplyTo(codec.IsBadData)))
		assert.Equal(s, 7, next(s, values))
		letters := s.take(dead, 2)
		assert.Equal(s, []string{"", "{"}, bodies(letters))
		assert.Contains(s, letters[0].Headers[delegate.HeaderErrorMessage], codec.ErrTombstone.Error())
	})
}
