//go:build integration

package streamsql_test

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamsql"
	"github.com/aloestream/aloe/stream/streamtest"
)

// This is what an exactly-once output sees when the process dies between the two commits.
func TestAnAbortedCheckpointRepeatsTheResultsAndNotTheEffects(t *testing.T) {
	for name, step := range map[string]func(*bank, stream.Stream[int]) stream.Stream[receipt]{
		"Map": func(b *bank, s stream.Stream[int]) stream.Stream[receipt] { return streamsql.Map(s, b.inbox, b.issue) },
		"MapBatches": func(b *bank, s stream.Stream[int]) stream.Stream[receipt] {
			return streamsql.MapBatches(s, b.inbox, 2, time.Millisecond, b.issueAll)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachDriver(t, func(t *testing.T, b *bank) {
				source, out, ended := streamtest.NewOpenSource(0, 1, 2).WithCheckpoints(), make(chan receipt, 7), make(chan error)
				go func() {
					defer close(out)
					ended <- step(b, source.Stream()).Consume(func(_ context.Context, r receipt) error { out <- r; return nil }).Run(t.Context(), quiet)
				}()
				first := []receipt{<-out, <-out, <-out}
				require.NoError(t, source.AbortCheckpoint(t.Context()))
				source.Add(3)
				source.Close()
				require.NoError(t, <-ended)

				again := []receipt{<-out, <-out, <-out}
				assert.Equal(t, first, again)
				assert.Equal(t, 3, (<-out).Payment)
				assert.Equal(t, upTo(4), b.booked())
				assert.EqualValues(t, 4, b.calls.Load())
			})
		})
	}
}

func TestAFailedHandlerLeavesNothingBehind(t *testing.T) {
	b, attempts := newBank(t), 0
	got, err := streamsql.Consume(identified(7, 7), b.inbox, func(ctx context.Context, tx *sql.Tx, payment int) error {
		require.NoError(t, b.book(ctx, tx, payment))
		switch attempts++; attempts {
		case 1:
			return errors.New("after the write")
		case 2:
			panic("after the write")
		}
		return nil
	}).OnError(delegate.Retry(2)).Collect(t.Context(), quiet)
	require.NoError(t, err)
	assert.Equal(t, []int{7, 7}, got)
	assert.Equal(t, []int{7}, b.booked())
	assert.Zero(t, b.inbox.DB.Stats().InUse)
}

func TestEachNameHasItsOwnRecords(t *testing.T) {
	b := newBank(t)
	audit := b.inbox
	audit.Name = "audit"
	for range 2 {
		require.NoError(t, streamsql.Consume(streamsql.Consume(identified(1), b.inbox, b.book), audit, b.book).Run(t.Context()))
	}
	assert.Equal(t, []int{1, 1}, b.booked())
}

func TestEachChildOfAMessageIsBookedOnce(t *testing.T) {
	interrupted := false
	times := func(n int) stream.Branch[int, int] {
		return func(s stream.Stream[int]) stream.Stream[int] {
			return stream.Map(s, func(_ context.Context, v int) (int, error) { return n * v, nil })
		}
	}
	for name, split := range map[string]func(stream.Stream[int]) stream.Stream[int]{
		"FlatMap": func(s stream.Stream[int]) stream.Stream[int] {
			return stream.FlatMap(s, func(context.Context, int) ([]int, error) { return []int{1, 2, 3}, nil })
		},
		"Tee": func(s stream.Stream[int]) stream.Stream[int] { return stream.Tee(s, times(1), times(2), times(3)) },
		"FlatMapSeq, which starts again": func(s stream.Stream[int]) stream.Stream[int] {
			return stream.FlatMapSeq(s, func(context.Context, int) iter.Seq2[int, error] {
				return func(yield func(int, error) bool) {
					if yield(1, nil) && yield(2, nil) && !interrupted {
						interrupted = true
						yield(0, errors.New("interrupted"))
						return
					}
					yield(3, nil)
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, source, failed := newBank(t), streamtest.NewSource(1), false
			s := streamsql.Consume(split(source.Stream()).OnError(delegate.Retry(1)), b.inbox, b.book).Check(func(child int) error {
				if child == 3 && !failed {
					failed = true
					return errors.New("a later step")
				}
				return nil
			})
			require.Error(t, s.Run(t.Context(), quiet))
			require.NoError(t, s.Run(t.Context(), quiet))
			assert.Equal(t, []int{1, 2, 3}, b.booked())
		})
	}
}

func TestSeveralOwnersAtOnce(t *testing.T) {
	for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelRepeatableRead, sql.LevelSerializable} {
		t.Run(level.String(), func(t *testing.T) {
			const n = 200
			b := newBank(t)
			b.inbox.Isolation = level
			backwards := upTo(n)
			slices.Reverse(backwards)
			byKey := func() stream.Stream[int] {
				return stream.ConcurrentByKey(identified(upTo(n)...), 4, func(payment int) int { return payment % 16 })
			}
			owners := []stream.Stream[receipt]{
				streamsql.Map(byKey(), b.inbox, b.issue),
				streamsql.Map(byKey(), b.inbox, b.issue),
				streamsql.MapBatches(identified(upTo(n)...), b.inbox, 30, time.Second, b.issueAll),
				streamsql.MapBatches(identified(backwards...), b.inbox, 50, time.Second, b.issueAll),
			}
			receipts := make([][]receipt, len(owners))
			var running sync.WaitGroup
			for i, owner := range owners {
				running.Go(func() {
					var err error
					receipts[i], err = owner.OnError(probeQuickly()).Collect(t.Context(), quiet)
					assert.NoError(t, err)
					slices.SortFunc(receipts[i], func(a, b receipt) int { return a.Payment - b.Payment })
				})
			}
			running.Wait()
			assert.Equal(t, upTo(n), b.booked())
			for _, own := range receipts {
				assert.Len(t, own, n)
				assert.Equal(t, receipts[0], own)
			}
		})
	}
}

func TestBatchesInOppositeOrdersDoNotDeadlockOnTheInbox(t *testing.T) {
	b := newBank(t)
	b.exec(b.inbox.DDL())
	// A slow insert makes sure that the two overlap. A sequence counts even what is rolled back.
	b.exec(`CREATE SEQUENCE inserts;
		CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('inserts'), pg_sleep(0.1); RETURN NEW; END $$;
		CREATE TRIGGER slow BEFORE INSERT ON aloe_inbox_v1 FOR EACH ROW EXECUTE FUNCTION slow()`)
	var running sync.WaitGroup
	for _, payments := range [][]int{{1, 2, 3}, {3, 2, 1}} {
		running.Go(func() {
			assert.NoError(t, streamsql.ConsumeBatches(identified(payments...), b.inbox, 3, time.Hour, b.bookAll).Run(t.Context()))
		})
	}
	running.Wait()
	assert.Equal(t, []int{1, 2, 3}, b.booked())
	assert.Equal(t, []int{6}, b.ints(`SELECT last_value FROM inserts`), "neither batch was tried twice")
}

func TestABatchGetsOnlyItsNewMembers(t *testing.T) {
	b := newBank(t)
	earlier, err := streamsql.Map(identified(2), b.inbox, b.issue).Collect(t.Context())
	require.NoError(t, err)
	got, err := streamsql.MapBatches(identified(3, 2, 1, 3), b.inbox, 4, time.Hour, func(ctx context.Context, tx *sql.Tx, payments []int) ([]receipt, error) {
		assert.Equal(t, []int{3, 1}, payments)
		return b.issueAll(ctx, tx, payments)
	}).Collect(t.Context())
	require.NoError(t, err)
	require.Len(t, got, 4)
	assert.Equal(t, []receipt{got[3], earlier[0]}, got[:2])
	assert.Equal(t, 1, got[2].Payment)
}

func TestPoisonInABatch(t *testing.T) {
	for name, handler := range map[string]func(*bank) func(context.Context, *sql.Tx, []int) ([]receipt, error){
		"found by halving": func(b *bank) func(context.Context, *sql.Tx, []int) ([]receipt, error) { return b.issueAll },
		// After the first statement that fails, PostgreSQL refuses those of the later members too.
		"blamed by the handler": func(b *bank) func(context.Context, *sql.Tx, []int) ([]receipt, error) {
			return func(ctx context.Context, tx *sql.Tx, payments []int) ([]receipt, error) {
				receipts, errs := make([]receipt, len(payments)), make(stream.MemberErrors, len(payments))
				for i, payment := range payments {
					receipts[i], errs[i] = b.issue(ctx, tx, payment)
				}
				return receipts, errs
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachDriver(t, func(t *testing.T, b *bank) {
				source, dead := streamtest.NewSource(0, 1, -1, 2, 3, -2, 4, 5), streamtest.NewEndpoint("dead")
				got, err := streamsql.MapBatches(source.Stream(), b.inbox, 8, time.Hour, handler(b)).OnError(delegate.MoveTo(dead)).Collect(t.Context(), quiet)
				require.NoError(t, err)
				require.Len(t, got, 6)
				for i, r := range got {
					assert.Equal(t, i, r.Payment)
				}
				require.Len(t, dead.Sent(), 2)
				assert.Equal(t, "-1 -2", string(dead.Sent()[0].Value)+" "+string(dead.Sent()[1].Value))
				assert.Equal(t, upTo(6), b.booked())
				assert.Equal(t, 6, b.recorded())
			})
		})
	}
}

func TestNoMemberOvertakesOneThatHasMetAnOutage(t *testing.T) {
	b, locked := newBank(t), true
	var booked []int
	require.NoError(t, streamsql.ConsumeBatches(identified(0, 1, 2), b.inbox, 3, time.Hour, func(ctx context.Context, tx *sql.Tx, payments []int) error {
		errs := make(stream.MemberErrors, len(payments))
		for i, payment := range payments {
			if payment == 1 && locked {
				locked = false
				_, errs[i] = tx.ExecContext(ctx, `DO $$ BEGIN RAISE 'no' USING ERRCODE = 'lock_not_available'; END $$`)
			} else {
				errs[i] = b.book(ctx, tx, payment)
			}
		}
		if errors.Join(errs...) == nil {
			booked = append(booked, payments...)
		}
		return errs
	}).OnError(delegate.Retry(1)).Run(t.Context(), quiet))
	assert.Equal(t, upTo(3), booked)
}

func TestTheWritesOfABlamedMemberAreUndone(t *testing.T) {
	b := newBank(t)
	got, err := streamsql.ConsumeBatches(identified(1, 2, 3), b.inbox, 3, time.Hour, func(ctx context.Context, tx *sql.Tx, payments []int) error {
		errs := make(stream.MemberErrors, len(payments))
		if i := slices.Index(payments, 2); i >= 0 {
			errs[i] = errors.New("refused after its write")
		}
		require.NoError(t, b.bookAll(ctx, tx, payments))
		return delegate.BadData(errs)
	}).OnErrorEmitUnless(delegate.Is(delegate.ErrBadData)).Collect(t.Context(), quiet)
	require.NoError(t, err)
	assert.Equal(t, []int{1, 3}, got)
	assert.Equal(t, []int{1, 3}, b.booked())
}

func TestAStoredResultThatNoLongerFitsIsNotPassedOn(t *testing.T) {
	b := newBank(t)
	require.NoError(t, streamsql.Consume(identified(1), b.inbox, b.book).Run(t.Context()))
	require.NoError(t, streamsql.Map(identified(2), b.inbox, b.issue).Run(t.Context()))
	for _, payment := range []int{1, 2} {
		err := streamsql.Map(identified(payment), b.inbox, func(_ context.Context, _ *sql.Tx, n int) (string, error) { return strconv.Itoa(n), nil }).
			OnError(delegate.Skip()).Run(t.Context(), quiet)
		assert.ErrorIs(t, err, stream.ErrConfig)
	}
}
