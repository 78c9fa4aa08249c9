package sqs_test

import (
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/sqs"
)

func put(t *testing.T, to delegate.Endpoint, m alo.Message) error {
	verdict := make(chan error, 1)
	to.Send(t.Context(), m, func(err error) { verdict <- err })
	return <-verdict
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func letterOf(value []byte, errorText string) alo.Message {
	source := alo.Message{Position: alo.Position{System: "kafka", Topic: "orders", Partition: 3, Offset: 7}, Value: value}
	return delegate.Letter(delegate.Failure{Err: errors.New(errorText), Attempts: 1, Source: &source}, "dead", 0)
}

func TestOtherProgramsGetAPlainMessage(t *testing.T) {
	m := newMock(t)
	require.NoError(t, newSender(t, m.config()).SendMessage(t.Context(), &sqs.Message{
		Queue: "out", Body: []byte("é\n"), Delay: 1500 * time.Millisecond, GroupID: "tenant", System: map[string]string{"AWSTraceHeader": "Root=1"},
		Attributes: []sqs.Attribute{{Name: "z", Value: []byte("a")}, {Name: "b", Value: []byte{0}}, {Name: "n", Value: []byte("1"), Type: "Number.int"}},
	}))
	assert.Equal(t, []types.SendMessageBatchRequestEntry{{
		Id: new("0"), MessageBody: new("é\n"), DelaySeconds: 2, MessageGroupId: new("tenant"),
		MessageSystemAttributes: map[string]types.MessageSystemAttributeValue{"AWSTraceHeader": {DataType: new("String"), StringValue: new("Root=1")}},
		MessageAttributes: map[string]types.MessageAttributeValue{
			"z": {DataType: new("String"), StringValue: new("a")},
			"b": {DataType: new("Binary"), BinaryValue: []byte{0}},
			"n": {DataType: new("Number.int"), StringValue: new("1")},
		},
	}}, m.entries())
}

func TestWhatSQSWouldRefuseGoesInTheEnvelope(t *testing.T) {
	m := newMock(t)
	sender, text := newSender(t, m.config()), []byte("a")
	for i, a := range []sqs.Attribute{
		{Name: "AWS.x", Value: text}, {Name: "amazon.x", Value: text}, {Name: ".a", Value: text}, {Name: "a..b", Value: text}, {Name: "a b", Value: text},
		{Name: "é", Value: text}, {Name: strings.Repeat("a", 257), Value: text}, {Name: "a", Value: []byte{}},
		{Name: "a", Value: []byte("\uffff"), Type: "String"}, {Name: "a", Value: text, Type: "Float"},
	} {
		require.NoError(t, sender.SendMessage(t.Context(), &sqs.Message{Queue: "out", Body: text, Attributes: []sqs.Attribute{a}}))
		sent := m.entries()[i].MessageAttributes
		assert.Len(t, sent, 1, a.Name)
		assert.Contains(t, sent, "aloe-envelope", a.Name)
	}
}

func TestWhatIsRefusedWithoutARequest(t *testing.T) {
	m := newMock(t)
	sender := newSender(t, m.config())
	for _, message := range []*sqs.Message{
		nil, {Queue: "out", Delay: 16 * time.Minute}, {Queue: "out.fifo", Delay: time.Second}, {Queue: "out", Body: make([]byte, 1<<20)},
	} {
		assert.ErrorIs(t, sender.SendMessage(t.Context(), message), delegate.ErrBadData)
	}
	assert.Empty(t, m.entries())
}

func TestOnlyTheQueueOrTheUserDeduplicates(t *testing.T) {
	m := newMock(t)
	m.attributes = map[string]string{"ContentBasedDeduplication": "true"}
	sender, body := newSender(t, m.config()), []byte("same")
	require.NoError(t, sender.SendMessage(t.Context(), &sqs.Message{Queue: "out.fifo", Body: body}))
	require.NoError(t, sender.SendMessage(t.Context(), &sqs.Message{Queue: "out.fifo", Body: body, DeduplicationID: "mine"}))
	for range 2 {
		require.NoError(t, put(t, sender.Endpoint("out.fifo"), alo.Message{Value: body}))
	}
	ids := map[string]bool{}
	for _, e := range m.entries() {
		ids[aws.ToString(e.MessageDeduplicationId)] = true
	}
	assert.Len(t, ids, 4, "each letter has an ID of its own")
	assert.True(t, ids[""] && ids["mine"])
}

func TestALetterLosesItsErrorButNeverItsSource(t *testing.T) {
	const limit = 4096
	m := newMock(t)
	m.attributes = map[string]string{"MaximumMessageSize": strconv.Itoa(limit)}
	m.maxBytes = limit
	dead, outcomes := newSender(t, m.config()).Endpoint("dead"), map[string]bool{}
	for room := 0; room < 1000; room += 20 {
		letter := letterOf(noise(limit-room), hex.EncodeToString(noise(300)))
		if err := put(t, dead, letter); err != nil {
			assert.ErrorIs(t, err, sqs.ErrTooLarge)
			outcomes["refused"] = true
			continue
		}
		m.locked(func() {
			e := m.sent[len(m.sent)-1]
			m.waiting = []types.Message{{MessageId: new("1"), ReceiptHandle: new("r"), Body: e.MessageBody, MessageAttributes: e.MessageAttributes}}
		})
		got := collect(t, sqs.Receive(m.config(), sqs.Subscription{Queue: "dead"}), 1)[0]
		require.Equal(t, letter.Value, got.Body)
		offset, _ := got.Attribute(delegate.HeaderSourceOffset)
		assert.Equal(t, "7", string(offset))
		text, _ := got.Attribute(delegate.HeaderErrorMessage)
		outcomes[strconv.Itoa(len(text))] = true
	}
	assert.Equal(t, map[string]bool{"refused": true, "0": true, "64": true, "600": true}, outcomes)
}
