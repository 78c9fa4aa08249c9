package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// transactionInterval is Aloe's default, and that of Kafka Streams.
const transactionInterval = 100 * time.Millisecond

// franzGoTransactions is the ceiling for exactly once: the loop of [franzGo], which waits for
// the broker only to commit a transaction.
func franzGoTransactions(ctx context.Context, _ work, j job, m *meter) error {
	session, err := kgo.NewGroupTransactSession(append(franzConsumer(j), kgo.WithPools(new(pools)),
		kgo.TransactionalID(j.ID), kgo.ConcurrentTransactionsBackoff(5*time.Millisecond))...)
	if err != nil {
		return err
	}
	defer m.stop()
	defer session.Close()

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	confirm := func(r *kgo.Record, err error) {
		if err != nil {
			fail(err)
		}
		r.Recycle()
	}
	relayUntil := func(due time.Time) {
		polling, cancel := context.WithDeadline(ctx, due)
		defer cancel()
		for m.open.Load() > 0 && polling.Err() == nil {
			fetches := session.PollFetches(polling)
			if err := fetches.Err(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
				fail(err)
			}
			for r := range fetches.RecordsAll() {
				if m.see(r.Partition, r.Offset) {
					m.finishPartition()
				}
				r.Topic, r.Timestamp = j.Out, time.Time{}
				session.Produce(context.Background(), r, confirm)
			}
		}
	}
	for m.open.Load() > 0 {
		if err := session.Begin(); err != nil {
			return err
		}
		relayUntil(time.Now().Add(transactionInterval))
		if err := session.Client().Flush(ctx); err != nil || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		if committed, err := session.End(ctx, kgo.TryCommit); !committed {
			return errors.Join(errors.New("a transaction was not committed"), err)
		}
	}
	return nil
}
