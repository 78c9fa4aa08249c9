package sqs_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/sqs"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/streamenv"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestMistakesInTheSettings(t *testing.T) {
	m := newMock(t)
	noCredentials := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return aws.Credentials{}, errors.New("none") })
	for want, change := range map[string]func(*sqs.Config, *sqs.Subscription){
		"Config.Endpoint":           func(c *sqs.Config, _ *sqs.Subscription) { c.Endpoint = m.addr },
		"without credentials":       func(c *sqs.Config, _ *sqs.Subscription) { c.Endpoint = "http://me:secret@" + m.addr },
		"must not be negative":      func(c *sqs.Config, _ *sqs.Subscription) { c.SendTimeout = -1 },
		"Config.Profile":            func(c *sqs.Config, _ *sqs.Subscription) { c.Profile = "other" },
		"no region is set":          func(c *sqs.Config, _ *sqs.Subscription) { c.AWS.Region = "" },
		"find AWS credentials":      func(c *sqs.Config, _ *sqs.Subscription) { c.AWS.Credentials = noCredentials },
		"Subscription.Queue":        func(_ *sqs.Config, s *sqs.Subscription) { s.Queue = "" },
		"not the name, the URL or":  func(_ *sqs.Config, s *sqs.Subscription) { s.Queue = "orders.dlq" },
		"not in the region":         func(_ *sqs.Config, s *sqs.Subscription) { s.Queue = "arn:aws:sqs:local-test-2:1:in" },
		"cannot reject":             func(_ *sqs.Config, s *sqs.Subscription) { s.OnNack = broker.NackReject },
		"VisibilityTimeout is 30ns": func(_ *sqs.Config, s *sqs.Subscription) { s.VisibilityTimeout = 30 },
		"WaitTime is 21s":           func(_ *sqs.Config, s *sqs.Subscription) { s.WaitTime = 21 * time.Second },
		"MessagesPerPoll is 11":     func(_ *sqs.Config, s *sqs.Subscription) { s.MessagesPerPoll = 11 },
		"MaxInFlight":               func(_ *sqs.Config, s *sqs.Subscription) { s.MaxInFlight = -1 },
	} {
		config, subscription := m.config(), sqs.Subscription{Queue: "in"}
		change(&config, &subscription)
		err := sqs.Receive(config, subscription).Run(t.Context(), quiet)
		require.ErrorIs(t, err, stream.ErrConfig, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestSettingsComeFromTheEnvironment(t *testing.T) {
	first, second := newMock(t), newMock(t)
	testenv.SetLocalAWSEnv(t, first.addr)
	require.NoError(t, newSender(t, sqs.Config{}).Endpoint("dead").Check(t.Context()))
	assert.Regexp(t, "made-up-key/.*/local-test-1/", first.last("GetQueueUrl").authorization)

	for name, value := range map[string]string{
		"ENDPOINT": "http://" + second.addr, "REGION": "local-test-2", "QUEUE": " in ", "ON_NACK": "requeue", "MAX_BUFFERED_BYTES": "1MiB",
	} {
		t.Setenv("APP_"+name, value)
	}
	settings, err := streamenv.Load[struct {
		SQS   sqs.Config
		Input sqs.Subscription
	}]("APP_")
	require.NoError(t, err)
	assert.Equal(t, sqs.Subscription{Queue: "in", OnNack: broker.NackRequeue, MaxBufferedBytes: 1 << 20}, settings.Input)
	require.NoError(t, newSender(t, settings.SQS).Endpoint("dead").Check(t.Context()))
	assert.Contains(t, second.last("GetQueueUrl").authorization, "/local-test-2/")

	_, err = sqs.NewSender(sqs.Config{Profile: "mistyped"})
	assert.ErrorIs(t, err, stream.ErrConfig)
	require.NoError(t, os.Unsetenv("AWS_REGION"))
	_, err = sqs.NewSender(sqs.Config{})
	assert.ErrorContains(t, err, "set Config.Region or AWS_REGION")
}

func TestAQueueIsNamedInThreeWays(t *testing.T) {
	m := newMock(t)
	sender, url := newSender(t, m.config()), "http://"+m.addr+"/1/dead"
	for _, address := range []string{url, "dead", "arn:aws:sqs:local-test-1:42:dead"} {
		endpoint := sender.Endpoint(address)
		require.NoError(t, endpoint.Check(t.Context()))
		assert.Equal(t, "dead", endpoint.Destination().Topic)
		assert.Equal(t, url, m.last("GetQueueAttributes").QueueUrl)
		assert.Equal(t, address == url, m.last("GetQueueUrl").QueueName == "", "a URL needs no right to look it up")
	}
	assert.Equal(t, "42", m.last("GetQueueUrl").QueueOwnerAWSAccountId)
}

func TestSendChecksItsSenderAndItsQueueFirst(t *testing.T) {
	m, values := newMock(t), streamtest.NewOpenSource[[]byte]()
	values.Add([]byte("a"))
	m.failAll("GetQueueUrl", failure{status: 400, code: "QueueDoesNotExist"})
	for _, sender := range []sqs.Publisher{nil, (*sqs.Sender)(nil), newSender(t, m.config())} {
		assert.ErrorIs(t, sqs.Send(values.Stream(), sender, sqs.Encode("out", unchanged, nil)).Run(t.Context(), quiet), stream.ErrConfig)
	}
	fake := streamtest.NewSender[*sqs.Message]("default")
	assert.Equal(t, []sqs.Result{{Queue: "out"}}, collect(t, sqs.Send(values.Stream(), fake, sqs.Encode("out", unchanged, nil)), 1))
}
