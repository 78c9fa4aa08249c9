package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/rabbitmq"
)

const systemRabbitMQ = "rabbitmq"

func newRabbitMQTarget(r Replay) (*queueTarget, error) {
	t := &queueTarget{unset: NeedsRabbitMQ, needs: "Replay.RabbitMQ", isMissing: func(err error) bool {
		e, ok := errors.AsType[*amqp.Error](err)
		return ok && e.Code == amqp.NotFound && errors.Is(err, delegate.ErrConfig)
	}}
	if r.RabbitMQ.URL == "" {
		return t, nil
	}
	sender, err := rabbitmq.NewSender(r.RabbitMQ)
	t.sender = sender
	return t, err
}

// RabbitMQQueue is a queue in which dead letters wait.
type RabbitMQQueue struct {
	Broker rabbitmq.Config
	Name   string
	// Idle is how long a connected broker must send nothing for the queue to count as empty. The default is [DefaultIdle].
	Idle time.Duration
}

// DrainRabbitMQ is [Drain] for a queue. A message that RabbitMQ has dead-lettered by itself gets
// failure headers in place of its x-death header, so that it can be replayed to the queue that it first died in.
func DrainRabbitMQ(ctx context.Context, from RabbitMQQueue, to delegate.Endpoint) (int64, error) {
	return drain(ctx, rabbitmq.Receive(from.Broker, rabbitmq.Subscription{Queue: from.Name}), from.Idle, to, explainDeaths)
}

// death is one entry of x-death: all the times that a message has died in one queue for one reason.
type death struct {
	queue, reason, exchange, routingKey string
	count                               int64
	time                                time.Time
}

// deathsOf returns the well-formed entries of x-death, the latest first.
func deathsOf(m *rabbitmq.Message) (deaths []death) {
	entries, _ := m.Headers["x-death"].([]any)
	for _, entry := range entries {
		table, _ := entry.(rabbitmq.Table)
		var d death
		for name, text := range map[string]*string{"queue": &d.queue, "reason": &d.reason, "exchange": &d.exchange} {
			*text, _ = table[name].(string)
		}
		if keys, _ := table["routing-keys"].([]any); len(keys) > 0 {
			d.routingKey, _ = keys[0].(string)
		}
		d.count, _ = table["count"].(int64)
		if d.time, _ = table["time"].(time.Time); d.queue != "" {
			deaths = append(deaths, d)
		}
	}
	return deaths
}

// explainDeaths returns the letter for a message that RabbitMQ has dead-lettered. It leaves alone one
// that has no deaths, or that Aloe has moved to this queue since.
func explainDeaths(m *rabbitmq.Message, received alo.Message) alo.Message {
	deaths := deathsOf(m)
	movedTo, _ := received.Header(delegate.HeaderMovedTo)
	if len(deaths) == 0 || string(movedTo) == received.Topic {
		return received
	}
	first := deaths[len(deaths)-1]
	if i := slices.IndexFunc(deaths, func(d death) bool {
		return m.Headers["x-first-death-queue"] == any(d.queue) && m.Headers["x-first-death-reason"] == any(d.reason)
	}); i >= 0 { // An entry moves to the front whenever its count is raised.
		first = deaths[i]
	}
	var (
		history  []string
		attempts int64
	)
	for _, d := range deaths {
		history = append(history, fmt.Sprintf("%s in %q (count %d, %s)", d.reason, d.queue, d.count, d.time.UTC().Format(time.RFC3339)))
		if d.reason == "rejected" || d.reason == "delivery_limit" {
			attempts += min(max(d.count, 0), math.MaxInt32-attempts)
		}
	}
	if attempts == 0 && string(movedTo) == first.queue { // Aloe's letter has only expired or overflowed, and its own error says more.
		return received
	}
	maps.DeleteFunc(m.Headers, func(name string, _ any) bool {
		return name == "x-death" || strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
	})
	m.Exchange, m.RoutingKey = first.exchange, first.routingKey
	source := m.Source()
	source.Topic = first.queue
	return brokersLetter(delegate.Failure{
		Err: errors.New("dead-lettered by RabbitMQ: " + strings.Join(history, "; ")), Attempts: int(attempts), Source: &source,
	}, cmp.Or(deaths[0].reason, "dead-lettered")+" in "+deaths[0].queue, received.Position)
}
