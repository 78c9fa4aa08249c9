package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
)

func newCluster(t *testing.T) *cluster {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1))
	require.NoError(t, err)
	c, err := connect(broker.ListenAddrs()[0], broker.Close)
	require.NoError(t, err)
	t.Cleanup(c.close)
	return c
}

func TestVerificationFindsWhatARelayGetsWrong(t *testing.T) {
	const n = 203
	c := newCluster(t)
	in, err := c.filled(t.Context(), input{usual.shape, n})
	require.NoError(t, err)

	running := func(w work, r relay) func(context.Context, job) (report, error) {
		return func(ctx context.Context, j job) (report, error) { return report{}, r(ctx, w, j, newMeter(j)) }
	}
	// writing commits nothing, and writes the records as edit leaves them.
	writing := func(edit func([]*kgo.Record) []*kgo.Record) func(context.Context, job) (report, error) {
		return func(ctx context.Context, j job) (report, error) {
			var all []*kgo.Record
			for id := range n {
				all = append(all, usual.record(id))
			}
			producer, err := c.producer(j.Out)
			require.NoError(t, err)
			defer producer.Close()
			return report{}, producer.ProduceSync(ctx, edit(all)...).FirstErr()
		}
	}
	aborting := func(ctx context.Context, j job) (report, error) {
		producer, err := c.producer(j.Out, kgo.TransactionalID(j.ID))
		require.NoError(t, err)
		defer producer.Close()
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(ctx, usual.record(0)).FirstErr())
		return report{}, producer.EndTransaction(ctx, kgo.TryAbort)
	}
	for _, tc := range []struct {
		name  string
		work  work
		run   func(context.Context, job) (report, error)
		fault string
	}{
		{"the bare loop", usual, running(usual, franzGo), ""},
		{"Aloe with poison", poisonEvery(10), running(poisonEvery(10), aloe(aloeRelay.poisonous)), ""},
		{"the bare loop in transactions", transacted, running(transacted, franzGoTransactions), ""},
		{"Aloe exactly once", transacted, running(transacted, aloePlain), ""},
		{"an aborted transaction", transacted, aborting, "the output has 0 messages"},
		{"poison that is passed on", poisonEvery(10), running(usual, franzGo), "the dead-letter topic has 0 messages, and should have 24"},
		{"no commit", usual, writing(func(rs []*kgo.Record) []*kgo.Record { return rs }), "and ends at 26"},
		{"a loss", usual, writing(func(rs []*kgo.Record) []*kgo.Record { return rs[1:] }), "the output has 202 messages"},
		{"a duplicate", usual, writing(func(rs []*kgo.Record) []*kgo.Record { return append(rs, usual.record(0)) }), "the output has 204 messages"},
		{"a duplicate that hides a loss", usual, writing(func(rs []*kgo.Record) []*kgo.Record { return append(rs[1:], usual.record(1)) }), "checksum"},
		{"swapped keys", usual, writing(func(rs []*kgo.Record) []*kgo.Record { rs[0].Key, rs[1].Key = rs[1].Key, rs[0].Key; return rs }), "checksum"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			_, err := tc.work.verified(t.Context(), c, job{N: n, ID: t.Name(), In: in}, tc.run)
			if tc.fault == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, tc.fault)
			}
		})
	}
}

func TestAWindowedCountEqualsThePlainComputation(t *testing.T) {
	const n = 20 * thousand
	c, w := newCluster(t), work{shape: shape{size: 8, partitions: 8, keys: 80, timed: true}, exactlyOnce: true, advance: windowSize / 3}
	in, err := c.filled(t.Context(), input{w.shape, n})
	require.NoError(t, err)
	_, err = w.verified(t.Context(), c, job{N: n, ID: "windows", In: in}, func(ctx context.Context, j job) (report, error) {
		return report{}, aloe(aloeRelay.counting)(ctx, w, j, newMeter(j))
	})
	assert.NoError(t, err)
	assert.NotZero(t, w.expectCounts(n).Count)
}

func TestBothJSONJobsWriteTheSameBytes(t *testing.T) {
	const n = 203
	c := newCluster(t)
	in, err := c.filled(t.Context(), input{jsonJob.shape, n})
	require.NoError(t, err)
	for _, who := range jsonCase().contenders[:2] {
		_, err := jsonJob.verified(t.Context(), c, job{N: n, ID: who.name, In: in}, func(ctx context.Context, j job) (report, error) {
			return report{}, who.run(ctx, j, newMeter(j))
		})
		assert.NoError(t, err, who.name)
	}
}

func TestTheBareLoopMakesTheSpansThatAloeMakes(t *testing.T) {
	const n = 24
	c := newCluster(t)
	in, err := c.filled(t.Context(), input{usual.shape, n})
	require.NoError(t, err)
	// traced counts the kinds of span, and the headers of the output.
	traced := func(id string, tracing func(trace.TracerProvider) relay) map[string]int {
		recorder, made := tracetest.NewSpanRecorder(), map[string]int{}
		_, err := usual.verified(t.Context(), c, job{N: n, ID: id, In: in}, func(ctx context.Context, j job) (report, error) {
			require.NoError(t, tracing(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)))(ctx, usual, j, newMeter(j)))
			consumer, err := c.consumer(j.Out)
			require.NoError(t, err)
			defer consumer.Close()
			return report{}, read(ctx, consumer, n, func(r *kgo.Record) { made[fmt.Sprint(recordCarrier{r}.Keys())]++ })
		})
		require.NoError(t, err)
		for _, span := range recorder.Ended() {
			var keys []string
			for _, attribute := range span.Attributes() {
				keys = append(keys, string(attribute.Key))
			}
			slices.Sort(keys)
			made[fmt.Sprint(strings.Fields(span.Name())[0], span.SpanKind(), span.Parent().IsValid(), len(span.Links()), keys)]++
		}
		return made
	}
	bare := traced("bare", franzGoWithTracing)
	assert.Equal(t, traced("aloe", aloeWithTracing), bare)
	assert.Equal(t, n, bare["[traceparent]"])
}

func TestHistoriesDependOnlyOnTheOrderWithinAKey(t *testing.T) {
	total := func(values ...int) tally {
		var h histories
		for _, v := range values {
			h.note(v%2, v)
		}
		return h.total()
	}
	assert.Equal(t, total(1, 2, 3, 4), total(2, 4, 1, 3))
	assert.NotEqual(t, total(1, 2, 3, 4), total(3, 2, 1, 4))
}
