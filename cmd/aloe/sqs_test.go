//go:build integration

package main

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/sqs"
)

func TestLettersComeFromSQSAndGoBack(t *testing.T) {
	w, server := newDirectory(t), testenv.NewElasticMQ(t)
	testenv.SetLocalAWSEnv(t, server.Addr)
	config, endpoint := sqs.Config{AWS: testenv.LocalAWS(server.Addr)}, "http://"+server.Addr
	dead := server.NewQueue(t)
	orders := server.NewQueue(t, "RedrivePolicy", server.RedrivePolicy(dead, 2))
	sender, err := sqs.NewSender(config)
	require.NoError(t, err)
	defer sender.Close()
	tenant := sqs.Attribute{Name: "tenant", Value: []byte("7"), Type: "Number"}
	for body, queue := range map[string]string{"bare": dead, "redriven": orders, "moved": orders} {
		require.NoError(t, sender.SendMessage(t.Context(), &sqs.Message{Queue: queue, Body: []byte(body), Attributes: []sqs.Attribute{tenant}}))
	}
	w.store(alo.Position{System: "sqs", Topic: "gone", Partition: -1, Offset: -1}, 0, 1)

	assert.Contains(t, w.run(exitUsage, "drain", "--sqs-queue", dead), "give --sqs-region")
	assert.Contains(t, w.run(exitUsage, "drain", "--sqs-queue", "mistyped", "--sqs-endpoint", endpoint), "does not exist")

	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	errMove, received := errors.New("no price"), sqs.Receive(config, sqs.Subscription{Queue: orders, WaitTime: time.Second})
	ended := make(chan error, 1)
	go func() {
		ended <- received.Consume(func(_ context.Context, m *sqs.Message) error {
			if string(m.Body) == "moved" {
				return errMove
			}
			return errors.New("for the broker")
		}).OnError(delegate.MoveTo(sender.Endpoint(dead)).ApplyTo(delegate.Is(errMove)), delegate.Requeue().WithInterval(time.Millisecond)).Run(ctx)
	}()
	for len(w.exported()) < 4 {
		require.NoError(t, ctx.Err())
		require.Regexp(t, "Moved|Nothing", w.run(0, "drain", "--sqs-queue", dead, "--sqs-endpoint", endpoint, "--idle", "2s"))
	}
	stop()
	require.NoError(t, <-ended)
	byValue := map[string]dlq.Letter{}
	for _, l := range w.exported() {
		byValue[string(l.Value)] = l
	}
	redriven, moved := byValue["redriven"], byValue["moved"]
	require.NotNil(t, redriven.Source)
	assert.Equal(t, []string{"sqs", orders, "maxReceiveCount in " + orders}, []string{redriven.Source.System, redriven.Source.Topic, redriven.Reason})
	assert.Equal(t, []string{orders, "no price"}, []string{moved.Source.Topic, moved.Error})
	assert.Contains(t, byValue["bare"].Headers, alo.Header{Key: dlq.HeaderDrainedFrom, Value: []byte(dead)})

	assert.Contains(t, w.run(0, "replay"), "they came from SQS; add --sqs-region")
	assert.Contains(t, w.run(exitUsage, "replay", "--to-sqs", orders), "needs --sqs-region")
	t.Setenv("ALOE_SQS_ENDPOINT", endpoint)
	assert.Contains(t, w.run(0, "replay", "--source", "gone"), "does not exist")
	assert.Contains(t, w.run(exitUsage, "replay", "--to-sqs", "mistyped"), `there is no queue "mistyped"`)
	assert.Contains(t, w.run(0, "replay", "--source", orders, "--yes"), "Sent 2 dead letters")
	assert.Contains(t, w.run(0, "replay", "--unknown-source", "--to-sqs", orders, "--yes"), "Sent 1 dead letter")

	ctx, stop = context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var back []string
	require.NoError(t, received.Consume(func(_ context.Context, m *sqs.Message) error {
		replays, _ := m.Attribute(dlq.HeaderReplayCount)
		assert.Equal(t, "1", string(replays))
		assert.Equal(t, tenant, m.Attributes[0])
		assert.False(t, slices.ContainsFunc(m.Attributes, func(a sqs.Attribute) bool { return delegate.IsFailureHeader(a.Name) }))
		if back = append(back, string(m.Body)); len(back) == 3 {
			stop()
		}
		return nil
	}).Run(ctx))
	assert.ElementsMatch(t, []string{"bare", "redriven", "moved"}, back)
}
