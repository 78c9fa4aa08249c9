package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// poll is the records of one poll on their way to the output.
type poll struct {
	unconfirmed sync.WaitGroup
	next        map[int32]kgo.EpochOffset
}

// pools lets franz-go reuse the memory of confirmed records, which a library that hands
// records to its users cannot simply do.
type pools struct{ bytes, records sync.Pool }

func (p *pools) GetDecompressBytes([]byte, kgo.CompressionCodecType) []byte {
	return take[byte](&p.bytes)
}
func (p *pools) PutDecompressBytes(b []byte) { p.bytes.Put(&b) }
func (p *pools) GetRecords(int) []kgo.Record { return take[kgo.Record](&p.records) }
func (p *pools) PutRecords(rs []kgo.Record)  { p.records.Put(&rs) }

// take may return too little, which franz-go then grows.
func take[T any](pool *sync.Pool) []T {
	if s, ok := pool.Get().(*[]T); ok {
		return *s
	}
	return nil
}

// franzGo is the ceiling: a loop that sends each record on without copying it, never waits for
// the broker, and lets a poll be committed once all of it and all earlier polls are confirmed.
func franzGo(ctx context.Context, _ work, j job, m *meter) error {
	return franzLoop(ctx, j, m, nil)
}

func franzConsumer(j job) []kgo.Opt {
	return []kgo.Opt{
		kgo.SeedBrokers(j.Broker), kgo.ConsumerGroup(j.ID), kgo.ConsumeTopics(j.In),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(4 << 20), kgo.FetchMaxPartitionBytes(512 << 10),
	}
}

// promise is told whether a record was sent.
type promise = func(*kgo.Record, error)

// preparation readies a record for sending. It returns confirm, or a promise that calls it.
type preparation func(r *kgo.Record, confirm promise) (promise, error)

// converting replaces each value.
func converting(convert func([]byte) ([]byte, error)) preparation {
	return func(r *kgo.Record, confirm promise) (_ promise, err error) {
		r.Value, err = convert(r.Value)
		return confirm, err
	}
}

// franzLoop sends the records on. prepare may be nil.
func franzLoop(ctx context.Context, j job, m *meter, prepare preparation) error {
	producer, err := kgo.NewClient(kgo.SeedBrokers(j.Broker))
	if err != nil {
		return err
	}
	defer producer.Close()
	if _, _, err := producer.ProducerID(ctx); err != nil {
		return err
	}
	consumer, err := kgo.NewClient(append(franzConsumer(j), kgo.AutoCommitMarks(), kgo.AutoCommitInterval(time.Second), kgo.WithPools(new(pools)))...)
	if err != nil {
		return err
	}
	defer m.stop()
	defer consumer.Close()

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	polls := make(chan *poll, 1024)
	var marker sync.WaitGroup
	marker.Go(func() {
		for p := range polls {
			if p.unconfirmed.Wait(); ctx.Err() == nil {
				consumer.MarkCommitOffsets(map[string]map[int32]kgo.EpochOffset{j.In: p.next})
			}
		}
	})
	for m.open.Load() > 0 && ctx.Err() == nil {
		fetches := consumer.PollFetches(ctx)
		fetches.EachError(func(_ string, _ int32, err error) { fail(err) })
		p := &poll{next: map[int32]kgo.EpochOffset{}}
		p.unconfirmed.Add(fetches.NumRecords())
		confirm := func(r *kgo.Record, err error) {
			if err != nil {
				fail(err)
			}
			r.Recycle()
			p.unconfirmed.Done()
		}
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			if n := len(fetched.Records); n > 0 {
				last := fetched.Records[n-1]
				p.next[last.Partition] = kgo.EpochOffset{Epoch: last.LeaderEpoch, Offset: last.Offset + 1}
			}
			for _, r := range fetched.Records {
				if m.see(r.Partition, r.Offset) {
					m.finishPartition()
				}
				sent := confirm
				if prepare != nil {
					if sent, err = prepare(r, confirm); err != nil {
						fail(err)
					}
				}
				r.Topic, r.Timestamp = j.Out, time.Time{}
				producer.Produce(context.Background(), r, sent)
			}
		})
		polls <- p
	}
	close(polls)
	if err := producer.Flush(ctx); err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	marker.Wait()
	return errors.Join(context.Cause(ctx), consumer.CommitMarkedOffsets(ctx))
}
