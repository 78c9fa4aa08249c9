package sqs_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/sqs"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamtest"
)

const legacy = "AWS.SimpleQueueService."

// faults is the table of docs/sqs.md. A nil fault is an outage, which is tried again.
var faults = []struct {
	failure
	fault, kind error
}{
	{failure{status: 400, code: "RequestThrottled"}, nil, nil},
	{failure{status: 403, code: "RequestThrottled"}, nil, nil},
	{failure{status: 400, code: "ThrottlingException"}, nil, nil},
	{failure{status: 400, code: "KMS.ThrottlingException"}, nil, nil},
	{failure{status: 403, code: "OverLimit"}, nil, nil},
	{failure{status: 500, code: "InternalFailure"}, nil, nil},
	{failure{status: 503}, nil, nil},
	{failure{status: 400, code: "NeverHeardOf"}, nil, nil},
	{failure{status: 200, code: "InternalError"}, nil, nil},
	{failure{status: 200, code: "ThrottlingException", senderFault: true}, nil, nil},
	{failure{status: 200, code: "NeverHeardOf"}, nil, nil},

	{failure{status: 400, code: legacy + "NonExistentQueue"}, stream.ErrConfig, nil},
	{failure{status: 400, code: "QueueDoesNotExist"}, stream.ErrConfig, nil},
	{failure{status: 403, code: "AccessDenied"}, stream.ErrConfig, nil},
	{failure{status: 400, code: "AccessDeniedException"}, stream.ErrConfig, nil},
	{failure{status: 403, code: "InvalidClientTokenId"}, stream.ErrConfig, nil},
	{failure{status: 403, code: "SignatureDoesNotMatch"}, stream.ErrConfig, nil},
	{failure{status: 400, code: "ExpiredTokenException"}, stream.ErrConfig, nil},
	{failure{status: 400, code: "KmsDisabled"}, stream.ErrConfig, nil},
	{failure{status: 404}, stream.ErrConfig, nil},
	{failure{status: 200, code: "KMS.AccessDeniedException", senderFault: true}, stream.ErrConfig, nil},

	{failure{status: 400, code: legacy + "BatchRequestTooLong"}, delegate.ErrBadData, sqs.ErrTooLarge},
	{failure{status: 413}, delegate.ErrBadData, sqs.ErrTooLarge},
	{failure{200, "InvalidParameterValue", "Reason: Message must be shorter than 1024 bytes.", true}, delegate.ErrBadData, sqs.ErrTooLarge},
	{failure{status: 400, code: "InvalidParameterValue"}, delegate.ErrBadData, sqs.ErrRefused},
	{failure{status: 200, code: "InvalidMessageContents", senderFault: true}, delegate.ErrBadData, sqs.ErrRefused},
	{failure{status: 200, code: "NeverHeardOf", senderFault: true}, delegate.ErrBadData, sqs.ErrRefused},
}

func TestWhoseFaultASendIs(t *testing.T) {
	for _, row := range faults {
		t.Run(fmt.Sprint(row.status, " ", row.code), func(t *testing.T) {
			t.Parallel()
			m := newMock(t)
			sender, failures := newSender(t, m.config()), 4 // more than the SDK's own attempts
			m.failWith(func(action, body string) *failure {
				if action != "SendMessageBatch" || (body == "") == (row.status == 200) || row.fault == nil && failures == 0 {
					return nil
				}
				failures--
				return &row.failure
			})
			err := sender.SendMessage(t.Context(), &sqs.Message{Queue: "out", Body: []byte("a")})
			require.ErrorIs(t, err, row.fault)
			if row.fault == nil {
				assert.Len(t, m.entries(), 1)
				return
			}
			assert.NotErrorIs(t, err, delegate.ErrUnavailable)
			assert.True(t, row.kind == nil || errors.Is(err, row.kind), err)
			coded, ok := errors.AsType[broker.CodedError](err)
			require.True(t, ok)
			assert.True(t, row.code == "" || row.code == coded.ErrorType() || row.code == legacy+coded.ErrorType(), coded.ErrorType())
		})
	}
}

func TestWhatHasWorkedAndIsDeniedIsAnOutage(t *testing.T) {
	m := newMock(t)
	values := streamtest.NewOpenSource[[]byte]()
	values.Add([]byte("a"))
	err := sqs.Send(values.Stream(), newSender(t, m.config()), sqs.Encode("out", unchanged, nil)).Consume(func(context.Context, sqs.Result) error {
		m.failAll("SendMessageBatch", failure{status: 403, code: "ExpiredToken"})
		values.Add([]byte("b"))
		return nil
	}).Run(t.Context(), quiet)
	assert.ErrorIs(t, err, delegate.ErrUnavailable)
	assert.NotErrorIs(t, err, stream.ErrConfig)
	login, ok := errors.AsType[*observe.LoginError](err)
	require.True(t, ok, "a health check fails on this")
	assert.WithinDuration(t, time.Now(), login.Since, time.Minute)
}

func TestASendThatIsNeverConfirmed(t *testing.T) {
	m := newMock(t)
	m.failAll("SendMessageBatch", failure{status: 503})
	config := m.config()
	config.SendTimeout = 50 * time.Millisecond
	sender := newSender(t, config)
	err := sender.SendMessage(t.Context(), &sqs.Message{Queue: "out"})
	assert.ErrorIs(t, err, sqs.ErrUnconfirmed)
	assert.ErrorIs(t, err, delegate.ErrUnavailable)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, sender.SendMessage(ended, &sqs.Message{Queue: "out"}), delegate.ErrUnavailable)
	sender.Close()
	for _, queue := range []string{"out", "another"} {
		assert.ErrorIs(t, sender.SendMessage(t.Context(), &sqs.Message{Queue: queue}), stream.ErrSenderClosed)
	}
}

func TestWhoseFaultAReceiveIs(t *testing.T) {
	for _, row := range []struct {
		action string
		failure
		fault error
	}{
		{"GetQueueUrl", failure{status: 400, code: legacy + "NonExistentQueue"}, stream.ErrConfig},
		{"GetQueueUrl", failure{status: 503}, delegate.ErrUnavailable},
		{"GetQueueAttributes", failure{status: 403, code: "AccessDenied"}, stream.ErrConfig},
		{"ReceiveMessage", failure{status: 403, code: "AccessDenied"}, stream.ErrConfig},
		{"ReceiveMessage", failure{status: 400, code: "InvalidParameterValue"}, stream.ErrConfig},
		{"DeleteMessageBatch", failure{status: 403, code: "AccessDenied"}, stream.ErrConfig},
	} {
		t.Run(fmt.Sprint(row.action, " ", row.status), func(t *testing.T) {
			m := newMock(t)
			m.waiting = []types.Message{{MessageId: new("1"), ReceiptHandle: new("r"), Body: new("a")}}
			m.failAll(row.action, row.failure)
			err := sqs.Receive(m.config(), sqs.Subscription{Queue: "in"}).Run(t.Context(), quiet)
			assert.ErrorIs(t, err, row.fault)
			assert.ErrorContains(t, err, row.action)
		})
	}
}

func TestAServerThatIsNotThereAtTheStart(t *testing.T) {
	proxy := testenv.NewProxy(t, newMock(t).addr)
	proxy.Refuse()
	config := sqs.Config{AWS: testenv.LocalAWS(proxy.Addr())}
	assert.ErrorIs(t, sqs.Receive(config, sqs.Subscription{Queue: "in"}).Run(t.Context(), quiet), delegate.ErrUnavailable)
	assert.ErrorIs(t, newSender(t, config).Endpoint("dead").Check(t.Context()), delegate.ErrUnavailable)
}

func TestPartialFailuresBlameOnlyTheCulpritAndKeepAGroupsOrder(t *testing.T) {
	m, flaky := newMock(t), map[string]bool{"7": true, "23": true}
	m.failWith(func(_, body string) *failure {
		switch {
		case body == "15":
			return &failure{status: 200, code: "InvalidMessageContents", senderFault: true}
		case flaky[body]:
			delete(flaky, body)
			return &failure{status: 200, code: "InternalError"}
		}
		return nil
	})
	var bodies [][]byte
	for i := range 40 {
		bodies = append(bodies, []byte(strconv.Itoa(i)))
	}
	var confirmed []string
	require.NoError(t, sqs.Send(stream.FromSeq(slices.Values(bodies)), newSender(t, m.config()), sqs.Encode("out.fifo", unchanged, nil)).
		OnError(delegate.Skip()).Consume(func(_ context.Context, r sqs.Result) error {
		confirmed = append(confirmed, r.ID)
		return nil
	}).Run(t.Context(), quiet))
	assert.Len(t, confirmed, 39)
	assert.NotContains(t, confirmed, "15")

	var lastCopies []string // A message that has overtaken another is sent again behind it.
	for _, e := range m.entries() {
		lastCopies = append(slices.DeleteFunc(lastCopies, func(b string) bool { return b == *e.MessageBody }), *e.MessageBody)
	}
	assert.Equal(t, confirmed, lastCopies)
}

func TestAMessageThatCannotBeSentTwiceOvertakesNoOther(t *testing.T) {
	for name, byContent := range map[string]bool{"the queue deduplicates by content": true, "it has an ID": false} {
		t.Run(name, func(t *testing.T) {
			m, failed := newMock(t), map[string]bool{}
			m.attributes = map[string]string{"ContentBasedDeduplication": strconv.FormatBool(byContent)}
			m.failWith(func(_, body string) *failure {
				if failed[body] || body != "b" && body != "e" {
					return nil
				}
				failed[body] = true
				return &failure{status: 200, code: "InternalError"}
			})
			bodies := strings.Split("abcdefgh", "")
			require.NoError(t, sqs.Send(stream.FromSeq(slices.Values(bodies)), newSender(t, m.config()), func(body string) (*sqs.Message, error) {
				if byContent {
					return &sqs.Message{Queue: "out.fifo", Body: []byte(body)}, nil
				}
				return &sqs.Message{Queue: "out.fifo", Body: []byte(body), DeduplicationID: body}, nil
			}).Run(t.Context(), quiet))

			var arrived []string // SQS would keep only the first copy of each.
			for _, e := range m.entries() {
				arrived = append(arrived, *e.MessageBody)
			}
			assert.Equal(t, bodies, arrived)
		})
	}
}
