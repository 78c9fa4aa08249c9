package dlq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/sqs"
	"github.com/aloestream/aloe/stream/broker"
)

const systemSQS = "sqs"

// newSQSTarget takes the zero config for none, so that no replay goes to whichever account the machine happens to have.
func newSQSTarget(r Replay) (*queueTarget, error) {
	t := &queueTarget{unset: NeedsSQS, needs: "Replay.SQS", isMissing: func(err error) bool {
		coded, ok := errors.AsType[broker.CodedError](err)
		return ok && (coded.ErrorType() == "QueueDoesNotExist" || coded.ErrorType() == "NonExistentQueue")
	}}
	if r.SQS == (sqs.Config{}) {
		return t, nil
	}
	sender, err := sqs.NewSender(r.SQS)
	t.sender = sender
	return t, err
}

// SQSQueue is a queue in which dead letters wait.
type SQSQueue struct {
	Broker sqs.Config
	// Name may also be the queue's URL or ARN.
	Name string
	// Idle is how long SQS must hand out nothing for the queue to count as empty. The default is [DefaultIdle].
	Idle time.Duration
}

// DrainSQS is [Drain] for a queue. A message that a redrive policy has moved there gets failure
// headers, so that it can be replayed to the queue that it came from.
func DrainSQS(ctx context.Context, from SQSQueue, to delegate.Endpoint) (int64, error) {
	return drain(ctx, sqs.Receive(from.Broker, sqs.Subscription{Queue: from.Name, WaitTime: time.Second}), from.Idle, to, explainRedrive)
}

// explainRedrive returns the letter for a message that a redrive policy has moved, and any other message as it is.
func explainRedrive(m *sqs.Message, received alo.Message) alo.Message {
	arn := m.System["DeadLetterQueueSourceArn"]
	if arn == "" {
		return received
	}
	source := received
	source.Topic = arn[strings.LastIndex(arn, ":")+1:]
	// SQS goes on counting in the dead-letter queue, so the earlier deliveries are those that failed.
	cause := fmt.Errorf("dead-lettered by the redrive policy of %s after %d deliveries", arn, received.Redeliveries)
	return brokersLetter(delegate.Failure{Err: cause, Attempts: received.Redeliveries, Source: &source}, "maxReceiveCount in "+source.Topic, received.Position)
}
