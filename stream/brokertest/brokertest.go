// Package brokertest checks that a broker adapter keeps Aloe's guarantee. The adapter's author
// describes a broker with a [Broker], and calls [Run] from a test.
package brokertest

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
)

// Profile is a kind of broker, and so a set of rules.
type Profile int

// The profiles.
const (
	// Log is a broker with no nack of its own, such as Kafka or MQTT. What is unfinished comes
	// again in its original order.
	Log Profile = iota
	// Queue is a broker that takes a nacked message back, after a delay if it is given one, and
	// that names its messages and counts their deliveries. What comes again may come in any order.
	Queue
)

// Broker is an adapter with a broker to talk to, for the check of one rule.
type Broker struct {
	// NewTopic makes an empty topic with one durable subscriber, who gets its messages in one
	// lane and in order. Required.
	NewTopic func() Topic
	// SenderOutage keeps the sends and moves to every topic from reaching the broker until end
	// is called. Subscribers are not affected. Required.
	SenderOutage func() (end func())
	// CutConnections breaks every connection, and lets new ones be made. It is nil if the adapter has none.
	CutConnections func()
	// KeepsLaterAcks is set for a [Log] that does not deliver a finished message again when an
	// earlier one was left unfinished. A [Queue] must never do so.
	KeepsLaterAcks bool
	// Unordered is set if the broker itself may let one message of a topic overtake another. The
	// rules then check only which messages come.
	Unordered bool
	// Exempt has the rules that cannot apply to this adapter, each with the reason. On a broker
	// without keys that is "a moved message keeps its key".
	Exempt map[string]string
}

// Topic is one topic or queue of a [Broker]. See [NewTopic].
type Topic struct {
	messages stream.Stream[alo.Message]
	values   stream.Stream[string]
	altered  stream.Stream[string] // "bad" for each element, after a step has written to its bytes
	endpoint delegate.Endpoint
	send     func(stream.Stream[string]) stream.Stream[struct{}]
}

// NewTopic describes a topic by the adapter's three ways to it: the stream of its subscriber, its
// endpoint, and a function that adds the adapter's Send to a stream of payloads.
func NewTopic[M, R any](received stream.Stream[M], endpoint delegate.Endpoint, send func(stream.Stream[[]byte]) stream.Stream[R]) Topic {
	messages := stream.Map(received, func(ctx context.Context, _ M) (alo.Message, error) {
		m, _ := alo.SourceOf(ctx)
		return m, nil
	}, stream.Pure())
	return Topic{
		messages: messages,
		values:   convert(messages, func(m alo.Message) string { return string(m.Value) }),
		altered:  convert(received, func(m M) string { overwrite(m); return "bad" }),
		endpoint: endpoint,
		send: func(values stream.Stream[string]) stream.Stream[struct{}] {
			return convert(send(convert(values, func(v string) []byte { return []byte(v) })), func(R) struct{} { return struct{}{} })
		},
	}
}

func convert[T, U any](s stream.Stream[T], f func(T) U) stream.Stream[U] {
	return stream.Map(s, func(_ context.Context, v T) (U, error) { return f(v), nil }, stream.Pure())
}

// Run checks each rule of the profile in a parallel subtest that is named after the rule.
// It calls open for each of them. A broken rule may take a minute to fail.
func Run(t *testing.T, profile Profile, open func(*testing.T) Broker) {
	t.Helper()
	for _, rule := range slices.Sorted(maps.Keys(profile.rules())) {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			check(t, profile, rule, open(t))
		})
	}
}

func check(t testing.TB, profile Profile, rule string, b Broker) {
	t.Helper()
	if b.NewTopic == nil || b.SenderOutage == nil {
		t.Fatal("brokertest: Broker.NewTopic and Broker.SenderOutage are required")
	}
	if reason, exempt := b.Exempt[rule]; exempt {
		t.Skip(reason)
	}
	profile.rules()[rule](&trial{t: t, Broker: b, profile: profile, rule: rule})
}

func (p Profile) rules() map[string]func(*trial) {
	rules := map[string]func(*trial){
		"a clean stop causes no duplicates":          cleanStop,
		"a stop midway loses and repeats nothing":    stopMidway,
		"a failed message is delivered again":        redelivery,
		"a stop during a backoff settles nothing":    stopDuringBackoff,
		"an expired grace leaves the message":        expiredGrace,
		"later acks do not cover an earlier message": outOfOrderAcks,
		"acks in any order all count":                reversedAcks,
		"a failed batch comes back whole":            failedBatch,
		"a resubscription resumes at the failure":    resubscription,
		"a rewind delivers the unfinished again":     rewind,
		"a skipped message is acked":                 retryThenSkip,
		"a moved message arrives with its failure":   retryThenMove,
		"a moved message keeps its key":              movedKey,
		"a step cannot alter a dead letter":          alteredLetter,
		"a send carries the propagated headers":      propagatedBySend,
		"a move carries the propagated headers":      propagatedByMove,
		"a limit on a move travels with the message": limitedMove,
		"an endless move is refused":                 endlessMove,
		"a send outlasts an outage":                  sendOutage,
		"a move outlasts an outage":                  moveOutage,
		"a relay goes on through cut connections":    reconnection,
	}
	if p == Queue {
		rules["a nacked message comes again"] = nackRequeues
		rules["a nack waits for its delay"] = nackDelays
		rules["a message keeps an ID of its own"] = identities
		rules["redeliveries are counted"] = redeliveries
	} else {
		rules["a nack ends the subscription"] = nackEmits
	}
	return rules
}
