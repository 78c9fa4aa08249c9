package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// work is what a relay is to do with its input.
type work struct {
	shape
	// poisonEvery makes one in so many records fail, and go to the dead-letter topic.
	poisonEvery uint64
	// parts is how many records each value is sent on as, if it is split.
	parts int
	// delay is how long the handler takes over each record.
	delay time.Duration
	// exactlyOnce has the output and the commits written in transactions.
	exactlyOnce bool
	// advance is set for a windowed count. updates lets that emit the counts as they change, and not once.
	advance time.Duration
	updates bool
	// shared has the input read by a share group.
	shared bool
}

var errPoison = errors.New("the record is poison")

// handle is the application's part of a relay.
func (w work) handle(value []byte) error {
	if w.delay > 0 {
		time.Sleep(w.delay)
	}
	if w.poisoned(value) {
		return errPoison
	}
	return nil
}

// poisoned picks by a record's place in its partition, so that all partitions get their share.
func (w work) poisoned(value []byte) bool {
	return w.poisonEvery > 0 && idOf(value)/uint64(w.partitions)%w.poisonEvery == 0
}

// outcome is what the output and the dead-letter topic must hold.
type outcome struct{ out, dead tally }

// assignment is a work on n records.
type assignment struct {
	work
	n int
}

func (w work) expect(n int) (want outcome, err error) {
	if w.advance > 0 {
		return outcome{out: w.expectCounts(n)}, nil
	}
	for id := range n {
		switch r := w.record(id); {
		case w.format == formatJSON:
			value, err := discountJSON(r.Value)
			if err != nil {
				return want, err
			}
			want.out.addMessage(r.Key, value)
		case w.format == formatAvro:
			want.out.addMessage(r.Key, newAvroOrder(id, w.size).discounted().payload())
		case w.poisoned(r.Value):
			want.dead.addMessage(r.Key, r.Value)
		case w.parts > 0:
			for part := range slices.Chunk(r.Value, w.size/w.parts) {
				want.out.addMessage(r.Key, part)
			}
		default:
			want.out.addMessage(r.Key, r.Value)
		}
	}
	return want, nil
}

// relay is a program that does a work, from one topic to another.
type relay func(context.Context, work, job, *meter) error

// by returns the contender that does w on a backlog of n records.
func (w work) by(name string, n int, r relay) contender {
	return contender{name: name, n: n, stage: w.backlog, run: func(ctx context.Context, j job, m *meter) error { return r(ctx, w, j, m) }}
}

// liveBy returns the contender that does w on n records as they arrive, one each millisecond.
func (w work) liveBy(name string, n int, r relay) contender {
	c := w.by(name, n, r)
	c.stage = w.live
	return c
}

func (w work) backlog(ctx context.Context, s *session, j job) (_ sample, err error) {
	if j.In, err = s.kafka.filled(ctx, input{w.shape, j.N}); err != nil {
		return sample{}, err
	}
	return w.verified(ctx, s.kafka, j, spawn)
}

// verified gives a run new topics to write to, and checks them and its commits afterwards.
func (w work) verified(ctx context.Context, c *cluster, j job, run func(context.Context, job) (report, error)) (_ sample, err error) {
	defer func() { err = errors.Join(err, c.drop(ctx, j.Out, j.Dead), c.dropChangelogs(ctx, j.ID)) }()
	j.Broker, j.Ends = c.addr, w.ends(j.N)
	if j.Out, err = c.newTopic(ctx, w.partitions); err != nil {
		return sample{}, err
	}
	if j.Dead, err = c.newTopic(ctx, min(w.partitions, 8)); err != nil {
		return sample{}, err
	}
	r, err := run(ctx, j)
	if err != nil {
		return sample{}, err
	}
	want, known := c.outcomes[assignment{w, j.N}]
	if !known {
		if want, err = w.expect(j.N); err != nil {
			return sample{}, err
		}
		c.outcomes[assignment{w, j.N}] = want
	}
	verifyInput := c.verifyCommits
	if w.shared {
		verifyInput = c.verifyAccepts
	}
	return r.sample, errors.Join(verifyInput(ctx, j),
		c.verify(ctx, "the output", j.Out, want.out, w.updates), c.verify(ctx, "the dead-letter topic", j.Dead, want.dead, false))
}

func (w work) live(ctx context.Context, s *session, j job) (_ sample, err error) {
	if j.In, err = s.kafka.newTopic(ctx, w.partitions); err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, s.kafka.drop(ctx, j.In)) }()
	j.N += w.primers()
	return w.verified(ctx, s.kafka, j, func(ctx context.Context, j job) (r report, err error) {
		var latencies []time.Duration
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() (err error) { r, err = spawn(ctx, j); return err })
		group.Go(func() (err error) { latencies, err = w.pace(ctx, s.kafka, j); return err })
		if err := group.Wait(); err != nil {
			return r, err
		}
		r.P50, r.P99 = quantile(latencies, 0.5), quantile(latencies, 0.99)
		return r, nil
	})
}

// primers is how many records go through a live relay first, so that everyone has connected.
func (w work) primers() int { return 10 * w.partitions }

// pace feeds a running relay, and returns the time from each record's send to its arrival in the output.
func (w work) pace(ctx context.Context, c *cluster, j job) ([]time.Duration, error) {
	producer, err := c.producer(j.In, kgo.ProducerLinger(0))
	if err != nil {
		return nil, err
	}
	defer producer.Close()
	consumer, err := c.consumer(j.Out)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()

	sent, arrived := make([]time.Time, j.N), make([]time.Time, j.N)
	exchange := func(from, to int) error {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error {
			return read(ctx, consumer, int64(to-from), func(r *kgo.Record) { arrived[idOf(r.Value)] = time.Now() })
		})
		group.Go(func() error {
			confirmed, began := kgo.AbortingFirstErrPromise(producer), time.Now()
			for id := from; id < to && ctx.Err() == nil; id++ {
				r := w.record(id)
				time.Sleep(time.Until(began.Add(time.Duration(id-from) * time.Millisecond)))
				sent[id] = time.Now()
				producer.Produce(ctx, r, confirmed.Promise())
			}
			return confirmed.Err()
		})
		return group.Wait()
	}
	for _, span := range [][2]int{{0, w.primers()}, {w.primers(), j.N}} {
		if err := exchange(span[0], span[1]); err != nil {
			return nil, err
		}
	}
	var latencies []time.Duration
	for id := w.primers(); id < j.N; id++ {
		latencies = append(latencies, arrived[id].Sub(sent[id]))
	}
	return latencies, nil
}
