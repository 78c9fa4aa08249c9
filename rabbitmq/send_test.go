//go:build integration

package rabbitmq_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamtest"
)

func testSending(s *scene) {
	s.run("a message arrives whole, and so does its dead letter", func(s *scene) {
		queue, dead, copied, sent := s.queue(classic), s.queue(quorum), s.queue(classic), sample()
		require.NoError(s, s.admin.QueueBind(queue, queue, "amq.direct", false, nil))
		sent.Exchange, sent.RoutingKey, sent.Headers["CC"] = "amq.direct", queue, []any{copied}
		require.NoError(s, s.sender.SendMessage(s.Context(), sent))
		messages, seen := tap(s.receive(queue))
		s.start(messages.Consume(func(context.Context, *rabbitmq.Message) error { return errBad }).OnError(delegate.MoveTo(s.sender.Endpoint(dead))))
		assert.Equal(s, sent, next(s, seen))

		letter := s.take(dead, 1)[0]
		assert.Empty(s, letter.Expiration)
		assert.Subset(s, letter.Source().Headers, slices.DeleteFunc(sent.Source().Headers, func(h alo.Header) bool { return h.Key == "rabbitmq-types" }))
		assert.Subset(s, letter.Headers, sample().Headers)
		s.fill(copied, "the end")
		assert.Equal(s, []string{"the end"}, bodies(s.take(copied, 1)), "CC would have sent the letter here too")
	})

	s.run("another broker's message keeps its key and its headers", func(s *scene) {
		queue, sent, verdict := s.queue(quorum), foreign(), make(chan error, 1)
		s.sender.Endpoint(queue).Send(s.Context(), sent, func(err error) { verdict <- err })
		require.NoError(s, next(s, verdict))
		got := s.take(queue, 1)[0].Source()
		assert.Equal(s, sent.Key, got.Key)
		assert.Nil(s, got.Value)
		assert.Equal(s, sent.Headers, got.Headers[:len(got.Headers)-1], "before the ID that it was given")
	})

	s.run("one refused message does not take the others with it", func(s *scene) {
		queue, all, skipped := s.queue(classic), numbers(200), make(chan any, 200)
		require.NoError(s, rabbitmq.Send(stream.FromSeq(slices.Values(all)), s.sender, func(v string) (*rabbitmq.Message, error) {
			m := &rabbitmq.Message{RoutingKey: queue, Body: []byte(v)}
			if v == "100" {
				m.Expiration = "never"
			}
			return m, nil
		}).OnError(delegate.Skip().Publish(func(_ context.Context, f delegate.Failure) { skipped <- f.Input })).Run(s.Context(), s.logger()))
		require.Len(s, skipped, 1)
		assert.Equal(s, "100", <-skipped)
		s.fill(queue, "the end")
		messages, seen := tap(s.receive(queue))
		s.start(messages)
		var firsts []string
		for m := next(s, seen); string(m.Body) != "the end"; m = next(s, seen) {
			if !slices.Contains(firsts, string(m.Body)) {
				firsts = append(firsts, string(m.Body))
			}
		}
		assert.Equal(s, slices.Delete(all, 100, 101), firsts)
	})

	s.run("only the unroutable messages fail", func(s *scene) {
		queue, failed := s.queue(quorum), make(chan any, 100)
		require.NoError(s, rabbitmq.Send(stream.FromSeq(slices.Values(numbers(100))), s.sender, func(v string) (*rabbitmq.Message, error) {
			return &rabbitmq.Message{RoutingKey: queue + strings.Repeat("-missing", strings.Count(v, "7")), MessageID: "the same", Body: []byte(v)}, nil
		}).OnError(delegate.Skip().ApplyTo(delegate.Is(rabbitmq.ErrUnroutable)).Publish(func(_ context.Context, f delegate.Failure) { failed <- f.Input })).
			Run(s.Context(), s.logger()))
		require.Len(s, failed, 19)
		for range 19 {
			assert.Contains(s, <-failed, "7")
		}
		require.NoError(s, s.sender.SendMessage(s.Context(), &rabbitmq.Message{RoutingKey: "missing", AllowUnroutable: true}))
	})

	s.run("a dead letter waits for a queue that has gone", func(s *scene) {
		queue, dead, health := s.queue(classic, "good"), s.queue(classic), new(watcher)
		messages, seen := tap(s.receive(queue))
		s.start(messages.Consume(failOnBad).OnError(delegate.MoveTo(s.sender.Endpoint(dead))), stream.WithObserver(health))
		next(s, seen)
		_, err := s.admin.QueueDelete(dead, false, false, false)
		require.NoError(s, err)
		s.fill(queue, "bad")
		awaitHold(s, health, rabbitmq.ErrUnroutable)
		s.declare(dead, classic)
		assert.Equal(s, []string{"bad"}, bodies(s.take(dead, 1)))
	})

	s.run("a letter whose headers are too large loses its diagnostics", func(s *scene) {
		dead := s.queue(classic)
		source := streamtest.NewSource[int]()
		source.AddMessages(streamtest.Message[int]{Headers: []alo.Header{{Key: "large", Value: make([]byte, 128<<10-2000)}}})
		require.NoError(s, source.Stream().Consume(func(context.Context, int) error { return errors.New(strings.Repeat("e", 1000)) }).
			OnError(delegate.MoveTo(s.sender.Endpoint(dead))).Run(s.Context(), s.logger()))
		letter := s.take(dead, 1)[0]
		assert.Len(s, letter.Headers["large"], 128<<10-2000)
		assert.Len(s, letter.Headers[delegate.HeaderErrorMessage], 64)
	})
}

func awaitHold(s *scene, health *watcher, cause error) {
	s.Helper()
	require.Eventually(s, func() bool {
		return slices.ContainsFunc(health.status().Troubles, func(t observe.Trouble) bool { return t.Held && errors.Is(t.Err, cause) })
	}, patience, 10*time.Millisecond)
}

// testFaults checks the table in docs/rabbitmq.md.
func testFaults(s *scene, certs *testenv.Certs) {
	queue, full := s.queue(classic), s.queue(with(classic, amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"}), "one")
	down, proxy := s.proxied()
	proxy.Refuse()
	down.SendTimeout = 300 * time.Millisecond
	type attempt = func(*scene) error
	sendBy := func(config rabbitmq.Config, m *rabbitmq.Message) attempt {
		return func(s *scene) error { return s.newSender(config).SendMessage(s.Context(), m) }
	}
	send := func(m *rabbitmq.Message) attempt { return sendBy(s.config, m) }
	receive := func(config rabbitmq.Config, queue string) attempt {
		return func(s *scene) error {
			return rabbitmq.Receive(config, rabbitmq.Subscription{Queue: queue}).Run(s.Context(), s.logger())
		}
	}
	start := func(build func(string) (*rabbitmq.Message, error), dead string) attempt {
		return func(s *scene) error {
			return rabbitmq.Send(stream.FromSeq(slices.Values([]string{})), s.sender, build).OnError(delegate.MoveTo(s.sender.Endpoint(dead))).Run(s.Context())
		}
	}
	const badData, unavailable, config = 0, 1, 2
	faults := [...]error{delegate.ErrBadData, delegate.ErrUnavailable, stream.ErrConfig}
	plain := &rabbitmq.Message{RoutingKey: queue}
	for name, c := range map[string]struct {
		attempt attempt
		fault   int
		is      error
		text    string
	}{
		"a body that is too large":        {send(&rabbitmq.Message{RoutingKey: queue, Body: make([]byte, maxMessageSize+1)}), badData, rabbitmq.ErrTooLarge, "max size"},
		"headers that are too large":      {send(&rabbitmq.Message{RoutingKey: queue, Headers: amqp.Table{"a": make([]byte, 1<<17)}}), badData, rabbitmq.ErrTooLarge, "the headers take"},
		"a long routing key":              {send(&rabbitmq.Message{RoutingKey: strings.Repeat("k", 256)}), badData, rabbitmq.ErrRefused, "255 bytes"},
		"a long name in a table":          {send(&rabbitmq.Message{RoutingKey: queue, Headers: amqp.Table{"a": amqp.Table{strings.Repeat("k", 256): 1}}}), badData, rabbitmq.ErrRefused, "255 bytes"},
		"a header of an unknown type":     {send(&rabbitmq.Message{RoutingKey: queue, Headers: amqp.Table{"a": struct{}{}}}), badData, rabbitmq.ErrRefused, "not supported"},
		"an invalid expiration":           {send(&rabbitmq.Message{RoutingKey: queue, Expiration: "soon"}), badData, rabbitmq.ErrRefused, "invalid expiration"},
		"no message":                      {send(nil), badData, rabbitmq.ErrRefused, "nil"},
		"a full queue":                    {send(&rabbitmq.Message{RoutingKey: full}), unavailable, rabbitmq.ErrRefused, "full"},
		"a send to a broker that is down": {sendBy(down, plain), unavailable, nil, "connecting to"},
		"a start while it is down":        {receive(down, queue), unavailable, nil, "connecting to"},
		"an unbound routing key":          {send(&rabbitmq.Message{Exchange: "amq.direct", RoutingKey: "unbound"}), config, rabbitmq.ErrUnroutable, `routing key "unbound"`},
		"a send to a missing queue":       {send(&rabbitmq.Message{RoutingKey: "missing"}), config, rabbitmq.ErrUnroutable, `queue "missing"`},
		"a send to a missing exchange":    {send(&rabbitmq.Message{Exchange: "missing"}), config, nil, "no exchange"},
		"no right to write":               {sendBy(s.login("reader", "p@ss/word"), plain), config, nil, "ACCESS_REFUSED"},
		"no right to read":                {receive(s.login("nobody", "nobody"), queue), config, nil, "ACCESS_REFUSED"},
		"a wrong password":                {receive(s.login("reader", "wrong"), queue), config, nil, "username or password"},
		"a closed virtual host":           {receive(rabbitmq.Config{URL: s.config.URL + "/closed"}, queue), config, nil, "NOT_ALLOWED"},
		"a missing virtual host":          {receive(rabbitmq.Config{URL: s.config.URL + "/missing"}, queue), config, nil, "NOT_ALLOWED"},
		"a missing queue to read":         {receive(s.config, "missing"), config, nil, "no queue"},
		"an unknown authority":            {receive(rabbitmq.Config{URL: "amqps://" + s.broker.TLSAddr}, queue), config, nil, "certificate"},
		"Encode to a missing queue":       {start(to[string]("missing"), queue), config, nil, "no queue"},
		"Encode to a missing exchange":    {start(rabbitmq.Encode("missing", "key", codec.ToJSON[string]), queue), config, nil, "no exchange"},
		"a missing dead-letter queue":     {start(to[string](queue), "missing"), config, nil, "no queue"},
	} {
		s.run(name, func(s *scene) {
			err := c.attempt(s)
			require.ErrorContains(s, err, c.text)
			for i, fault := range faults {
				assert.Equal(s, i == c.fault, errors.Is(err, fault), "whether %q is %v", err, fault)
			}
			if c.is != nil {
				assert.ErrorIs(s, err, c.is)
			}
		})
	}
	s.run("TLS works", func(s *scene) {
		require.NoError(s, sendBy(rabbitmq.Config{URL: "amqps://" + s.broker.TLSAddr, TLS: broker.TLS{CAFile: certs.CAFile}}, plain)(s))
	})
}

// testBlocked raises a memory alarm, which affects the whole broker.
func testBlocked(s *scene) {
	in, out, health := s.queue(classic, numbers(10)...), s.queue(classic), new(watcher)
	config := s.config
	config.SendTimeout = time.Second
	require.NoError(s, s.broker.Control(s.Context(), "set_vm_memory_high_watermark", "0"))
	relayed := stream.Map(s.receive(in), func(_ context.Context, m *rabbitmq.Message) ([]byte, error) { return m.Body, nil })
	s.start(sendTo(s.newSender(config), out)(relayed).OnError(delegate.Skip()), stream.WithObserver(health))
	awaitHold(s, health, rabbitmq.ErrBlocked)
	require.NoError(s, s.broker.Control(s.Context(), "set_vm_memory_high_watermark", "0.6"))
	messages, seen := tap(s.receive(out))
	s.start(messages)
	for arrived := map[string]bool{}; len(arrived) < 10; { // What had timed out arrives twice.
		arrived[string(next(s, seen).Body)] = true
	}
}
