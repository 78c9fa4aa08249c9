package sqs

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/sqs/internal/lease"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// maxHiding is the longest that a message is hidden at one go. SQS refuses to hide one beyond 12 hours from its delivery.
const maxHiding = 11 * time.Hour

// Subscription says what to receive.
type Subscription struct {
	Queue string `env:"QUEUE"`
	// OnNack says what becomes of a nack that no delegator has taken: broker.NackEmit, the default,
	// ends the subscription, and broker.NackRequeue makes the message visible again.
	OnNack broker.NackMode `env:"ON_NACK"`
	// VisibilityTimeout takes the place of the queue's, and is renewed for as long as a message is in hand. So
	// it is how long the messages of a dead process stay away, and no limit on a step. The default is 30 s.
	VisibilityTimeout time.Duration `env:"VISIBILITY_TIMEOUT"`
	// WaitTime is how long a poll waits for a message, from 1 s to 20 s. A stop waits for the open polls, since
	// SQS may hand messages to one that was given up. The default is 2 s.
	WaitTime time.Duration `env:"WAIT_TIME"`
	// Lanes is how many groups of a FIFO queue are worked on at once. The default is 16. A standard queue has one lane.
	Lanes int `env:"LANES"`
	// MessagesPerPoll is from 1 to 10. The default is 10 on a standard queue. On a FIFO queue it is 1, because
	// a message that goes back takes those of its group with it, and each of them loses a delivery.
	MessagesPerPoll int `env:"MESSAGES_PER_POLL"`
	// MaxInFlight bounds the messages that have been received and not deleted. Open batches are flushed
	// when it is reached. The default is 1,000.
	MaxInFlight int `env:"MAX_IN_FLIGHT"`
	// MaxBufferedBytes bounds them by size. Each counts twice, since the steps get a copy. The default is 32 MiB.
	MaxBufferedBytes int `env:"MAX_BUFFERED_BYTES"`
	// CrashNotes is where the crash guard keeps its notes, such as a directory.New(path). The default
	// is the dead-letter directory of the stream's policies. With neither, there is no guard.
	CrashNotes broker.Files `env:"-" json:"-"`
}

func (s Subscription) check() error {
	switch {
	case s.Queue == "":
		return configError("Subscription.Queue is not set")
	case s.OnNack != broker.NackEmit && s.OnNack != broker.NackRequeue:
		return configError("Subscription.OnNack is %v; SQS cannot reject a message, so use emit or requeue", s.OnNack)
	case s.VisibilityTimeout != 0 && (s.VisibilityTimeout < time.Second || s.VisibilityTimeout > time.Hour):
		return configError("Subscription.VisibilityTimeout is %v; it must be from 1 s to 1 h, and is renewed for a step that takes longer", s.VisibilityTimeout)
	case s.WaitTime != 0 && (s.WaitTime < time.Second || s.WaitTime > 20*time.Second):
		return configError("Subscription.WaitTime is %v; it must be from 1 s to 20 s", s.WaitTime)
	case s.MessagesPerPoll < 0 || s.MessagesPerPoll > maxEntries:
		return configError("Subscription.MessagesPerPoll is %d; it must be from 1 to 10", s.MessagesPerPoll)
	case s.Lanes < 0 || s.Lanes > 1000 || s.MaxInFlight < 0 || s.MaxBufferedBytes < 0:
		return configError("Subscription.Lanes must be from 1 to 1,000, and MaxInFlight and MaxBufferedBytes must not be negative")
	}
	return nil
}

// Receive returns the stream of a queue's messages. A standard queue has one lane, and no order. A FIFO queue has
// several lanes, each of which works on one group at a time and keeps its order.
//
// A message is deleted once it has been processed, skipped or moved, and stays invisible until then.
// A queue that cannot be reached at the start is an error. After that, Receive keeps trying, and shows
// the outage in the stream's status.
func Receive(config Config, subscription Subscription) stream.Stream[*Message] {
	return stream.FromSource(func() broker.Source[*Message] {
		past := new(broker.History[string])
		return func(ctx context.Context, out *broker.Outlet[*Message]) error {
			if err := subscription.check(); err != nil {
				return err
			}
			c, err := newClient(config, past)
			if err != nil {
				return err
			}
			defer c.close()
			q, err := c.find(ctx, subscription.Queue)
			if err != nil {
				return err
			}
			return (&receiver{client: c, queue: q}).run(ctx, out, subscription)
		}
	})
}

// receiver is one subscription of a stream.
type receiver struct {
	*client
	queue       queue
	hide, wait  time.Duration
	maxReceives atomic.Int64 // of the queue's redrive policy, which may change
	copies      *outbox      // takes the messages that replace those with few deliveries left
}

func (r *receiver) run(ctx context.Context, out *broker.Outlet[*Message], s Subscription) error {
	r.hide, r.wait = cmp.Or(s.VisibilityTimeout, 30*time.Second), cmp.Or(s.WaitTime, 2*time.Second)
	r.maxReceives.Store(int64(r.queue.maxReceives))
	r.copies = r.newOutbox(r.queue, broker.CloseTimeout)
	defer r.copies.Close()
	leased := lease.Queue[*Message]{
		Info:  lane.Info{System: system, Server: r.server, Topic: r.queue.name, Partition: -1},
		Lanes: 1, Lease: r.hide, OnNack: s.OnNack, CrashNotes: s.CrashNotes,
		PerPoll: cmp.Or(s.MessagesPerPoll, maxEntries), PerRequest: maxEntries, Requests: r.MaxRequests,
		MaxMessages: cmp.Or(s.MaxInFlight, 1000), MaxBytes: cmp.Or(s.MaxBufferedBytes, 32<<20),
		Receive: r.receive, Delete: r.delete, Extend: r.extend, Backlog: r.backlog, Replace: r.replace,
		Clone: (*Message).clone, Source: (*Message).Source,
	}
	if r.queue.fifo {
		leased.Ordered, leased.Lanes, leased.PerPoll = true, cmp.Or(s.Lanes, 16), cmp.Or(s.MessagesPerPoll, 1)
	}
	reads := func(to delegate.Destination) bool { return to.Cluster == r.queue.cluster && to.Topic == r.queue.name }
	return leased.Consume(ctx, out, delegate.Subscription{Reads: reads})
}

func (r *receiver) receive(ctx context.Context, n int) ([]lease.Message[*Message], error) {
	ctx, cancel := context.WithTimeout(ctx, r.wait+r.ConnectTimeout)
	defer cancel()
	in := &awssqs.ReceiveMessageInput{
		QueueUrl: &r.queue.url, MaxNumberOfMessages: int32(n), VisibilityTimeout: seconds(r.hide), WaitTimeSeconds: seconds(r.wait),
		MessageAttributeNames: []string{"All"}, MessageSystemAttributeNames: []types.MessageSystemAttributeName{"All"},
	}
	if r.queue.fifo {
		in.ReceiveRequestAttemptId = new(rand.Text()) // If the answer is lost, the SDK's next attempt gets the same messages.
	}
	out, err := r.sdk.ReceiveMessage(ctx, in)
	if err = r.judge("ReceiveMessage", r.queue.name, err); err != nil {
		return nil, err
	}
	leased := make([]lease.Message[*Message], len(out.Messages))
	for i, received := range out.Messages {
		m := decode(received, r.queue.name)
		leased[i] = lease.Message[*Message]{Value: m, Receipt: aws.ToString(received.ReceiptHandle), Group: m.GroupID}
	}
	return leased, nil
}

func (r *receiver) delete(ctx context.Context, receipts []string, answer func(int, struct{}, error)) error {
	const action = "DeleteMessageBatch"
	entries := make([]types.DeleteMessageBatchRequestEntry, len(receipts))
	for i := range receipts {
		entries[i].Id, entries[i].ReceiptHandle = &entryIDs[i], &receipts[i]
	}
	out, err := r.sdk.DeleteMessageBatch(ctx, &awssqs.DeleteMessageBatchInput{QueueUrl: &r.queue.url, Entries: entries})
	if err != nil {
		return r.judge(action, r.queue.name, err)
	}
	for _, s := range out.Successful {
		answer(indexOf(s.Id), struct{}{}, nil)
	}
	judgeEntries(r.client, action, r.queue.name, len(entries), out.Failed, answer)
	return nil
}

func (r *receiver) extend(ctx context.Context, extensions []lease.Extension, answer func(int, struct{}, error)) error {
	const action = "ChangeMessageVisibilityBatch"
	entries := make([]types.ChangeMessageVisibilityBatchRequestEntry, len(extensions))
	for i, e := range extensions {
		entries[i].Id, entries[i].ReceiptHandle, entries[i].VisibilityTimeout = &entryIDs[i], &e.Receipt, seconds(min(e.For, maxHiding))
	}
	out, err := r.sdk.ChangeMessageVisibilityBatch(ctx, &awssqs.ChangeMessageVisibilityBatchInput{QueueUrl: &r.queue.url, Entries: entries})
	if err != nil {
		return r.judge(action, r.queue.name, err)
	}
	for _, s := range out.Successful {
		answer(indexOf(s.Id), struct{}{}, nil)
	}
	judgeEntries(r.client, action, r.queue.name, len(entries), out.Failed, answer)
	return nil
}

func (r *receiver) backlog(ctx context.Context) (int64, error) {
	q, err := r.describe(ctx, r.queue)
	if err == nil {
		r.maxReceives.Store(int64(q.maxReceives))
	}
	return q.visible, err
}

// replace sends a copy of a message that has used more than half of its deliveries. On a FIFO queue, where
// the copy goes to the end of its group, it does so only if the next delivery would be to the dead-letter queue.
func (r *receiver) replace(ctx context.Context, m *Message, done func(error)) bool {
	limit := int(r.maxReceives.Load())
	if limit == 0 || m.receives() <= limit/2 || r.queue.fifo && m.receives() < limit {
		return false
	}
	r.copies.send(ctx, m, true, broker.NewPromise(func(_ Result, err error) { done(err) }))
	return true
}
