package stream_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/streamtest"
)

// listener records the events that it hears, as text such as "Closed 0 revoked".
type listener struct {
	heard *journal[string]
	name  string // goes before each entry
	// react, if set, gives the answer to an event once it is recorded.
	react func(ctx context.Context, text string) error
	lanes journal[lane.Lane] // as they are opened
}

func newListener() *listener { return &listener{heard: new(journal[string])} }

// on has the listener answer with f to the events whose text starts with prefix.
func (l *listener) on(prefix string, f func(context.Context) error) *listener {
	l.react = func(ctx context.Context, text string) error {
		if strings.HasPrefix(text, prefix) {
			return f(ctx)
		}
		return nil
	}
	return l
}

func (l *listener) HandleLaneEvent(ctx context.Context, event lane.Event) error {
	text := describeEvent(event)
	if opened, ok := event.(lane.Opened); ok {
		l.lanes.add(opened.Lane)
	}
	l.heard.add(l.name + text)
	if l.react == nil {
		return nil
	}
	return l.react(ctx, text)
}

func describeEvent(event lane.Event) string {
	named := func(kind string, lanes []lane.Lane, reason lane.Reason) string {
		var partitions []string
		for _, l := range lanes {
			partitions = append(partitions, fmt.Sprint(l.Info().Partition))
		}
		slices.Sort(partitions)
		return strings.Join(strings.Fields(fmt.Sprint(kind, " ", strings.Join(partitions, ","), " ", reason)), " ")
	}
	switch e := event.(type) {
	case lane.Opened:
		return fmt.Sprintf("Opened %d at %d", e.Lane.Info().Partition, e.Position)
	case lane.Flush:
		return named("Flush", e.Lanes, e.Reason)
	case lane.Prepare:
		return named("Prepare", e.Lanes, "")
	case lane.Commit:
		return named("Commit", e.Lanes, "")
	case lane.Abort:
		return named("Abort", e.Lanes, "")
	case lane.Closed:
		return named("Closed", e.Lanes, e.Reason)
	}
	return fmt.Sprint(event)
}

// events returns what was heard, less the flushes of all lanes, which have no place in the order.
func (l *listener) events() []string {
	return slices.DeleteFunc(l.heard.all(), func(text string) bool {
		return strings.Contains(text, "Flush") && !strings.ContainsAny(text, "0123456789")
	})
}

// after adds an operator that listens, and passes each element on.
func (l *listener) after(s stream.Stream[int]) stream.Stream[int] {
	return stream.Operate(s, func(stage *stream.Stage[int]) stream.Operator[int] {
		return struct {
			stream.OperatorFunc[int]
			*listener
		}{stage.Emit, l}
	})
}

// listeningSender is a sender that takes part in checkpoints.
type listeningSender struct {
	*streamtest.Sender[int]
	*listener
}

// handDriven is a source whose outlet the test uses directly. It has opened lane 0.
type handDriven struct {
	out  *broker.Outlet[int]
	lane *broker.Lane[int]
}

func (h *handDriven) stream() stream.Stream[int] {
	return stream.FromSource(func() broker.Source[int] {
		return func(ctx context.Context, out *broker.Outlet[int]) error {
			if err := out.Start(ctx, delegate.Subscription{}); err != nil {
				return err
			}
			h.out, h.lane = out, out.Open(lane.Info{})
			<-ctx.Done()
			out.Drain()
			return ctx.Err()
		}
	})
}

// rewindable gives the lane a feed, which pushes nothing.
func (h *handDriven) rewindable() { h.lane.Feed(func() { <-h.lane.Done() }) }

func (h *handDriven) push(v int) {
	h.out.Go(func() { h.lane.Push(v, new(broker.Delivery), ignoredOrigin{}) })
	synctest.Wait()
}

type ignoredOrigin struct{}

func (ignoredOrigin) Settled(alo.Outcome, error)   {}
func (ignoredOrigin) Message() (alo.Message, bool) { return alo.Message{}, false }

func stopCleanly(t *testing.T, r started) {
	t.Helper()
	_, err := r.stop()
	require.NoError(t, err)
}

func deliveriesOf(source *streamtest.Source[int]) (counts []int) {
	for _, e := range source.Elements() {
		counts = append(counts, e.Deliveries)
	}
	return counts
}

func timeLimit(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func untilCancelled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestLaneEventsComeInOrder(t *testing.T) {
	bubble(t, "through a lane's whole life", func(t *testing.T) {
		source, l := spread(2, 1).WithCheckpoints(), newListener()
		r := start(t, l.after(source.Stream()))
		require.NoError(t, source.Checkpoint(t.Context()))
		source.Add(2)
		synctest.Wait()
		require.NoError(t, source.AbortCheckpoint(t.Context()))
		synctest.Wait()
		source.Revoke(0, time.Second)
		source.Assign(0)
		synctest.Wait()
		stopCleanly(t, r)
		assert.Equal(t, []string{
			"Opened 0 at 0", "Prepare 0", "Commit 0",
			"Prepare 0", "Abort 0", "Flush 0 rewound", "Closed 0 rewound",
			"Opened 0 at 2", "Flush 0 revoked", "Closed 0 revoked",
			"Opened 0 at 2", "Closed 0 stopped",
		}, l.events())
		assert.Subset(t, l.heard.all(), []string{"Flush checkpoint", "Flush stopped"})
		lanes := l.lanes.all()
		assert.True(t, lanes[0] != lanes[1] && lanes[1] != lanes[2], "each opening is a new Lane")
		assert.Equal(t, streamtest.Topic, lanes[1].Info().Topic)
	})
	bubble(t, "at the end of the input", func(t *testing.T) {
		l := newListener()
		require.NoError(t, l.after(streamtest.NewSource(1).Stream()).Run(t.Context()))
		assert.Equal(t, []string{"Opened 0 at 0", "Closed 0 ended"}, l.events())
		assert.Contains(t, l.heard.all(), "Flush ended")
	})
	bubble(t, "when the source is starved", func(t *testing.T) {
		source, l, batches := new(handDriven), newListener(), new(journal[[]int])
		r := start(t, stream.Batch(l.after(source.stream()), 10, time.Hour).Consume(batches.note))
		source.push(1)
		source.out.Flush()
		synctest.Wait()
		assert.Equal(t, []string{"Opened 0 at 0", "Flush starved"}, l.heard.all())
		assert.Equal(t, [][]int{{1}}, batches.all())
		stopCleanly(t, r)
	})
	bubble(t, "one at a time", func(t *testing.T) {
		source := spread(1, 1)
		l := newListener().on("Opened", func(context.Context) error { time.Sleep(time.Minute); return nil })
		r := start(t, l.after(source.Stream()))
		source.Revoke(0, time.Second)
		assert.Equal(t, []string{"Opened 0 at 0"}, l.events())
		pass(time.Minute)
		assert.Equal(t, []string{"Opened 0 at 0", "Flush 0 revoked", "Closed 0 revoked"}, l.events())
		stopCleanly(t, r)
	})
	bubble(t, "across ResubscribeOnError", func(t *testing.T) {
		source, heard := spread(1, 1), new(journal[string])
		inner, outer := &listener{heard: heard, name: "inner "}, &listener{heard: heard, name: "outer "}
		r := start(t, outer.after(inner.after(source.Stream()).ResubscribeOnError("test")))
		source.Fail(errBoom)
		pass(time.Minute)
		assert.Equal(t, []string{
			"inner Opened 0 at 0", "outer Opened 0 at 0", "inner Closed 0 stopped", "outer Closed 0 stopped",
			"inner Opened 0 at 1", "outer Opened 0 at 1",
		}, outer.events())
		stopCleanly(t, r)
	})
}

func TestListenersAreCalledFromTheSourceOn(t *testing.T) {
	type branch = stream.Branch[int, int]
	for name, fork := range map[string]func(stream.Stream[int], ...branch) stream.Stream[int]{
		"Tee": stream.Tee[int, int],
		"Route": func(s stream.Stream[int], branches ...branch) stream.Stream[int] {
			return stream.Route(s, func(v int) int { return v % 2 }, branches...)
		},
	} {
		bubble(t, name, func(t *testing.T) {
			heard := new(journal[string])
			named := func(name string) *listener { return &listener{heard: heard, name: name + " "} }
			source, sender := spread(2, 1).WithCheckpoints(), listeningSender{streamtest.NewSender[int]("out"), named("sender")}
			source.Close()
			forked := fork(named("first").after(source.Stream()),
				func(s stream.Stream[int]) stream.Stream[int] { return named("deep").after(named("left").after(s)) },
				named("right").after)
			require.NoError(t, named("last").after(stream.Send(forked, sender, same)).Run(t.Context()))

			events := sender.events()
			require.Len(t, events, 4*6)
			for i, event := range []string{"Opened 0 at 0", "Prepare 0", "Commit 0", "Closed 0 ended"} {
				var order []string
				for _, entry := range events[6*i : 6*i+6] {
					order = append(order, strings.TrimSuffix(entry, " "+event))
				}
				// There is no order between branches.
				assert.Contains(t, order[1:4], "right")
				assert.Equal(t, []string{"first", "left", "deep", "sender", "last"},
					slices.DeleteFunc(order, func(name string) bool { return name == "right" }))
			}
		})
	}
}

func TestOpenedHoldsOnlyItsLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, seen := spread(4, 2), new(journal[int])
		l := newListener().on("Opened 0", func(context.Context) error { time.Sleep(time.Minute); return nil })
		r := start(t, l.after(source.Stream().Consume(seen.note)))
		assert.Equal(t, []int{1, 3}, seen.all())
		pass(time.Minute)
		assert.Equal(t, []int{1, 3, 0, 2}, seen.all())
		stopCleanly(t, r)
	})
}

func TestListenersRunUnderTheCallersDeadline(t *testing.T) {
	for _, event := range []string{"Opened", "Flush 0", "Closed 0 revoked"} {
		bubble(t, "a revocation ends the wait in "+event, func(t *testing.T) {
			source, l := spread(1, 1), newListener().on(event, untilCancelled)
			r := start(t, l.after(source.Stream()))
			began := time.Now()
			source.Revoke(0, time.Second)
			assert.LessOrEqual(t, time.Since(began), time.Second)
			assert.Contains(t, l.events(), "Closed 0 revoked")
			stopCleanly(t, r)
		})
	}
	bubble(t, "one that ignores it keeps Revoke for 100 ms", func(t *testing.T) {
		source := spread(1, 1)
		l := newListener().on("Closed", func(context.Context) error { time.Sleep(time.Minute); return nil })
		r := start(t, l.after(source.Stream()))
		began := time.Now()
		source.Revoke(0, time.Second)
		assert.Equal(t, 1100*time.Millisecond, time.Since(began))
		pass(time.Minute)
		stopCleanly(t, r)
	})
	bubble(t, "so does OnDiscard", func(t *testing.T) {
		source := spread(1, 1)
		r := start(t, stream.Batch(source.Stream().OnDiscard(func(int) { time.Sleep(time.Minute) }), 10, time.Hour))
		began := time.Now()
		source.Revoke(0, time.Second)
		assert.LessOrEqual(t, time.Since(began), 1100*time.Millisecond)
		pass(time.Minute)
		stopCleanly(t, r)
	})
	bubble(t, "a stop has the grace period", func(t *testing.T) {
		r := start(t, newListener().on("Closed", untilCancelled).after(spread(1, 1).Stream()), stream.WithGrace(time.Second))
		took, _ := r.stop()
		assert.Equal(t, time.Second, took)
	})
}

func TestListenerFailureEndsTheSubscription(t *testing.T) {
	for name, fail := range map[string]func(context.Context) error{
		"error": func(context.Context) error { return errBoom },
		"panic": func(context.Context) error { panic(errBoom) },
	} {
		for _, event := range []string{"Opened", "Flush checkpoint", "Commit", "Abort", "Flush 0", "Closed"} {
			bubble(t, name+" in "+event, func(t *testing.T) {
				source, later := spread(1, 1).WithCheckpoints(), newListener()
				r := start(t, later.after(newListener().on(event, fail).after(source.Stream())).OnError(delegate.Skip()))
				_ = source.Checkpoint(t.Context())
				_ = source.AbortCheckpoint(t.Context())
				err := <-r.result
				require.ErrorContains(t, err, errBoom.Error())
				_, panicked := errors.AsType[*stream.PanicError](err)
				assert.Equal(t, name == "panic", panicked)
				assert.Contains(t, strings.Join(later.events(), ";"), "Closed 0", "every listener hears of the end")
				if event == "Opened" {
					assert.Equal(t, []int{0}, deliveriesOf(source))
				}
			})
		}
		bubble(t, name+" in Prepare only aborts", func(t *testing.T) {
			source, later := spread(1, 1).WithCheckpoints(), newListener()
			r := start(t, later.after(newListener().on("Prepare", fail).after(source.Stream())))
			require.ErrorContains(t, source.Checkpoint(t.Context()), errBoom.Error())
			synctest.Wait()
			assert.Equal(t, []string{"Opened 0 at 0", "Abort 0", "Flush 0 rewound", "Closed 0 rewound", "Opened 0 at 0"}, later.events())
			assert.Equal(t, []int{2}, deliveriesOf(source))
			stopCleanly(t, r)
		})
	}
}

func TestCheckpoint(t *testing.T) {
	aborted := []string{"Opened 0 at 0", "Prepare 0", "Abort 0", "Flush 0 rewound", "Closed 0 rewound", "Opened 0 at 0"}

	bubble(t, "flushes batches and waits for sends", func(t *testing.T) {
		source, sender := spread(3, 1).WithCheckpoints(), listeningSender{streamtest.NewSender[int]("out"), newListener()}
		sender.Delay(time.Second)
		sender.on("Prepare", func(context.Context) error {
			assert.Equal(t, numbers(3), sender.Sent())
			return nil
		})
		slow := stream.ConcurrentByKey(source.Stream(), 1, func(int) int { return 0 }).Consume(taking(time.Second))
		batched := stream.ConsumeBatches(slow, 10, time.Hour, func(context.Context, []int) error { return nil })
		r := start(t, stream.Send(batched, sender, same))
		require.NoError(t, source.Checkpoint(timeLimit(t, 5*time.Second)))
		streamtest.AssertAcked(t, source)
		stopCleanly(t, r)
		assert.Equal(t, []string{"Opened 0 at 0", "Prepare 0", "Commit 0", "Closed 0 stopped"}, sender.events())
	})
	bubble(t, "holds back only its own lanes, until its last event", func(t *testing.T) {
		source, seen := spread(2, 2).WithCheckpoints(), new(journal[int])
		l := newListener().on("Commit", func(context.Context) error {
			source.AddMessages(streamtest.Message[int]{Value: 2}, streamtest.Message[int]{Value: 3, Lane: 1})
			time.Sleep(time.Second)
			assert.ElementsMatch(t, []int{0, 1, 3}, seen.all())
			return nil
		})
		r := start(t, l.after(source.Stream().Consume(seen.note)))
		require.NoError(t, source.Checkpoint(t.Context(), 0))
		synctest.Wait()
		assert.Len(t, seen.all(), 4)
		streamtest.AssertUnacked(t, source, 1, 2, 3)
		stopCleanly(t, r)
	})
	bubble(t, "changes nothing if the elements outlast it", func(t *testing.T) {
		source, l := spread(2, 1).WithCheckpoints(), newListener()
		r := start(t, l.after(source.Stream()).Consume(taking(time.Minute)))
		require.ErrorIs(t, source.Checkpoint(timeLimit(t, time.Second)), context.DeadlineExceeded)
		pass(2 * time.Minute)
		streamtest.AssertOutcome(t, source, alo.Processed)
		assert.Equal(t, []string{"Opened 0 at 0"}, l.events())
		assert.Equal(t, []int{1, 1}, deliveriesOf(source))
		stopCleanly(t, r)
	})
	bubble(t, "aborts if a listener outlasts it", func(t *testing.T) {
		source, began := spread(1, 1).WithCheckpoints(), time.Now()
		l := newListener().on("Prepare", func(context.Context) error { time.Sleep(time.Minute); return nil })
		r := start(t, l.after(source.Stream()))
		require.ErrorIs(t, source.Checkpoint(timeLimit(t, time.Second)), context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(began))
		pass(time.Minute)
		assert.Equal(t, aborted, l.events())
		streamtest.AssertUnacked(t, source)
		stopCleanly(t, r)
	})
	for name, save := range map[string]func(context.Context) error{
		"fails":  func(context.Context) error { return errBoom },
		"panics": func(context.Context) error { panic(errBoom) },
	} {
		bubble(t, "aborts if save "+name, func(t *testing.T) {
			source, l := new(handDriven), newListener()
			r := start(t, l.after(source.stream()))
			source.rewindable()
			require.ErrorContains(t, source.out.Checkpoint(t.Context(), save, source.lane), errBoom.Error())
			synctest.Wait()
			assert.Equal(t, aborted, l.events())
			stopCleanly(t, r)
		})
	}
	bubble(t, "aborts if an element was left unfinished", func(t *testing.T) {
		source, l := new(handDriven), newListener()
		r := start(t, l.after(source.stream()).Consume(failing(new(journal[int]), 1)).OnErrorDelegate())
		source.rewindable()
		source.push(1)
		require.Error(t, source.out.Checkpoint(t.Context(), func(context.Context) error { t.Error("saved"); return nil }, source.lane))
		synctest.Wait()
		assert.Equal(t, slices.Delete(slices.Clone(aborted), 1, 2), l.events())
		stopCleanly(t, r)
	})
	bubble(t, "aborts for all lanes if one is revoked", func(t *testing.T) {
		source, l := spread(2, 2).WithCheckpoints(), newListener()
		r := start(t, l.after(source.Stream()).Consume(taking(time.Minute)))
		time.AfterFunc(time.Second, func() { source.Revoke(0, 0) })
		require.Error(t, source.Checkpoint(t.Context()))
		pass(time.Hour)
		assert.Subset(t, l.events(), []string{"Closed 0 revoked", "Abort 1", "Closed 1 rewound"})
		assert.Equal(t, []int{1, 2}, deliveriesOf(source))
		streamtest.AssertUnacked(t, source)
		stopCleanly(t, r)
	})
	for name, end := range map[string]func(*handDriven){
		"rewound": func(source *handDriven) { source.lane.Rewind() },
		"revoked": func(source *handDriven) { source.out.Revoke(0, source.lane) },
	} {
		bubble(t, "commits a saved position, though the lane was "+name+" meanwhile", func(t *testing.T) {
			source, l := new(handDriven), newListener()
			r := start(t, l.after(source.stream()))
			source.rewindable()
			require.NoError(t, source.out.Checkpoint(t.Context(), func(context.Context) error {
				end(source)
				time.Sleep(time.Second)
				return nil
			}, source.lane))
			synctest.Wait()
			assert.Equal(t, []string{"Opened 0 at 0", "Prepare 0", "Commit 0", "Flush 0 " + name, "Closed 0 " + name}, l.events()[:5])
			stopCleanly(t, r)
		})
	}
}

// rewindingAt returns a handler that records its input, and rewinds its lane the first time that it gets at.
func rewindingAt(at int, calls *journal[int]) func(context.Context, int) error {
	var once sync.Once
	return func(ctx context.Context, v int) error {
		calls.add(v)
		if l, _ := lane.Of(ctx); v == at {
			once.Do(l.Rewind)
		}
		return nil
	}
}

// holding keeps elements in a batch until it is flushed.
func holding(s stream.Stream[int], got *journal[int]) stream.Stream[int] {
	return stream.ConsumeBatches(s, 100, time.Hour, func(_ context.Context, batch []int) error {
		for _, v := range batch {
			got.add(v)
		}
		return nil
	})
}

func TestRewind(t *testing.T) {
	bubble(t, "by a step gives up what is queued, and keeps the subscription", func(t *testing.T) {
		source, calls, got := spread(3, 1), new(journal[int]), new(journal[int])
		r := start(t, holding(source.Stream().Consume(rewindingAt(1, calls)), got))
		stopCleanly(t, r)
		assert.Equal(t, []int{0, 1, 0, 1, 2}, calls.all())
		assert.Equal(t, numbers(3), got.all())
		assert.Equal(t, 1, source.Subscriptions())
	})
	bubble(t, "by the source lets started work finish, and spares the other lanes", func(t *testing.T) {
		source, l := spread(4, 2), newListener()
		r := start(t, l.after(source.Stream()).Consume(taking(time.Minute)))
		source.Rewind(0)
		source.Rewind(0)
		pass(59 * time.Second)
		assert.Equal(t, []string{"Flush 0 rewound"}, l.events()[2:])
		pass(time.Hour)
		assert.Equal(t, []string{"Flush 0 rewound", "Closed 0 rewound", "Opened 0 at 1"}, l.events()[2:])
		streamtest.AssertAcked(t, source)
		assert.Equal(t, []int{1, 1, 1, 1}, deliveriesOf(source))
		stopCleanly(t, r)
	})
	bubble(t, "of a closed lane does nothing", func(t *testing.T) {
		source, l := spread(1, 1), newListener()
		r := start(t, l.after(source.Stream()))
		for range 2 {
			l.lanes.all()[0].Rewind()
			synctest.Wait()
		}
		stopCleanly(t, r)
		l.lanes.all()[1].Rewind()
		assert.Len(t, l.lanes.all(), 2)
	})
	bubble(t, "gives way to a revocation", func(t *testing.T) {
		source, l := spread(2, 1), newListener()
		r := start(t, l.after(source.Stream()).Consume(taking(time.Hour)))
		source.Rewind(0)
		began := time.Now()
		source.Revoke(0, time.Second)
		assert.Equal(t, time.Second, time.Since(began))
		pass(2 * time.Hour)
		assert.Len(t, l.lanes.all(), 1)
		assert.Equal(t, []int{1, 0}, deliveriesOf(source))
		stopCleanly(t, r)
	})
	bubble(t, "that races a revocation closes each lane once", func(t *testing.T) {
		source, l := spread(1, 1), newListener()
		r := start(t, l.after(source.Stream()))
		for range 200 {
			source.Assign(0)
			synctest.Wait()
			go source.Rewind(0)
			source.Revoke(0, time.Second)
			synctest.Wait()
		}
		kinds := ""
		for _, event := range l.events() {
			kinds += event[:1]
		}
		assert.Regexp(t, `^(OF+C)+$`, kinds)
		stopCleanly(t, r)
	})
	bubble(t, "during Drain delivers the rest", func(t *testing.T) {
		source, calls := streamtest.NewSource(0, 1, 2), new(journal[int])
		queued := stream.ConcurrentByKey(source.Stream(), 1, func(int) int { return 0 }).Consume(taking(time.Second))
		require.NoError(t, queued.Consume(rewindingAt(0, calls)).Run(t.Context()))
		assert.Equal(t, numbers(3), calls.all())
		assert.Equal(t, []int{1, 2, 2}, deliveriesOf(source))
		streamtest.AssertAcked(t, source)
	})
	bubble(t, "of the lanes that share a batch with a revoked one", func(t *testing.T) {
		source, back := spread(2, 2), time.Now().Add(time.Minute)
		r := start(t, stream.Batch(source.Stream().Sequential(), 2, time.Hour).Consume(func(context.Context, []int) error {
			if time.Now().Before(back) {
				return errBoom
			}
			return nil
		}).OnError(delegate.Hold()))
		source.Revoke(0, time.Second)
		pass(2 * time.Hour)
		streamtest.AssertAcked(t, source, 1)
		assert.Equal(t, []int{1, 2}, deliveriesOf(source))
		stopCleanly(t, r)
	})
	bubble(t, "ends the subscription if the source cannot", func(t *testing.T) {
		source := new(handDriven)
		r := start(t, source.stream().Consume(rewindingAt(1, new(journal[int]))))
		source.push(1)
		require.ErrorContains(t, <-r.result, "only in a new subscription")
	})
	for _, at := range []int{1, 2} {
		bubble(t, fmt.Sprint("of FromChannel at ", at), func(t *testing.T) {
			ch, got := make(chan int, 3), new(journal[int])
			for v := range 3 {
				ch <- v
			}
			close(ch)
			require.NoError(t, holding(stream.FromChannel(ch).Consume(rewindingAt(at, new(journal[int]))), got).Run(t.Context()))
			assert.Equal(t, numbers(3), got.all())
		})
	}
}

func TestStalledCountsTheTimeInWhichALaneCannotReceive(t *testing.T) {
	// watch starts the clock of the listener's first lane, and lets an idle hour pass.
	watch := func(t *testing.T, l *listener) lane.Lane {
		first := l.lanes.all()[0]
		assert.Zero(t, first.Stalled())
		pass(time.Hour)
		assert.Zero(t, first.Stalled())
		return first
	}
	bubble(t, "backpressure", func(t *testing.T) {
		source, l := spread(0, 1), newListener()
		source.Assign(0)
		r := start(t, l.after(source.Stream()).Consume(taking(time.Minute)))
		source.Assign(1)
		first := watch(t, l)
		other := l.lanes.all()[1]
		other.Stalled()
		source.Add(1, 2)
		pass(30 * time.Second)
		assert.Equal(t, 30*time.Second, first.Stalled())
		pass(time.Hour)
		assert.Equal(t, 2*time.Minute, first.Stalled())
		assert.Zero(t, other.Stalled())
		stopCleanly(t, r)
	})
	bubble(t, "backpressure from the first element, if the clock starts at Opened", func(t *testing.T) {
		l := newListener()
		l.on("Opened", func(context.Context) error {
			time.Sleep(time.Second)
			l.lanes.all()[0].Stalled()
			return nil
		})
		r := start(t, l.after(spread(1, 1).Stream()).Consume(taking(time.Minute)))
		pass(time.Hour)
		assert.Equal(t, time.Minute, l.lanes.all()[0].Stalled())
		stopCleanly(t, r)
	})
	bubble(t, "a hold", func(t *testing.T) {
		source, l := spread(1, 1), newListener()
		r := start(t, l.after(source.Stream()).Consume(failing(new(journal[int]), 1)).OnError(delegate.Hold()))
		first := watch(t, l)
		source.Add(1)
		pass(time.Minute)
		assert.Equal(t, time.Minute, first.Stalled())
		stopCleanly(t, r)
	})
	bubble(t, "a pause", func(t *testing.T) {
		source, l := spread(1, 1), newListener()
		supervisor, err := stream.NewSupervisor(stream.Define("test", l.after(source.Stream()),
			func(_ context.Context, s stream.Stream[int], _ *stream.Setup) (stream.Pipeline, error) { return s, nil }))
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- supervisor.Run(ctx, quiet) }()
		synctest.Wait()
		first := watch(t, l)
		require.NoError(t, supervisor.Pause("test"))
		source.Add(1)
		pass(time.Minute)
		require.NoError(t, supervisor.Resume("test"))
		pass(time.Hour)
		assert.Equal(t, time.Minute, first.Stalled())
		stop()
		require.NoError(t, <-ended)
	})
	bubble(t, "an outage and the source's own stall, which overlap", func(t *testing.T) {
		source, l := new(handDriven), newListener()
		r := start(t, l.after(source.stream()))
		first := watch(t, l)
		source.out.Report(errBoom)
		source.out.Report(errOther)
		source.out.Open(lane.Info{Partition: 1})
		synctest.Wait()
		late := l.lanes.all()[1]
		late.Stalled()
		pass(time.Minute)
		resume := source.lane.Stall()
		pass(time.Minute)
		source.out.Report(nil)
		pass(time.Minute)
		resume()
		resume()
		pass(time.Hour)
		assert.Equal(t, 3*time.Minute, first.Stalled())
		assert.Equal(t, 2*time.Minute, late.Stalled())
		stopCleanly(t, r)
	})
}

func TestOfTellsTheLaneOfAnElement(t *testing.T) {
	_, ok := lane.Of(t.Context())
	assert.False(t, ok, "outside a stream")

	bubble(t, "after a pool and a batch", func(t *testing.T) {
		source, l := spread(4, 2), newListener()
		source.Close()
		keyed := stream.ConcurrentByKey(l.after(source.Stream()), 2, func(v int) int { return v % 2 })
		require.NoError(t, stream.Batch(keyed, 2, time.Hour).Consume(func(ctx context.Context, batch []int) error {
			if of, ok := lane.Of(ctx); assert.True(t, ok) {
				assert.True(t, slices.Contains(l.lanes.all(), of), "it is the lane that was opened")
				assert.EqualValues(t, batch[0]%2, of.Info().Partition)
			}
			return nil
		}).Run(t.Context()))
		streamtest.AssertOutcome(t, source, alo.Processed)
	})
	bubble(t, "but not of a batch of two lanes", func(t *testing.T) {
		source, found := spread(2, 2), new(journal[bool])
		source.Close()
		require.NoError(t, stream.Batch(source.Stream().Sequential(), 2, time.Hour).Consume(func(ctx context.Context, _ []int) error {
			_, ok := lane.Of(ctx)
			return found.note(ctx, ok)
		}).Run(t.Context()))
		assert.Equal(t, []bool{false}, found.all())
	})
}

func TestLaterStepsStayWithinThePool(t *testing.T) {
	const workers, keys = 4, 2000
	type step = func(context.Context, int) error
	for name, then := range map[string]func(stream.Stream[int], step) stream.Stream[int]{
		"Batch": func(s stream.Stream[int], f step) stream.Stream[int] {
			return stream.Map(stream.Batch(s, 10, time.Second), func(ctx context.Context, batch []int) (int, error) { return 0, f(ctx, 0) })
		},
		"ConsumeBatches": func(s stream.Stream[int], f step) stream.Stream[int] {
			return stream.ConsumeBatches(s, 10, time.Second, func(ctx context.Context, _ []int) error { return f(ctx, 0) })
		},
		"Send": func(s stream.Stream[int], f step) stream.Stream[int] {
			return stream.Send(s, lateSender{streamtest.NewSender[int]("out")}, same).Consume(f)
		},
	} {
		bubble(t, name, func(t *testing.T) {
			source, before := spread(keys, 2), countGoroutines()
			source.Close()
			var (
				running           atomic.Int64
				calls, goroutines journal[int]
			)
			require.NoError(t, then(stream.ConcurrentByKey(source.Stream(), workers, func(v int) int { return v }), func(context.Context, int) error {
				calls.add(int(running.Add(1)))
				time.Sleep(7 * time.Millisecond)
				goroutines.add(countGoroutines() - before)
				running.Add(-1)
				return nil
			}).Run(t.Context()))
			streamtest.AssertAcked(t, source)
			assert.Equal(t, workers, slices.Max(calls.all()))
			assert.Less(t, slices.Max(goroutines.all()), keys/10)
		})
	}
}

// countGoroutines stops the world to count. runtime.NumGoroutine includes the ended ones while the
// collector frees their stacks.
func countGoroutines() int {
	stacks := make([]byte, 512<<10)
	return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("\n\ngoroutine "))
}

// lateSender confirms each message after a second, and keeps no goroutine meanwhile.
type lateSender struct{ *streamtest.Sender[int] }

func (lateSender) Send(_ context.Context, m int, promise broker.Promise[int]) {
	time.AfterFunc(time.Second+time.Duration(m)*time.Microsecond, func() { promise.Resolve(m, nil) })
}

func TestAStuckKeyHoldsBackOnlyItsLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const backlog = 70_000
		source, stuck := streamtest.NewOpenSource(make([]int, backlog)...), make(chan struct{})
		var done journal[int]
		r := start(t, stream.ConcurrentByKey(source.Stream(), 4, func(v int) int { return v }).Consume(func(ctx context.Context, v int) error {
			if v == 0 {
				<-stuck
			}
			return done.note(ctx, v)
		}))
		source.AddMessages(streamtest.Message[int]{Value: 1, Lane: 1}, streamtest.Message[int]{Value: 2, Lane: 1})
		synctest.Wait()
		assert.ElementsMatch(t, []int{1, 2}, done.all())
		assert.Zero(t, source.Elements()[backlog-1].Deliveries, "the queue is bounded")

		close(stuck)
		source.Close()
		require.NoError(t, <-r.result)
		assert.Len(t, done.all(), backlog+2)
	})
}

func TestAnOperatorMayAddToTheContext(t *testing.T) {
	type key struct{}
	source, got := streamtest.NewSource(1, 2), new(journal[any])
	tagged := stream.Operate(source.Stream(), func(stage *stream.Stage[int]) stream.Operator[int] {
		return stream.OperatorFunc[int](func(a alo.Alo[int]) {
			a = a.WithContext(context.WithValue(a.Context(), key{}, a.Value()))
			if stage.Try(a.Handle(), func(ctx context.Context) error { return got.note(ctx, ctx.Value(key{})) }) {
				stage.Emit(a)
			}
		})
	})
	require.NoError(t, tagged.Consume(func(ctx context.Context, _ int) error {
		_, ok := lane.Of(ctx)
		assert.True(t, ok)
		return got.note(ctx, ctx.Value(key{}))
	}).Run(t.Context()))
	assert.Equal(t, []any{1, 1, 2, 2}, got.all())
	streamtest.AssertOutcome(t, source, alo.Processed)
}
