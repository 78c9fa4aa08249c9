package main

import (
	"context"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

type records = stream.Stream[*kafka.Record]

// aloeRelay is what the pipelines of Aloe's relays are built from.
type aloeRelay struct {
	work
	job    job
	sender *kafka.Sender
	// in has passed one step, which watches for the input's first and last records.
	in records
}

// aloe returns the relay that runs a pipeline, with default settings, under a dead-letter policy.
func aloe(pipeline func(aloeRelay) stream.Stream[kafka.Result], opts ...stream.RunOption) relay {
	return func(ctx context.Context, w work, j job, m *meter) error {
		config := kafka.Config{Brokers: []string{j.Broker}}
		sender, err := kafka.NewSender(config)
		if err != nil {
			return err
		}
		defer sender.Close()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		go func() { <-m.drained; stop() }()

		in := kafka.Receive(config, kafka.Subscription{Group: j.ID, Topics: []string{j.In}, ExactlyOnce: w.exactlyOnce})
		if w.shared {
			in = kafka.ReceiveShared(config, kafka.ShareSubscription{Group: j.ID, Topics: []string{j.In}})
		}
		in = in.Consume(func(_ context.Context, r *kafka.Record) error {
			if m.see(r.Partition, r.Offset) {
				m.finishPartition()
			}
			return nil
		})
		defer m.stop()
		return pipeline(aloeRelay{w, j, sender, in}).OnError(delegate.MoveTo(sender.Endpoint(j.Dead))).Run(ctx, opts...)
	}
}

func (a aloeRelay) send(s records) stream.Stream[kafka.Result] {
	return kafka.Send(s, a.sender, a.redirect)
}

func (a aloeRelay) redirect(r *kafka.Record) (*kafka.Record, error) {
	r.Topic = a.job.Out
	return r, nil
}

func (a aloeRelay) handled(s records) records {
	return s.Consume(func(_ context.Context, r *kafka.Record) error { return a.handle(r.Value) })
}

func (a aloeRelay) plain() stream.Stream[kafka.Result] { return a.send(a.in) }

func (a aloeRelay) poisonous() stream.Stream[kafka.Result] { return a.send(a.handled(a.in)) }

func (a aloeRelay) delegating() stream.Stream[kafka.Result] {
	toDead := delegate.Sending(a.sender.SendRecord, func(r *kafka.Record, _ error) *kafka.Record {
		return &kafka.Record{Topic: a.job.Dead, Key: r.Key, Value: r.Value}
	})
	return a.send(a.handled(a.in.AddErrorDelegation(toDead)).OnErrorDelegate())
}

func (a aloeRelay) byKey() stream.Stream[kafka.Result] {
	return a.send(a.handled(stream.ConcurrentByKey(a.in, slowWorkers, func(r *kafka.Record) string { return string(r.Key) })))
}

func (a aloeRelay) batching() stream.Stream[kafka.Result] {
	return a.send(stream.FlatMap(stream.Batch(a.in, batchSize, time.Second),
		func(_ context.Context, batch []*kafka.Record) ([]*kafka.Record, error) { return batch, nil }))
}

func (a aloeRelay) consumingBatches() stream.Stream[kafka.Result] {
	return a.send(stream.ConsumeBatches(a.in, batchSize, time.Second, func(context.Context, []*kafka.Record) error { return nil }))
}

func (a aloeRelay) halving() stream.Stream[kafka.Result] {
	return a.send(stream.FlatMap(a.in, func(_ context.Context, r *kafka.Record) ([]*kafka.Record, error) {
		return []*kafka.Record{{Key: r.Key, Value: r.Value[:a.size/2]}, {Key: r.Key, Value: r.Value[a.size/2:]}}, nil
	}))
}

func (a aloeRelay) chunking() stream.Stream[kafka.Result] {
	return kafka.SendChunks(a.in, a.sender, a.size/a.parts, a.redirect)
}

func (a aloeRelay) joining() stream.Stream[kafka.Result] {
	return a.send(kafka.JoinChunks(a.in, kafka.ChunkLimits{}))
}

// deduplicating finds no duplicates, which is the most work, and keeps the output predictable.
func (a aloeRelay) deduplicating() stream.Stream[kafka.Result] {
	return a.send(stream.Deduplicate(a.in, stream.Deduplication[*kafka.Record, uint64]{
		Key: func(r *kafka.Record) uint64 { return idOf(r.Value) }, Window: time.Second,
	}))
}
