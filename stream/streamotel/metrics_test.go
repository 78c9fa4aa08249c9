package streamotel_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamotel"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestNewNeedsAProvider(t *testing.T) {
	_, err := streamotel.New(streamotel.Config{})
	require.ErrorIs(t, err, stream.ErrConfig)
}

func TestOutcomesAreDistinct(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := newTelemetry(t)
		source := streamtest.NewSource("good", "filtered", "bad", "skip", "fail")
		checked := source.Stream().Filter(func(v string) bool { return v != "filtered" }).Consume(func(ctx context.Context, v string) error {
			switch v {
			case "skip":
				return errDown
			case "fail":
				return context.DeadlineExceeded
			}
			return refuseBad(ctx, v)
		})
		require.Error(t, stream.Send(checked, streamtest.NewSender[string]("out"), same).OnError(
			delegate.Skip().ApplyTo(delegate.Is(errDown)),
			delegate.Retry(2).ApplyTo(delegate.As[badError]()),
			delegate.MoveTo(streamtest.NewEndpoint("dlq")).ApplyTo(delegate.As[badError]()),
		).Run(t.Context(), tm.options...))

		for outcome, want := range map[string]int64{"processed": 2, "retried": 2, "moved": 1, "skipped": 1, "failed": 1, "abandoned": 0} {
			assert.Equal(t, want, tm.sum("aloe.outcomes", "aloe.outcome="+outcome), outcome)
		}
		assert.Equal(t, []point{{[]string{
			"aloe.stream=orders", "messaging.destination.name=source", "messaging.operation.name=process",
			"messaging.operation.type=process", "messaging.system=streamtest",
		}, 5}}, tm.collect()["messaging.client.consumed.messages"])
		assert.EqualValues(t, 5, tm.sum("messaging.process.duration"))
		assert.EqualValues(t, 1, tm.sum("messaging.process.duration", "aloe.outcome=moved", "error.type=github.com/aloestream/aloe/stream/streamotel_test.badError"))
		assert.EqualValues(t, 1, tm.sum("messaging.client.sent.messages", "messaging.operation.name=send", "messaging.destination.name=out"))
		assert.EqualValues(t, 1, tm.sum("messaging.client.sent.messages", "messaging.operation.name=move", "messaging.destination.name=dlq"))
		assert.EqualValues(t, 2, tm.sum("messaging.client.operation.duration", "messaging.operation.type=send"))
	})
}

func TestOutcomesNameTheStepAndTheFaultAcrossRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := newTelemetry(t, metricsOnly)
		for run := int64(1); run <= 3; run++ {
			outage := true
			require.NoError(t, streamtest.NewSource("invalid", "bad", "good").Stream().
				Check(func(v string) error { return map[string]error{"invalid": delegate.BadData(errDown)}[v] }, stream.Named("check")).
				Consume(func(ctx context.Context, v string) error {
					if v == "good" && outage {
						outage = false
						return delegate.Unavailable(errDown)
					}
					return refuseBad(ctx, v)
				}, stream.Named("save")).
				OnError(delegate.Retry(1).ApplyTo(delegate.Is(delegate.ErrUnavailable)), delegate.MoveTo(streamtest.NewEndpoint("dlq"))).
				Run(t.Context(), tm.options...))
			assert.Equal(t, run, tm.sum("aloe.outcomes", "aloe.outcome=moved", "aloe.step=check", "aloe.fault=message"))
			assert.Equal(t, run, tm.sum("aloe.outcomes", "aloe.outcome=moved", "aloe.step=save", "aloe.fault=unknown"))
			assert.Equal(t, run, tm.sum("aloe.outcomes", "aloe.outcome=retried", "aloe.step=save", "aloe.fault=dependency"))
			assert.Equal(t, 2*run, tm.sum("aloe.outcomes", "aloe.outcome=moved"))
			assert.Equal(t, 4*run, tm.sum("aloe.outcomes"))
		}
	})
}

// totals keeps the last status of a run.
type totals struct {
	observe.Observer
	last observe.Status
}

func (o *totals) Watch(status func() observe.Status) func() {
	stop := o.Observer.Watch(status)
	return func() { o.last = status(); stop() }
}

func TestOutcomesAddUpToTheTotalsOfEveryShape(t *testing.T) {
	type values = stream.Stream[string]
	refuseAnyBad := func(ctx context.Context, batch []string) error {
		if slices.Contains(batch, "bad") {
			return badError{}
		}
		return nil
	}
	shapes := map[string]func(values) values{
		"step":  func(s values) values { return s.Consume(refuseBad) },
		"batch": func(s values) values { return stream.ConsumeBatches(s, 4, time.Second, refuseAnyBad) },
		"send": func(s values) values {
			sender := streamtest.NewSender[string]("out")
			sender.Refuse(func(v string) error { return delegate.BadData(refuseBad(t.Context(), v)) })
			return stream.Send(s, sender, same)
		},
	}
	for shape, build := range shapes {
		for name, last := range map[string]delegate.Policy{"skip": delegate.Skip(), "move": delegate.MoveTo(streamtest.NewEndpoint("dlq")), "stop": delegate.Stop()} {
			t.Run(shape+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					tm := newTelemetry(t, metricsOnly)
					observer := &totals{Observer: tm.observer}
					_ = build(streamtest.NewSource("a", "bad", "b", "bad", "c").Stream()).OnError(delegate.Retry(2), last).
						Run(t.Context(), quiet, stream.WithObserver(observer))
					in := observer.last.Inputs[0]
					assert.Positive(t, in.Skipped+in.Moved+in.Failed)
					for outcome, want := range map[string]int64{"retried": in.Retried, "skipped": in.Skipped, "moved": in.Moved, "failed": in.Failed} {
						assert.Equal(t, want, tm.sum("aloe.outcomes", "aloe.outcome="+outcome), outcome)
					}
				})
			})
		}
	}
}

func TestRefusedSendsAreCountedByErrorType(t *testing.T) {
	tm := newTelemetry(t)
	sender := streamtest.NewSender[string]("out")
	sender.Refuse(func(v string) error { return refuseBad(t.Context(), v) })
	require.NoError(t, stream.Send(streamtest.NewSource("good", "bad").Stream(), sender, same).
		OnError(delegate.Retry(1), delegate.Skip()).Run(t.Context(), tm.options...))
	assert.EqualValues(t, 3, tm.sum("messaging.client.sent.messages"))
	assert.EqualValues(t, 2, tm.sum("messaging.client.sent.messages", "error.type=github.com/aloestream/aloe/stream/streamotel_test.badError"))
}

func TestGaugesShowAHoldAndItsBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := newTelemetry(t)
		stop := tm.start(streamtest.NewOpenSource("bad", "bad", "good").Stream().Consume(refuseBad, stream.Named("save")).
			OnError(delegate.Skip().WithBudget(1, time.Hour), delegate.Hold().WithInterval(time.Minute)).Run)
		time.Sleep(90 * time.Second)
		synctest.Wait()
		const partition = "messaging.destination.partition.id=0"
		assert.EqualValues(t, 1, tm.sum("aloe.in_flight", partition))
		assert.EqualValues(t, 2, tm.sum("aloe.lag", partition))
		assert.EqualValues(t, 89, tm.sum("aloe.oldest.age", partition))
		assert.EqualValues(t, 1, tm.sum("aloe.held"))
		assert.EqualValues(t, 90, tm.sum("aloe.hold.age"))
		assert.EqualValues(t, 0, tm.sum("aloe.retrying"))
		assert.EqualValues(t, 0, tm.sum("aloe.source.problems"))
		assert.EqualValues(t, 2, tm.sum("aloe.over_budget", "aloe.step=save"))

		require.NoError(t, stop())
		assert.NotContains(t, tm.collect(), "aloe.held", "the gauges end with their run")
		assert.EqualValues(t, 1, tm.sum("aloe.outcomes", "aloe.outcome=abandoned"))
	})
}

func TestCountersAddUpResubscriptionsRestartsAndCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sources := []*streamtest.Source[int]{streamtest.NewOpenSource[int](), streamtest.NewOpenSource[int]()}
		supervisor, err := stream.NewSupervisor(stream.Define("pricing", 0, func(_ context.Context, _ int, setup *stream.Setup) (stream.Pipeline, error) {
			return sources[setup.Copy].Stream().ResubscribeOnError("pricing"), nil
		}).WithCopies(2))
		require.NoError(t, err)
		tm := newTelemetry(t, func(c *streamotel.Config) { c.Supervisor = supervisor })
		tm.start(supervisor.Run)
		for round := range int64(3) {
			require.NoError(t, supervisor.Start(t.Context(), "pricing"))
			for _, source := range sources {
				source.Add(1)
				synctest.Wait()
				source.Fail(errDown)
				time.Sleep(2 * time.Second)
				source.Add(2)
			}
			synctest.Wait()
			assert.EqualValues(t, 1, tm.sum("aloe.definition.state", "aloe.state=running"))
			assert.Equal(t, 4*(round+1), tm.sum("aloe.outcomes", "aloe.stream=pricing", "aloe.outcome=processed"))
			require.NoError(t, supervisor.Stop(t.Context(), "pricing"))
			assert.Equal(t, 4*(round+1), tm.sum("messaging.client.consumed.messages"))
			assert.Equal(t, 2*(round+1), tm.sum("aloe.resubscriptions"))
			assert.EqualValues(t, 0, tm.sum("aloe.definition.state", "aloe.state=running"))
		}
	})
}

func (tm *telemetry) send(system, topic string) {
	_, report := tm.observer.Begin(context.Background(), observe.Operation{Kind: observe.OperationSend, System: system, Topic: topic})
	report(alo.Processed, nil)
}

func TestLabelsAreBounded(t *testing.T) {
	tm := newTelemetry(t, metricsOnly)
	for i := range 1500 {
		tm.send("mqtt", "devices/"+strconv.Itoa(i))
	}
	assert.NotContains(t, fmt.Sprint(tm.collect()), "devices")
	for i := range 1500 {
		tm.send("kafka", "tenant-"+strconv.Itoa(i))
	}
	assert.Len(t, tm.collect()["messaging.client.sent.messages"], 1001)
	assert.EqualValues(t, 3000, tm.sum("messaging.client.sent.messages"))
}

func TestDurationsAreSampledOnlyAtHighRates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := newTelemetry(t, metricsOnly)
		timed := func(n int, every time.Duration) int64 {
			before := tm.sum("messaging.client.operation.duration")
			for i := range n {
				if tm.send("kafka", "out"); i%10 == 0 {
					time.Sleep(10 * every)
				}
			}
			return tm.sum("messaging.client.operation.duration") - before
		}
		tm.send("kafka", "out")
		assert.EqualValues(t, 1000, timed(1000, 10*time.Millisecond))
		timed(100_000, 10*time.Microsecond)
		assert.InDelta(t, 600, timed(100_000, 10*time.Microsecond), 500, "of a second at 100,000 a second")
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1000, timed(1000, 10*time.Millisecond))
		assert.EqualValues(t, 202_001, tm.sum("messaging.client.sent.messages"), "the count stays exact")
	})
}

func TestMetricsAllocateNothingForAMessageAtHighRates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := newTelemetry(t, metricsOnly)
		assert.Zero(t, testing.AllocsPerRun(200_000, func() { tm.send("kafka", "out") }))
	})
}

func TestMetricsAloneCountEveryDestination(t *testing.T) {
	tm := newTelemetry(t, metricsOnly)
	s := streamtest.NewSource("a", "b", "bad").Stream().Consume(refuseBad).OnError(delegate.MoveTo(streamtest.NewEndpoint("out-0")))
	for i := range 6 {
		s = stream.Send(s, streamtest.NewSender[string]("out-"+strconv.Itoa(i)), same)
	}
	require.NoError(t, s.Run(t.Context(), tm.options...))
	for i := range 6 {
		assert.EqualValues(t, 2, tm.sum("messaging.client.sent.messages",
			"aloe.stream=orders", "messaging.operation.name=send", "messaging.destination.name=out-"+strconv.Itoa(i)))
	}
	assert.EqualValues(t, 1, tm.sum("messaging.client.sent.messages", "messaging.operation.name=move"))
	assert.EqualValues(t, 2, tm.sum("messaging.process.duration", "aloe.stream=orders", "aloe.outcome=processed"))
}
