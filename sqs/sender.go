package sqs

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/sqs/internal/batch"
	"github.com/aloestream/aloe/stream/broker"
)

// Sender sends messages to any queues of its region, up to ten in a request. On a FIFO queue each group keeps
// the order in which the sender was given it. It is safe for concurrent use.
type Sender struct {
	client   *client
	outboxes outboxes
}

// NewSender checks the configuration and returns a sender, which connects on first use. The caller must close it.
func NewSender(config Config) (*Sender, error) {
	c, err := newClient(config, new(broker.History[string]))
	if err != nil {
		return nil, err
	}
	return &Sender{client: c, outboxes: outboxes{client: c}}, nil
}

// SendMessage sends m and waits for its confirmation, or until ctx ends. It fits delegate.Sending. The
// error says whose fault it is, so a step that returns it does not have its message skipped for an outage.
func (s *Sender) SendMessage(ctx context.Context, m *Message) error {
	_, err := route{sender: s}.SendAlone(ctx, m)
	if err != nil && ctx.Err() != nil {
		return delegate.Unavailable(err)
	}
	return err
}

// Endpoint returns a queue that messages from any broker can be moved to. It does no work until it is used.
//
// A letter keeps its payload, its key and its headers whatever their bytes and number, and is compressed if it
// would not fit. If it still does not, it loses the text of its error. It is refused rather than lose its source.
func (s *Sender) Endpoint(queue string) delegate.Endpoint {
	convert := func(m alo.Message) *Message {
		return &Message{Queue: queue, Key: m.Key, Body: m.Value, Attributes: attributesOf(m.Headers)}
	}
	return broker.NewEndpoint(route{sender: s, queue: queue, moves: true}, convert, func() delegate.Destination {
		to := delegate.Destination{System: system, Server: s.client.server, Topic: nameOf(queue)}
		if o, ok := s.outboxes.known(queue); ok {
			to.Cluster = o.queue.cluster
		}
		return to
	}, broker.KeepSource())
}

// Close refuses further sends, and waits up to 5 s for the pending ones. The sends that are left, and all
// later ones, fail with stream.ErrSenderClosed. It may be called more than once.
func (s *Sender) Close() {
	s.outboxes.close()
	s.client.close()
}

// outbox has the messages that are on their way to one queue.
type outbox struct {
	*batch.Batcher[types.SendMessageBatchRequestEntry, Result]
	client *client
	queue  queue
}

func (c *client) newOutbox(q queue, timeout time.Duration) *outbox {
	o := &outbox{client: c, queue: q}
	o.Batcher = batch.New(batch.Limits{Entries: maxEntries, Bytes: maxBytes, Requests: c.MaxRequests, Timeout: timeout}, o.request)
	return o
}

func (o *outbox) send(ctx context.Context, m *Message, moved bool, promise broker.Promise[Result]) {
	switch entry, size, err := m.encode(o.queue, moved, alo.Propagated(ctx)); {
	case err != nil:
		promise.Resolve(Result{}, err)
	case m.DeduplicationID != "" || entry.MessageDeduplicationId == nil: // no random ID, so a FIFO queue would drop a second copy
		o.SendOnce(ctx, entry, m.fifoGroup(), size, promise)
	default:
		o.Send(ctx, entry, m.fifoGroup(), size, promise)
	}
}

func (o *outbox) request(ctx context.Context, entries []types.SendMessageBatchRequestEntry, answer func(int, Result, error)) error {
	const action = "SendMessageBatch"
	for i := range entries {
		entries[i].Id = &entryIDs[i]
	}
	out, err := o.client.sdk.SendMessageBatch(ctx, &awssqs.SendMessageBatchInput{QueueUrl: &o.queue.url, Entries: entries})
	if err != nil {
		return o.client.judge(action, o.queue.name, err)
	}
	for _, s := range out.Successful {
		answer(indexOf(s.Id), Result{Queue: o.queue.name, ID: aws.ToString(s.MessageId), SequenceNumber: aws.ToString(s.SequenceNumber)}, nil)
	}
	judgeEntries(o.client, action, o.queue.name, len(entries), out.Failed, answer)
	return nil
}
