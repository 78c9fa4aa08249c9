package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go/middleware"
	"golang.org/x/sync/errgroup"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/sqs"
	"github.com/aloestream/aloe/stream"
)

func sqsCase() benchCase {
	const n = 10 * thousand
	return benchCase{
		name: "sqs", title: "Relay between SQS queues", broker: elasticMQ, time: 48 * time.Second,
		contenders:  []contender{relayingSQS("aws-sdk", n, bareSQS), relayingSQS("aloe", n, aloeSQS)},
		comparisons: []comparison{ratio("Relay between SQS queues", "Throughput against bare loops on the AWS SDK", rate, "aloe", "aws-sdk").atLeast(0.9)},
	}
}

func startElasticMQ(ctx context.Context, versions map[string]string) (*testenv.ElasticMQ, error) {
	versions["ElasticMQ"] = pomVersion("../internal/testenv/java/elasticmq.pom.xml", "elasticmq-server_2.13")
	return testenv.StartElasticMQ(ctx, true)
}

// sqsBody is text, since SQS takes nothing else.
func sqsBody(id int) []byte { return appendProse(fmt.Appendf(nil, "%08d", id), id, 192) }

// relayingSQS returns a contender whose clock runs from the first poll until its last message is deleted.
func relayingSQS(name string, n int, relay func(context.Context, *aws.Config, job) error) contender {
	return contender{name: name, n: n, stage: stageSQS, run: func(ctx context.Context, j job, m *meter) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		var deleted atomic.Int64
		clock := func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
			if _, isPoll := in.Parameters.(*awssqs.ReceiveMessageInput); isPoll {
				m.start()
			}
			out, metadata, err := next.HandleInitialize(ctx, in)
			if answer, ok := out.Result.(*awssqs.DeleteMessageBatchOutput); ok && deleted.Add(int64(len(answer.Successful))) == int64(j.N) {
				m.stop()
				stop()
			}
			return out, metadata, err
		}
		config := testenv.LocalAWS(j.Broker)
		config.APIOptions = append(config.APIOptions, func(stack *middleware.Stack) error {
			return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("clock", clock), middleware.Before)
		})
		if err := relay(ctx, config, j); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}}
}

func stageSQS(ctx context.Context, s *session, j job) (_ sample, err error) {
	j.Broker = s.sqs.Addr
	admin, config := s.sqs.Client(), sqs.Config{AWS: testenv.LocalAWS(j.Broker)}
	for suffix, url := range map[string]*string{"in": &j.In, "out": &j.Out} {
		made, failure := admin.CreateQueue(ctx, &awssqs.CreateQueueInput{QueueName: new(j.ID + "-" + suffix)})
		if failure != nil {
			return sample{}, failure
		}
		*url = *made.QueueUrl
		defer func() {
			_, failure := admin.DeleteQueue(ctx, &awssqs.DeleteQueueInput{QueueUrl: url})
			err = errors.Join(err, failure)
		}()
	}
	sender, err := sqs.NewSender(config)
	if err != nil {
		return sample{}, err
	}
	defer sender.Close()
	var want, got tally
	if err := sqs.Send(stream.FromSeq(upTo(j.N)), sender, func(id int) (*sqs.Message, error) {
		want.addMessage(nil, sqsBody(id))
		return &sqs.Message{Queue: j.In, Body: sqsBody(id)}, nil
	}).Run(ctx); err != nil {
		return sample{}, fmt.Errorf("fill the queue: %w", err)
	}
	r, err := spawn(ctx, j)
	if err != nil {
		return sample{}, err
	}
	reading, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	if err := sqs.Receive(config, sqs.Subscription{Queue: j.Out, WaitTime: time.Second}).Consume(func(_ context.Context, m *sqs.Message) error {
		if got.addMessage(nil, m.Body); got.Count == want.Count {
			stop()
		}
		return nil
	}).Run(reading); err != nil {
		return sample{}, err
	}
	return r.sample, want.check("the output", got)
}

func aloeSQS(ctx context.Context, local *aws.Config, j job) error {
	config := sqs.Config{AWS: local}
	sender, err := sqs.NewSender(config)
	if err != nil {
		return err
	}
	defer sender.Close()
	return sqs.Send(sqs.Receive(config, sqs.Subscription{Queue: j.In, WaitTime: time.Second}), sender, func(m *sqs.Message) (*sqs.Message, error) {
		return &sqs.Message{Queue: j.Out, Body: m.Body, Attributes: m.Attributes}, nil
	}).Run(ctx)
}

// bareSQS has as many loops as Aloe has polls. Each deletes its ten messages once their copies are confirmed.
func bareSQS(ctx context.Context, config *aws.Config, j job) error {
	const loops = 16
	config.HTTPClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: loops}}
	client := awssqs.NewFromConfig(*config)
	group, ctx := errgroup.WithContext(ctx)
	for range loops {
		group.Go(func() (err error) {
			for err == nil {
				err = relayOnePoll(ctx, client, j)
			}
			return err
		})
	}
	return group.Wait()
}

func relayOnePoll(ctx context.Context, client *awssqs.Client, j job) error {
	polled, err := client.ReceiveMessage(ctx, &awssqs.ReceiveMessageInput{
		QueueUrl: &j.In, MaxNumberOfMessages: 10, WaitTimeSeconds: 1, MessageAttributeNames: []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameApproximateReceiveCount},
	})
	if err != nil || len(polled.Messages) == 0 {
		return err
	}
	sends, deletes := &awssqs.SendMessageBatchInput{QueueUrl: &j.Out}, &awssqs.DeleteMessageBatchInput{QueueUrl: &j.In}
	for i, m := range polled.Messages {
		id := new(strconv.Itoa(i))
		sends.Entries = append(sends.Entries, types.SendMessageBatchRequestEntry{Id: id, MessageBody: m.Body, MessageAttributes: m.MessageAttributes})
		deletes.Entries = append(deletes.Entries, types.DeleteMessageBatchRequestEntry{Id: id, ReceiptHandle: m.ReceiptHandle})
	}
	sent, err := client.SendMessageBatch(ctx, sends)
	if err != nil {
		return err
	}
	if len(sent.Failed) > 0 {
		return fmt.Errorf("%d sends failed", len(sent.Failed))
	}
	_, err = client.DeleteMessageBatch(ctx, deletes)
	return err
}
