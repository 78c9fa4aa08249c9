package brokertest

import (
	"bytes"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
)

// The parts of the message whose content the rules follow.
const (
	sampleKey     = "the key"
	samplePayload = "the payload"
)

// withSample returns a new topic that holds the sample message. Only an endpoint can be given a key.
func (c *trial) withSample() Topic {
	c.t.Helper()
	topic := c.NewTopic()
	c.background(func(ctx context.Context, _ stream.RunOption) error {
		if err := topic.endpoint.Check(ctx); err != nil {
			return err
		}
		verdict := make(chan error, 1)
		topic.endpoint.Send(ctx, alo.Message{Key: []byte(sampleKey), Value: []byte(samplePayload)}, func(err error) { verdict <- err })
		select {
		case err := <-verdict:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}).requireEnd(nil)
	return topic
}

// requireSample checks that the topic holds the sample's payload and no other, and returns its message.
func (c *trial) requireSample(what string, topic Topic) alo.Message {
	c.t.Helper()
	left := c.drain(topic, 1)
	c.requireValues(what, payloads(left), samplePayload)
	return left[0]
}

func moveAll(values stream.Stream[string], to Topic) stream.Pipeline {
	return values.Consume(func(context.Context, string) error { return errBad }).OnError(delegate.MoveTo(to.endpoint))
}

// forwardSample has the sample forwarded to a new topic, in a run that propagates the headers, and
// returns that topic.
func (c *trial) forwardSample(forward func(stream.Stream[string], Topic) stream.Pipeline, headers ...alo.Header) Topic {
	c.t.Helper()
	to := c.NewTopic()
	values, acked := tapAcks(c.withSample().values)
	r := c.background(func(ctx context.Context, log stream.RunOption) error {
		return forward(values, to).Run(alo.WithPropagator(ctx, func(context.Context) []alo.Header { return headers }), log)
	})
	take(r, acked, 1)
	r.stop()
	return to
}

func movedKey(c *trial) {
	key := c.requireSample("moved", c.forwardSample(moveAll)).Key
	c.require(string(key) == sampleKey, "the key is %q, and should be %q; if the broker has no keys, put the rule in Broker.Exempt", key, sampleKey)
}

func propagatedBySend(c *trial) {
	c.requirePropagated(func(values stream.Stream[string], to Topic) stream.Pipeline { return to.send(values) })
}

func propagatedByMove(c *trial) { c.requirePropagated(moveAll) }

func (c *trial) requirePropagated(forward func(stream.Stream[string], Topic) stream.Pipeline) {
	c.t.Helper()
	want := alo.Header{Key: "trace", Value: []byte("1")}
	to := c.forwardSample(forward, want)
	got, _ := c.requireSample("arrived", to).Header(want.Key)
	c.require(bytes.Equal(got, want.Value) || to.endpoint.Destination().NoHeaders,
		"the header %s of alo.Propagated is %q, and should be %q", want.Key, got, want.Value)
}

// alteredLetter accepts both ways to keep a step's write out of a letter: the step has a copy and
// the letter is as received, or the origin is no longer intact and the move is refused.
func alteredLetter(c *trial) {
	topic, dead := c.withSample(), c.NewTopic()
	values, acked := tapAcks(topic.altered)
	r := c.start(moveAll(values, dead))
	select {
	case <-acked:
		r.stop()
		key := c.requireSample("moved after a step wrote to its bytes (push a copy, or implement broker.SharedOrigin)", dead).Key
		c.require(!bytes.Equal(key, bytes.ToUpper([]byte(sampleKey))), "a step's write has changed the letter's key to %q", key)
	case <-r.ended:
		c.requireLeft(dead)
		c.requireSample("left after the move was refused", topic)
	case <-time.After(patience):
		c.require(false, "after %v the message is neither moved nor refused", patience)
	}
}

// overwrite changes the sample's key and payload to upper case, in place, where the element is a
// []byte or has them in exported fields.
func overwrite(element any) {
	v := reflect.Indirect(reflect.ValueOf(element))
	parts := []reflect.Value{v}
	if v.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(v.Type()) {
			if part, err := v.FieldByIndexErr(field.Index); err == nil && field.IsExported() {
				parts = append(parts, part)
			}
		}
	}
	for _, part := range parts {
		if part.Kind() != reflect.Slice || part.Type().Elem().Kind() != reflect.Uint8 {
			continue
		}
		if b := part.Bytes(); slices.Contains([]string{sampleKey, samplePayload}, string(b)) {
			copy(b, bytes.ToUpper(b))
		}
	}
}
