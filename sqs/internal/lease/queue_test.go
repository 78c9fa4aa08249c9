package lease_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/crash"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

var errPoison = errors.New("poison")

func taking(d time.Duration, seen *calls) func(context.Context, int) error {
	return func(_ context.Context, v int) error {
		seen.add(v)
		time.Sleep(d)
		return nil
	}
}

func TestALongHoldCostsNoDelivery(t *testing.T) {
	withQueue(t, 200, func(t *testing.T, q *leasing) {
		recovers := time.Now().Add(3 * time.Minute)
		rival := q.consumer()
		time.AfterFunc(2*time.Minute, func() {
			assert.NoError(t, q.runFor(10*time.Second, rival.stream()))
			assert.Contains(t, q.values(isLeft), 50)
		})
		require.NoError(t, q.runFor(4*time.Minute, q.consumer().stream().Consume(func(_ context.Context, v int) error {
			if v == 50 && time.Now().Before(recovers) {
				return delegate.Unavailable(errDown)
			}
			return nil
		}).OnError(delegate.Skip())))
		assert.Empty(t, q.values(isLeft))
		assert.Empty(t, q.values(isRedelivered))
	})
}

func TestPrefetchFollowsTheSpeedOfTheStream(t *testing.T) {
	t.Run("slow", func(t *testing.T) {
		withQueue(t, 100, func(t *testing.T, q *leasing) {
			time.AfterFunc(55*time.Second, func() { assert.Equal(t, []int{5, 6}, q.values(isLeased)) })
			require.NoError(t, q.runFor(56*time.Second, q.consumer().stream().Consume(taking(10*time.Second, new(calls)))))
			assert.Equal(t, upTo(100)[6:], q.values(isLeft))
			assert.Empty(t, q.values(isLeased), "what was read ahead is handed back")
		})
	})
	t.Run("fast", func(t *testing.T) {
		withQueue(t, 1000, func(t *testing.T, q *leasing) {
			// Four polls of ten in each round trip take half a second.
			require.NoError(t, q.runFor(700*time.Millisecond, q.consumer().stream()))
			assert.Empty(t, q.values(isLeft))
		})
	})
}

func TestTheLimitsFlushAnOpenBatch(t *testing.T) {
	for name, limit := range map[string]func(*consumer){
		"count": func(c *consumer) { c.MaxMessages = 25 },
		"bytes": func(c *consumer) { c.MaxBytes = 16 * 2048 }, // and a poll may go beyond that
	} {
		t.Run(name, func(t *testing.T) {
			withQueue(t, 200, func(t *testing.T, q *leasing) {
				c, sizes := q.consumer(), new(calls)
				limit(c)
				require.NoError(t, q.runFor(time.Minute, stream.Batch(c.stream(), 1000, time.Hour).Consume(func(_ context.Context, batch []int) error {
					sizes.add(len(batch))
					return nil
				})))
				assert.Empty(t, q.values(isLeft))
				assert.LessOrEqual(t, slices.Max(sizes.values), 25)
				assert.LessOrEqual(t, len(sizes.values), 13)
			})
		})
	}
}

func TestARewindCostsNoDelivery(t *testing.T) {
	withQueue(t, 30, func(t *testing.T, q *leasing) {
		var seen calls
		require.NoError(t, q.runFor(time.Minute, q.consumer().stream().Consume(func(ctx context.Context, v int) error {
			if l, _ := lane.Of(ctx); seen.add(v) == 1 && v == 20 {
				l.Rewind()
				return errPoison
			}
			return nil
		})))
		assert.Equal(t, []int{20, 20, 21}, seen.values[20:23])
		assert.Len(t, seen.values, 31)
		assert.Empty(t, q.values(isLeft))
		assert.Empty(t, q.values(isRedelivered))
	})
}

func TestGroupsKeepTheirOrderThroughARequeue(t *testing.T) {
	withQueue(t, 90, func(t *testing.T, q *leasing) {
		q.groups = 3
		var done, tried calls
		require.NoError(t, q.runFor(time.Minute, q.consumer().stream().Consume(func(_ context.Context, v int) error {
			if tried.add(v) < 3 && v%10 == 5 {
				return errPoison
			}
			done.add(v)
			return nil
		}).OnError(delegate.Requeue())))
		assert.ElementsMatch(t, upTo(90), done.values)
		for group := range 3 {
			assert.IsIncreasing(t, done.where(func(v int) bool { return v%3 == group }))
		}
	})
}

func TestAStuckGroupKeepsNoOtherWaiting(t *testing.T) {
	withQueue(t, 100, func(t *testing.T, q *leasing) {
		q.groups = 10
		c := q.consumer()
		c.PerPoll = 1
		require.NoError(t, q.runFor(time.Minute, c.stream().Consume(func(_ context.Context, v int) error {
			if v < 3 {
				return errPoison
			}
			return nil
		}).OnError(delegate.RetryForever().WithInterval(time.Second))))
		assert.Equal(t, slices.DeleteFunc(upTo(100), func(v int) bool { return v%10 >= 3 }), q.values(isLeft))
	})
}

func TestWhatWaitsInAStuckGroupStopsNoPolls(t *testing.T) {
	withQueue(t, 0, func(t *testing.T, q *leasing) {
		q.groups = 2
		for v := range 10 {
			q.messages = append(q.messages, &stored{value: 2 * v})
		}
		time.AfterFunc(10*time.Second, func() { q.locked(func() { q.messages = append(q.messages, &stored{value: 1}) }) })
		require.NoError(t, q.runFor(time.Minute, q.consumer().stream().Consume(func(_ context.Context, v int) error {
			if v == 8 {
				return errPoison
			}
			return nil
		}).OnError(delegate.RetryForever().WithInterval(time.Second))))
		assert.Equal(t, []int{8, 10, 12, 14, 16, 18}, q.values(isLeft))
	})
}

func TestAGroupThatIsHeldBackFlushesItsBatch(t *testing.T) {
	withQueue(t, 30, func(t *testing.T, q *leasing) {
		q.groups = 1
		require.NoError(t, q.runFor(time.Minute, stream.Batch(q.consumer().stream(), 100, time.Hour)))
		assert.Empty(t, q.values(isLeft))
	})
}

func TestAnOutageIsShownAndOutlasted(t *testing.T) {
	for _, request := range []string{"receive", "delete"} {
		for name, failure := range map[string]func() error{
			"down":   func() error { return errDown },
			"denied": func() error { return broker.Denied(errDown, time.Now()) },
		} {
			t.Run(request+" "+name, func(t *testing.T) {
				withQueue(t, 300, func(t *testing.T, q *leasing) {
					time.AfterFunc(time.Second, func() { q.fail(failure(), request) })
					time.AfterFunc(2*time.Minute, func() {
						assert.ErrorIs(t, errors.Join(q.statusNow().Problems...), errDown)
						q.fail(nil, request)
					})
					time.AfterFunc(3*time.Minute, func() { assert.Empty(t, q.statusNow().Problems) })
					var seen calls
					require.NoError(t, q.runFor(4*time.Minute, q.consumer().stream().Consume(taking(10*time.Millisecond, &seen))))
					assert.ElementsMatch(t, upTo(300), seen.values)
					assert.Empty(t, q.values(isLeft))
					assert.Empty(t, q.values(isRedelivered))
				})
			})
		}
	}
}

func TestARightThatNeverWorkedEndsTheStream(t *testing.T) {
	for _, request := range []string{"receive", "delete", "extend"} {
		t.Run(request, func(t *testing.T) {
			withQueue(t, 10, func(t *testing.T, q *leasing) {
				q.fail(broker.Denied(errDown, time.Time{}), request)
				err := q.runFor(time.Hour, q.consumer().stream().Consume(taking(15*time.Second, new(calls))))
				assert.ErrorIs(t, err, stream.ErrConfig)
				assert.ErrorIs(t, err, errDown)
			})
		})
	}
}

func TestAcksThatAreLostAtAStopAreAnError(t *testing.T) {
	withQueue(t, 1, func(t *testing.T, q *leasing) {
		q.fail(errDown, "delete")
		err := q.runFor(time.Second, q.consumer().stream())
		assert.ErrorIs(t, err, broker.ErrUnconfirmed)
		assert.ErrorIs(t, err, delegate.ErrUnavailable)
		assert.NotErrorIs(t, err, stream.ErrConfig)
	})
}

func TestALeaseThatHasRunOut(t *testing.T) {
	t.Run("keeps a waiting message from starting", func(t *testing.T) {
		withQueue(t, 2, func(t *testing.T, q *leasing) {
			q.fail(errDown, "extend")
			time.AfterFunc(time.Second, func() { q.fail(errDown, "receive") })
			var seen calls
			require.NoError(t, q.runFor(5*time.Minute, q.consumer().stream().Consume(taking(time.Minute, &seen))))
			assert.Equal(t, []int{0}, seen.values)
		})
	})
	t.Run("is taken up again without a second run", func(t *testing.T) {
		withQueue(t, 1, func(t *testing.T, q *leasing) {
			q.fail(errDown, "extend")
			var seen calls
			require.NoError(t, q.runFor(5*time.Minute, q.consumer().stream().Consume(taking(45*time.Second, &seen))))
			assert.Equal(t, []int{0}, seen.values)
			assert.Empty(t, q.values(isLeft))
		})
	})
}

func TestOnlyAnInnocentMessageIsReplaced(t *testing.T) {
	for name, test := range map[string]struct {
		failure, copying error
		offered, left    []int
	}{
		"the message's failure": {errPoison, nil, []int{1}, []int{0}},
		"an outage":             {delegate.Unavailable(errDown), nil, []int{0, 1}, nil},
		"a copy that fails":     {errPoison, errDown, []int{1}, []int{0, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			withQueue(t, 2, func(t *testing.T, q *leasing) {
				c, offered := q.consumer(), new(calls)
				c.Replace = func(_ context.Context, m stored, done func(error)) bool {
					offered.add(m.value)
					time.AfterFunc(roundTrip, func() { done(test.copying) })
					return true
				}
				assert.ErrorIs(t, q.runFor(time.Minute, c.stream().Consume(func(context.Context, int) error {
					time.Sleep(time.Second)
					return test.failure
				})), test.failure)
				assert.Equal(t, test.offered, offered.values)
				assert.Equal(t, test.left, q.values(isLeft))
				assert.Empty(t, q.values(isLeased))
			})
		})
	}
}

func TestANackIsEmittedUnlessTheModeSaysOtherwise(t *testing.T) {
	withQueue(t, 1, func(t *testing.T, q *leasing) {
		c := q.consumer()
		c.OnNack = broker.NackEmit
		assert.ErrorIs(t, q.runFor(time.Minute, c.stream().Consume(func(context.Context, int) error { return errPoison }).OnErrorDelegate()), errPoison)
		assert.Equal(t, []int{0}, q.values(isLeft))
		assert.Empty(t, q.values(isLeased))
	})
}

func TestTheStatusShowsAStuckMessageAndTheBacklog(t *testing.T) {
	withQueue(t, 50, func(t *testing.T, q *leasing) {
		c := q.consumer()
		c.Backlog = func(context.Context) (int64, error) {
			return int64(len(q.values(isLeft)) - len(q.values(isLeased))), nil
		}
		time.AfterFunc(20*time.Second, func() {
			l := q.statusNow().Lanes[0]
			assert.Equal(t, int64(50), l.Lag)
			assert.GreaterOrEqual(t, l.Age, 18*time.Second)
		})
		require.NoError(t, q.runFor(21*time.Second, c.stream().Consume(taking(25*time.Second, new(calls)))))
	})
}

func TestTheCrashGuardFindsTheCulpritInAnyLane(t *testing.T) {
	for name, groups := range map[string]int{"one lane": 0, "groups": 10} {
		t.Run(name, func(t *testing.T) {
			withQueue(t, 60, func(t *testing.T, q *leasing) {
				q.groups = groups
				var convicted calls
				for life := 0; len(q.values(isLeft)) > 0; life++ {
					require.Less(t, life, 7)
					c := q.consumer()
					if c.CrashNotes = c; c.Ordered {
						c.PerPoll = 1
					}
					ctx, stop := context.WithTimeout(crash.Apart(t.Context()), 5*time.Minute)
					_ = c.stream().Consume(func(_ context.Context, v int) error {
						if time.Sleep(100 * time.Millisecond); v == 33 {
							c.locked(func() { c.dead = true })
							stop()
						}
						return nil
					}).OnError(delegate.Skip().ApplyTo(delegate.Is(stream.ErrCrashed)).Publish(func(_ context.Context, f delegate.Failure) {
						assert.Equal(t, "33", f.Source.ID)
						convicted.add(0)
					})).Run(ctx, stream.WithLogger(slog.New(slog.DiscardHandler)))
					stop()
				}
				assert.Len(t, convicted.values, 1)
			})
		})
	}
}
