package crash_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/crash"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

type step = func(context.Context, int) error

var errFlaky = errors.New("flaky")

func byKey(s ints) ints { return stream.ConcurrentByKey(s, 8, func(v int) int { return v % 16 }) }

func inBatches(s ints, f step) ints {
	return stream.ConsumeBatches(s, 50, time.Hour, func(ctx context.Context, batch []int) error {
		for _, v := range batch {
			if err := f(ctx, v); err != nil {
				return err
			}
		}
		return nil
	})
}

var shapes = map[string]func(ints, step) ints{
	"in order":                func(s ints, f step) ints { return s.Consume(f) },
	"by key":                  func(s ints, f step) ints { return byKey(s).Consume(f) },
	"in batches":              inBatches,
	"in batches by key":       func(s ints, f step) ints { return inBatches(byKey(s), f) },
	"in batches of all lanes": func(s ints, f step) ints { return inBatches(s.Sequential(), f) },
	"in a window": func(s ints, f step) ints {
		return stream.Deduplicate(s, stream.Deduplication[int, int]{Key: func(v int) int { return v }, Window: time.Hour}).Consume(f)
	},
}

// plain returns a process whose one stream has the step that handler returns.
func plain(handler func(*process) step, policies ...delegate.Policy) func(*process) ints {
	return func(p *process) ints {
		return byKey(p.read()).Consume(handler(p)).OnError(append([]delegate.Policy{p.giveUp()}, policies...)...)
	}
}

func killedBy(fatal ...int) func(*process) step {
	return func(p *process) step { return p.handler(time.Millisecond, fatal...) }
}

// diedWith returns the notes of a careful log, in which one process has died with the given message alone.
func diedWith(position, until int64, control time.Duration) broker.CrashNotes {
	return broker.CrashNotes{Deaths: 4, Until: until, Control: control, Suspects: []broker.Suspect{{ID: uint64(position), Position: position, Deaths: 1}}}
}

func TestTheCulpritIsFound(t *testing.T) {
	for name, shape := range shapes {
		for _, culprit := range []int{0, million + 297, 2*million + 599} {
			simulate(t, fmt.Sprint(name, "/", culprit), []int{600, 600, 600}, func(w *world) {
				require.NoError(w, w.restart(5, func(p *process) ints {
					return shape(p.read(), p.handler(time.Millisecond, culprit)).OnError(p.giveUp())
				}))
				w.requireBlamed(culprit)
			})
		}
	}
}

func TestHealthCostsOneNoteForEachLane(t *testing.T) {
	simulate(t, "", []int{5000, 5000, 0}, func(w *world) {
		require.NoError(w, w.restart(0, plain(killedBy())))
		assert.Equal(w, 2, w.saves)
		w.requireBlamed()
	})
}

func TestACulpritFarAheadOfTheCommitHasFewNeighboursGoCarefully(t *testing.T) {
	simulate(t, "", []int{20_000}, func(w *world) {
		require.NoError(w, w.restart(5, func(p *process) ints { return p.read().Consume(p.handler(0, 15_000)).OnError(p.giveUp()) }))
		w.requireBlamed(15_000)
		assert.Less(w, w.saves, 150)
	})
}

func TestSeveralCulprits(t *testing.T) {
	culprits := []int{10, 11, 400, million + 10, 2*million + 12}
	simulate(t, "", []int{500, 500, 500}, func(w *world) {
		began := time.Now()
		require.NoError(w, w.restart(4*len(culprits), plain(killedBy(culprits...))))
		w.requireBlamed(culprits...)
		assert.Less(w, time.Since(began), time.Minute)
	})
}

func TestWithNoPolicyTheErrorNamesTheCulprit(t *testing.T) {
	simulate(t, "", []int{100}, func(w *world) {
		bare := func(p *process) ints { return p.read().Consume(p.handler(0, 42)) }
		for _, restarts := range []int{5, 0} {
			err := w.restart(restarts, bare)
			require.ErrorIs(w, err, stream.ErrCrashed)
			assert.ErrorContains(w, err, `topic "log" partition 0 offset 42`)
		}
		require.NoError(w, w.restart(0, plain(killedBy(42))))
		w.requireBlamed(42)
	})
}

func TestAloneMeansAloneInTheProcess(t *testing.T) {
	for _, innocent := range []time.Duration{time.Millisecond, 5 * time.Second} {
		simulate(t, fmt.Sprint(innocent), []int{40, 40}, func(w *world) {
			require.NoError(w, w.restart(5,
				func(p *process) ints { return p.read(w.logs[0]).Consume(p.handler(innocent)).OnError(p.giveUp()) },
				func(p *process) ints {
					return p.read(w.logs[1]).Consume(p.handler(300*time.Millisecond, million+2)).OnError(p.giveUp())
				}))
			w.requireBlamed(million + 2)
		})
	}
}

func TestNoOtherStepRunsDuringASuspects(t *testing.T) {
	// The suspect waits out a control, in which a slow step of the healthy log begins.
	const slow = million + 500
	simulate(t, "", []int{20, 3000}, func(w *world) {
		w.logs[0].notes = diedWith(5, 20, 0).Encode()
		var running, overlaps atomic.Int32
		build := func(l *log) func(*process) ints {
			return func(p *process) ints {
				return byKey(p.read(l)).Consume(func(ctx context.Context, v int) error {
					defer running.Add(-1)
					others := running.Add(1) > 1
					if v == slow {
						broker.Sleep(ctx.Done(), 10*time.Second)
					}
					err := p.handler(10*time.Millisecond)(ctx, v)
					if v < million && (others || running.Load() > 1) {
						overlaps.Add(1)
					}
					return err
				})
			}
		}
		require.NoError(w, w.restart(0, build(w.logs[0]), build(w.logs[1])))
		assert.Zero(w, overlaps.Load())
		w.requireBlamed()
	})
}

func TestAStreamWithinASuspectsStepIsPartOfThatStep(t *testing.T) {
	simulate(t, "", []int{3}, func(w *world) {
		w.logs[0].notes = broker.CrashNotes{Deaths: 3, Until: 3}.Encode()
		began := time.Now()
		require.NoError(w, w.restart(0, plain(func(p *process) step {
			return func(ctx context.Context, _ int) error {
				table := &log{first: million, size: 2, finished: map[int64]bool{}, noNotes: true}
				return p.read(table).Consume(p.handler(0)).Run(ctx)
			}
		})))
		assert.Less(w, time.Since(began), time.Second)
	})
}

func TestASlowDeathIsFound(t *testing.T) {
	for d, restarts := range map[time.Duration]int{time.Second: 5, 90 * time.Second: 5, 3 * time.Minute: 6} {
		simulate(t, fmt.Sprint(d), []int{300, 300}, func(w *world) {
			require.NoError(w, w.restart(restarts, plain(func(p *process) step {
				return func(ctx context.Context, v int) error {
					if v == 100 {
						return p.handler(d, v)(ctx, v)
					}
					return p.handler(time.Millisecond)(ctx, v)
				}
			})))
			w.requireBlamed(100)
		})
	}
}

func TestADeathAfterTheHandlerHasReturnedBlamesNoNeighbour(t *testing.T) {
	for _, delay := range []time.Duration{0, time.Millisecond, 5 * time.Millisecond, 50 * time.Millisecond, time.Second} {
		simulate(t, fmt.Sprint(delay), []int{100, 100}, func(w *world) {
			require.NoError(w, w.restart(6, plain(func(p *process) step {
				return func(ctx context.Context, v int) error {
					err := p.handler(20*time.Millisecond)(ctx, v)
					if v == 30 {
						time.AfterFunc(delay, p.die)
					}
					return err
				}
			})))
			w.mu.Lock()
			defer w.mu.Unlock()
			assert.Subset(w, []int{30}, w.crashed)
		})
	}
}

func TestAServiceThatDiesWhateverItReadsBlamesNothing(t *testing.T) {
	for _, handler := range []time.Duration{10 * time.Millisecond, 700 * time.Millisecond, 10 * time.Second} {
		for name, lifetime := range map[string]func(*rand.Rand) time.Duration{
			"at once":    func(*rand.Rand) time.Duration { return 30 * time.Millisecond },
			"on a timer": func(*rand.Rand) time.Duration { return 2100 * time.Millisecond },
			"at random":  func(r *rand.Rand) time.Duration { return time.Duration(300+r.IntN(4000)) * time.Millisecond },
		} {
			simulate(t, fmt.Sprint(name, "/", handler), []int{200, 200}, func(w *world) {
				random := rand.New(rand.NewPCG(1, uint64(handler)))
				for range 40 {
					var killer *time.Timer
					_, _ = w.live(plain(func(p *process) step {
						killer = time.AfterFunc(lifetime(random), p.die)
						return p.handler(handler)
					}))
					killer.Stop()
				}
				require.Empty(w, w.crashed)
				began := time.Now()
				require.NoError(w, w.restart(0, plain(func(p *process) step { return p.handler(time.Millisecond) })))
				w.requireBlamed()
				assert.Less(w, time.Since(began), 3*time.Minute, "to recover once the killing has stopped")
			})
		}
	}
}

func TestADeathDuringABackoffIsNotTheMessages(t *testing.T) {
	simulate(t, "", []int{20}, func(w *world) {
		flaky := func(p *process) step {
			return func(ctx context.Context, v int) error {
				if v == 5 && w.deaths < 12 {
					time.AfterFunc(10*time.Millisecond, p.die)
					return errFlaky
				}
				return p.handler(0)(ctx, v)
			}
		}
		require.NoError(w, w.restart(12, plain(flaky, delegate.RetryForever().WithInterval(time.Second))))
		w.requireBlamed()
	})
}

func TestAMessageThatKillsAtItsSecondAttemptIsFound(t *testing.T) {
	simulate(t, "", []int{20}, func(w *world) {
		require.NoError(w, w.restart(5, plain(func(p *process) step {
			return func(ctx context.Context, v int) error {
				if v == 5 && stream.FailedAttempts(ctx) == 0 {
					return errFlaky
				}
				return p.handler(0, 5)(ctx, v)
			}
		}, delegate.RetryForever().WithInterval(5*time.Second))))
		w.requireBlamed(5)
	})
}

func TestAMessageThatWaitsForEverBlocksNeitherTheSearchNorTheProcess(t *testing.T) {
	for name, policy := range map[string]delegate.Policy{"retried": delegate.RetryForever().WithInterval(time.Second), "held": delegate.Hold()} {
		simulate(t, name, []int{300, 300}, func(w *world) {
			const stuck, culprit = 3, 40
			mended := time.Now().Add(15 * time.Minute)
			require.NoError(w, w.restart(5, plain(func(p *process) step {
				return func(ctx context.Context, v int) error {
					if v == stuck && time.Now().Before(mended) {
						return errFlaky
					} else if v == stuck {
						p.do(func() {
							assert.Equal(w, []int{culprit}, w.crashed)
							assert.Positive(w, w.handled[298]*w.handled[million+299])
							assert.Equal(w, 1, w.logs[0].decoded().Deaths, "it is no longer careful")
						})
					}
					return p.handler(time.Millisecond, culprit)(ctx, v)
				}
			}, policy)))
			w.requireBlamed(culprit)
		})
	}
}

func TestAProcessThatCouldNotCommitHasNotDied(t *testing.T) {
	simulate(t, "", []int{20}, func(w *world) {
		w.logs[0].notes = broker.CrashNotes{Deaths: 3, Until: 20}.Encode()
		same := crash.Apart(w.Context())
		for range 5 {
			w.down = false
			_, _ = w.liveIn(same, plain(func(p *process) step {
				return func(ctx context.Context, v int) error {
					if v == 5 {
						p.do(func() { w.down = true })
						p.stop()
						return errFlaky
					}
					return p.handler(0)(ctx, v)
				}
			}))
			require.True(w, slices.ContainsFunc(w.logs[0].decoded().Suspects, func(s broker.Suspect) bool { return s.Running && s.Deaths == 0 }))
		}
		w.down = false
		require.NoError(w, w.restart(0, plain(killedBy())))
		w.requireBlamed()
	})
}

func TestAProcessThatComesBackTakesItsDeathBack(t *testing.T) {
	simulate(t, "", []int{20}, func(w *world) {
		members := []context.Context{crash.Apart(w.Context()), crash.Apart(w.Context())}
		for i := range 12 {
			// To the log, an expulsion is like a death. But the same process gets it again later.
			_, _ = w.liveIn(members[i%2], plain(killedBy(5)))
			require.LessOrEqual(w, w.logs[0].decoded().Deaths, 1)
		}
		require.NoError(w, w.restart(0, plain(killedBy())))
		w.requireBlamed()
	})
}

func TestNothingRunsWhileADecisiveNoteStands(t *testing.T) {
	simulate(t, "", []int{20, 2000}, func(w *world) {
		w.logs[0].notes = diedWith(0, 20, 0).Encode()
		const outage = 10 * time.Second
		_, _ = w.live(plain(func(p *process) step {
			return func(ctx context.Context, v int) error {
				if v == 0 {
					p.do(func() { w.down = true })
					time.AfterFunc(outage, func() { p.do(func() { w.down = false }) })
				}
				var decisive bool
				p.do(func() {
					decisive = slices.ContainsFunc(w.logs[0].decoded().Suspects, func(s broker.Suspect) bool { return s.Decisive })
				})
				assert.Equal(w, v == 0, decisive, "while %d runs", v)
				return p.handler(100*time.Millisecond)(ctx, v)
			}
		}))
		w.requireBlamed()
	})
}

func TestAControlSeldomCommits(t *testing.T) {
	simulate(t, "", []int{1}, func(w *world) {
		w.logs[0].notes = diedWith(0, 1, 30*time.Second).Encode()
		require.NoError(w, w.restart(0, plain(killedBy())))
		assert.Less(w, w.saves, 50)
	})
}

func TestNoSuspectRunsWithoutItsNote(t *testing.T) {
	simulate(t, "", []int{20, 20}, func(w *world) {
		w.logs[0].notes, w.down = broker.CrashNotes{Deaths: 3, Until: 20}.Encode(), true
		time.AfterFunc(time.Minute, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			assert.Zero(w, w.handled[0])
			assert.Positive(w, w.handled[million+19], "a healthy lane goes on without notes")
			w.down = false
		})
		require.NoError(w, w.restart(0, plain(killedBy())))
		w.requireBlamed()
	})
}

func TestACleanStopKeepsWhatIsKnown(t *testing.T) {
	simulate(t, "", []int{2000}, func(w *world) {
		for w.crashed == nil {
			require.LessOrEqual(w, w.deaths, 5)
			_, _ = w.live(plain(killedBy(900)))
			_, _ = w.live(plain(func(p *process) step {
				return func(context.Context, int) error { p.stop(); return errFlaky }
			}))
		}
		require.NoError(w, w.restart(0, plain(killedBy(900))))
		w.requireBlamed(900)
	})
}
