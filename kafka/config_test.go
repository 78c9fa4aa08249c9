package kafka_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/caarlos0/env/v11"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

func TestRefusedOptions(t *testing.T) {
	w := anyBroker(t)
	callback := func(context.Context, *kgo.Client, map[string][]int32) {}
	for name, options := range map[string][]kgo.Opt{
		"AutoCommitMarks":           {kgo.AutoCommitMarks()},
		"GreedyAutoCommit":          {kgo.GreedyAutoCommit()},
		"AutoCommitInterval":        {kgo.AutoCommitInterval(time.Second)},
		"RequiredAcks":              {kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()},
		"DisableIdempotentWrite":    {kgo.DisableIdempotentWrite()},
		"TransactionalID":           {kgo.TransactionalID("id")},
		"ManualFlushing":            {kgo.ManualFlushing()},
		"DefaultProduceTopicAlways": {kgo.DefaultProduceTopic("t"), kgo.DefaultProduceTopicAlways()},
		"ConsumerGroup":             {kgo.ConsumerGroup("other")},
		"ShareGroup":                {kgo.ShareGroup("other")},
		"ConsumeTopics":             {kgo.ConsumeTopics("other")},
		"ConsumePartitions":         {kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"other": {0: kgo.NewOffset()}})},
		"ConsumeRegex":              {kgo.ConsumeRegex()},
		"ConsumeResetOffset":        {kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd())},
		"ConsumeStartOffset":        {kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd())},
		"OnPartitionsRevoked":       {kgo.OnPartitionsRevoked(callback)},
		"OnPartitionsLost":          {kgo.OnPartitionsLost(callback)},
		"OnOffsetsFetched":          {kgo.OnOffsetsFetched(func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error { return nil })},
	} {
		_, err := kafka.NewSender(w.with(options...).config)
		for _, err := range []error{err, finish(w, w.with(options...).receive("topic"))} {
			assert.ErrorIs(t, err, stream.ErrConfig, name)
			assert.ErrorContains(t, err, name)
		}
	}
	harmless := w.with(kgo.RequiredAcks(kgo.AllISRAcks()), kgo.DisableAutoCommit(), kgo.InstanceID("static"), kgo.FetchMaxBytes(1<<20))
	harmless.sender()
	assert.Equal(t, []string{"0"}, harmless.rest(w.filled("0")))
}

func TestMistakenConfigs(t *testing.T) {
	t.Parallel()
	brokers := []string{"127.0.0.1:9092"} // never dialled
	for want, config := range map[string]kafka.Config{
		"Brokers is empty":     {Brokers: []string{" "}},
		"not one host:port":    {Brokers: []string{"127.0.0.1:9092/kafka"}},
		"holds credentials":    {Brokers: []string{"me:secret@127.0.0.1:9092"}},
		"port":                 {Brokers: []string{"127.0.0.1:port"}},
		"nil option":           {Brokers: brokers, Options: []kgo.Opt{nil}},
		"linger":               {Brokers: brokers, Options: []kgo.Opt{kgo.ProducerLinger(time.Hour)}},
		"must not be negative": {Brokers: brokers, SendTimeout: -1},
		"option Dialer":        {Brokers: brokers, TLS: kafka.TLS{Enabled: true}, Options: []kgo.Opt{kgo.Dialer(new(net.Dialer).DialContext)}},
		"TLS.CAFile":           {Brokers: brokers, TLS: kafka.TLS{CAFile: "missing.pem"}},
		"no PEM certificate":   {Brokers: brokers, TLS: kafka.TLS{CAFile: "doc.go"}},
		"TLS.CertFile":         {Brokers: brokers, TLS: kafka.TLS{KeyFile: "doc.go"}},
		"not its PEM text":     {Brokers: brokers, TLS: kafka.TLS{KeyFile: "-----BEGIN PRIVATE KEY-----\nsecret"}},
		"no Mechanism":         {Brokers: brokers, SASL: kafka.SASL{Password: "secret"}},
		`"GSSAPI" is not`:      {Brokers: brokers, SASL: kafka.SASL{Mechanism: "GSSAPI"}},
		"needs a Username":     {Brokers: brokers, SASL: kafka.SASL{Mechanism: "plain", Password: "secret"}},
		"needs a Token or a T": {Brokers: brokers, SASL: kafka.SASL{Mechanism: "oauthbearer"}},
	} {
		_, err := kafka.NewSender(config)
		require.ErrorIs(t, err, stream.ErrConfig, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestMistakenSubscriptions(t *testing.T) {
	w := anyBroker(t)
	topics := []string{w.topic(1)}
	for want, subscription := range map[string]kafka.Subscription{
		"Group is empty":           {Topics: topics},
		"no Topics":                {Group: w.group},
		`"missing" does not exist`: {Group: w.group, Topics: append(topics, "missing")},
		"not a topic name":         {Group: w.group, Topics: []string{"a;b"}},
		"the pattern":              {Group: w.group, Patterns: []string{"a)(b"}},
		"is not positive":          {Group: w.group, RetryTopics: map[string]time.Duration{"retry": 0}},
		"CommitInterval":           {Group: w.group, Topics: topics, CommitInterval: -1},
		"RevokeTimeout":            {Group: w.group, Topics: topics, RevokeTimeout: time.Hour},
		"MaxBufferedBytes":         {Group: w.group, Topics: topics, MaxBufferedBytes: 64},
	} {
		err := finish(w, kafka.Receive(w.config, subscription).ResubscribeOnError("test"))
		assert.ErrorIs(t, err, stream.ErrConfig, want)
		assert.ErrorContains(t, err, want)
	}
	err := finish(w, w.with(kgo.SessionTimeout(200*time.Millisecond)).receive(topics...))
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorIs(t, err, kerr.InvalidSessionTimeout)
}

func TestUnreachableBroker(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("0")
		linked, link := w.linked()
		link.cut()
		began, sender := time.Now(), linked.sender()
		for _, err := range []error{
			finish(w, linked.receive(topic)),
			sender.SendRecord(w.Context(), &kafka.Record{Topic: topic}),
			sender.Endpoint(topic).Check(w.Context()),
			finish(w, sendAll(sender)),
		} {
			assert.ErrorContains(w, err, "cannot connect to "+w.config.Brokers[0])
			assert.ErrorContains(w, err, "connection refused")
			assert.NotErrorIs(w, err, stream.ErrConfig)
		}
		assert.Less(w, time.Since(began), 5*time.Second)

		assert.ErrorIs(w, start(w, linked.bounded(topic).ResubscribeOnError("test")).stop(), stream.ErrInterrupted,
			"a bounded read that never connected has not ended")

		time.AfterFunc(10*time.Second, link.heal)
		assert.NoError(w, finish(w, linked.bounded(topic).ResubscribeOnError("test")))
		assert.EqualValues(w, 1, w.committed(topic, 0))
	})
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	t.Parallel()
	config := kafka.Config{
		Brokers: []string{"me:secret@b:9092"},
		TLS:     kafka.TLS{KeyFile: "-----BEGIN PRIVATE KEY-----\nsecret"},
		SASL:    kafka.SASL{Mechanism: "PLAIN", Username: "me", Password: "secret", Token: "secret"},
	}
	var text bytes.Buffer
	for _, v := range []any{config, &config, config.SASL, struct{ Kafka kafka.Config }{config}} {
		fmt.Fprintf(&text, "%v %+v %#v %s", v, v, v, v)
		slog.New(slog.NewJSONHandler(&text, nil)).Info("", "config", v)
		slog.New(slog.NewTextHandler(&text, nil)).Info("", "config", v)
		require.NoError(t, json.NewEncoder(&text).Encode(v))
	}
	assert.Contains(t, text.String(), "b:9092")
	assert.NotContains(t, text.String(), "secret")
}

func TestConfigFromTheEnvironment(t *testing.T) {
	t.Parallel()
	type settings struct {
		kafka.Config
		kafka.Subscription
	}
	got, err := env.ParseAsWithOptions[settings](env.Options{Environment: map[string]string{
		"BROKERS": "a:1,b:2", "TLS_ENABLED": "true", "SASL_MECHANISM": "PLAIN", "SASL_PASSWORD": "secret",
		"GROUP": "g", "PATTERNS": `a{1,2} b`, "RETRY_TOPICS": "r1:10s,r2:1m", "START": "2026-01-31T09:00:00Z",
	}})
	require.NoError(t, err)
	assert.Equal(t, settings{
		kafka.Config{Brokers: []string{"a:1", "b:2"}, TLS: kafka.TLS{Enabled: true}, SASL: kafka.SASL{Mechanism: "PLAIN", Password: "secret"}},
		kafka.Subscription{
			Group: "g", Patterns: []string{"a{1,2}", "b"}, Start: kafka.At(time.Date(2026, 1, 31, 9, 0, 0, 0, time.UTC)),
			RetryTopics: map[string]time.Duration{"r1": 10 * time.Second, "r2": time.Minute},
		},
	}, got)

	for _, start := range []kafka.Start{kafka.Earliest(), kafka.Latest(), got.Start} {
		var back kafka.Start
		text, _ := start.MarshalText()
		require.NoError(t, back.UnmarshalText(text))
		assert.Equal(t, start, back)
	}
	var date kafka.Start
	require.NoError(t, date.UnmarshalText([]byte("2026-01-31")))
	assert.Equal(t, "2026-01-31T00:00:00Z", date.String())
	assert.ErrorIs(t, new(kafka.Start).UnmarshalText([]byte("yesterday")), stream.ErrConfig)
}
