package sqs_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/sqs"
	"github.com/aloestream/aloe/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = stream.WithLogger(slog.New(slog.DiscardHandler))

func unchanged(body []byte) ([]byte, error) { return body, nil }

// failure is an error of SQS. It is that of each entry if its status is 200, and otherwise that of the request.
type failure struct {
	status        int
	code, message string
	senderFault   bool
}

// mock is a server that confirms what it is sent, or gives the errors that the emulator cannot.
type mock struct {
	addr string

	mu sync.Mutex
	// fail, if set, returns the failure of a request or an entry, or nil.
	fail       func(action, body string) *failure
	attributes map[string]string
	maxBytes   int // of a body and its envelope, if set
	waiting    []types.Message
	sent       []types.SendMessageBatchRequestEntry
	requests   map[string]mockRequest // the last of each action
}

type mockRequest struct {
	QueueName, QueueOwnerAWSAccountId, QueueUrl string
	Entries                                     []types.SendMessageBatchRequestEntry
	authorization                               string
}

func newMock(t *testing.T) *mock {
	m := &mock{requests: map[string]mockRequest{}}
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	m.addr = server.Listener.Addr().String()
	return m
}

func (m *mock) config() sqs.Config { return sqs.Config{AWS: testenv.LocalAWS(m.addr)} }

func (m *mock) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *mock) failWith(fail func(action, body string) *failure) { m.locked(func() { m.fail = fail }) }

func (m *mock) failAll(action string, f failure) {
	m.failWith(func(given, _ string) *failure {
		if given != action {
			return nil
		}
		return &f
	})
}

func (m *mock) entries() (sent []types.SendMessageBatchRequestEntry) {
	m.locked(func() { sent = m.sent })
	return sent
}

func (m *mock) last(action string) (r mockRequest) {
	m.locked(func() { r = m.requests[action] })
	return r
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	type object = map[string]any
	action, request := strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS."), mockRequest{authorization: r.Header.Get("Authorization")}
	body, _ := io.ReadAll(r.Body)
	_ = json.Unmarshal(body, &request)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests[action] = request
	failureOf := func(body string) *failure {
		if m.fail == nil {
			return nil
		}
		return m.fail(action, body)
	}
	if f := failureOf(""); f != nil && f.status != http.StatusOK {
		if f.code != "" {
			w.Header().Set("X-Amzn-Query-Error", f.code+";Sender")
		}
		w.WriteHeader(f.status)
		_ = json.NewEncoder(w).Encode(object{"__type": f.code, "message": f.message})
		return
	}
	answer := object{"QueueUrl": "http://" + m.addr + "/1/" + request.QueueName, "Attributes": m.attributes}
	if action == "ReceiveMessage" {
		answer["Messages"], m.waiting = m.waiting, nil
		time.Sleep(time.Millisecond)
	}
	var successful, failed []object
	for _, e := range request.Entries {
		text := aws.ToString(e.MessageBody)
		f := failureOf(text)
		if m.maxBytes > 0 && len(text)+len(e.MessageAttributes["aloe-envelope"].BinaryValue) > m.maxBytes {
			f = &failure{code: "InvalidParameterValue", message: "Message must be shorter", senderFault: true}
		}
		if f != nil {
			failed = append(failed, object{"Id": e.Id, "Code": f.code, "Message": f.message, "SenderFault": f.senderFault})
		} else if successful = append(successful, object{"Id": e.Id, "MessageId": e.MessageBody}); e.MessageBody != nil {
			m.sent = append(m.sent, e)
		}
	}
	answer["Successful"], answer["Failed"] = successful, failed
	_ = json.NewEncoder(w).Encode(answer)
}

func newSender(t *testing.T, config sqs.Config) *sqs.Sender {
	sender, err := sqs.NewSender(config)
	require.NoError(t, err)
	t.Cleanup(sender.Close)
	return sender
}

// collect runs a stream until it has yielded n values.
func collect[T any](t *testing.T, s stream.Stream[T], n int) (values []T) {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var mu sync.Mutex
	require.NoError(t, s.Consume(func(_ context.Context, v T) error {
		mu.Lock()
		defer mu.Unlock()
		if values = append(values, v); len(values) == n {
			stop()
		}
		return nil
	}).Run(ctx, quiet))
	assert.Len(t, values, n)
	return values
}
