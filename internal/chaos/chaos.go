//go:build unix

// Package chaos runs worker processes built on Aloe against a Kafka cluster, inflicts faults on
// both, and has package check judge what they wrote. docs/guarantees.md describes the run.
package chaos

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/internal/chaos/check"
	"github.com/aloestream/aloe/internal/testenv"
)

const (
	group      = "chaos"
	partitions = 12
	// leastSlice is enough records for a fault to strike in the middle of them.
	leastSlice = 500
	// sliceTail is how many records of a slice are written only once its fault has begun, so that
	// the workers have something to send into it.
	sliceTail = 100
	// slicesAhead is how far the input may run ahead of the commits when a slice is added.
	slicesAhead = 2
	// patience is how long a run waits for any one sign of progress.
	patience = 4 * time.Minute
	// fatalPatience is that wait for a fatal record, whose control can last 10 minutes.
	fatalPatience = 10*time.Minute + patience
)

var topics = check.Topics{Input: "input", Output: "output", DeadLetters: "dead-letters", Sums: "sums"}

// Config describes a run. No field has a default.
type Config struct {
	// Seed decides the input and the plan of faults. The timing is up to the machine.
	Seed            uint64
	Records, Faults int
	// Fatal is how many of the records kill the worker that runs them.
	Fatal int
	// Only, if it is not empty, has the kinds of fault to inflict in place of all.
	Only []Kind
	// KIP848 selects the consumer group protocol of Kafka 4 in place of the classic one.
	KIP848 bool
	// ExactlyOnce makes the workers write in transactions, and the checker excuse no repeat.
	ExactlyOnce bool
	// Windows, with ExactlyOnce, makes them also add up the records in windows.
	Windows bool
	// Embedded runs on kfake, without faults of brokers, in place of Apache Kafka.
	Embedded bool
	// EarlyAck makes the workers ack before the work is done, which the checker must catch.
	EarlyAck bool
	// Session is the group's session timeout, and Work the time that a record takes.
	Session, Work time.Duration
	// DeliveryTimeout is how long a send may take. An [Outage] lasts longer.
	DeliveryTimeout time.Duration
	// LogDir is an existing directory for the logs of the workers and brokers.
	LogDir string
	// Log gets a line for each fault.
	Log *log.Logger
}

// Result is the outcome of a run that came to its end.
type Result struct {
	check.Report
	// Faults counts the faults that were inflicted.
	Faults map[Kind]int
	// Deaths counts the workers that fatal records have killed.
	Deaths int
	// Sums is set for a run with windows.
	Sums check.SumsReport
}

type run struct {
	Config
	cluster
	admin  *kadm.Client
	access testenv.KafkaAccess
	feeder feeder
	fleet  *fleet
	faults map[Kind]int
	// gates are the ways from the workers' senders to the brokers, one for each.
	gates []*testenv.Proxy
	// archived has the records of the output topics that have been deleted.
	archived []*kgo.Record
}

// Run does a whole run, and leaves no process behind. An error means that it stalled, that a
// worker crashed without a fatal record, or that ctx ended. Violations are in the result. See [ServeWorker].
func Run(ctx context.Context, c Config) (Result, error) {
	if c.Faults < 0 || c.Records/(c.Faults+1) < leastSlice {
		return Result{}, fmt.Errorf("%d faults in %d records: a run needs %d records, and as many again for each fault", c.Faults, c.Records, leastSlice)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	brokers, err := startCluster(ctx, c)
	if err != nil {
		return Result{}, err
	}
	defer brokers.close()
	client, err := brokers.Client(kgo.AllowIdempotentProduceCancellation(), kgo.MetadataMinAge(250*time.Millisecond))
	if err != nil {
		return Result{}, err
	}
	defer client.Close()
	r := &run{
		Config: c, cluster: brokers, admin: kadm.NewClient(client), access: testenv.KafkaAccess{Client: client}, faults: map[Kind]int{},
		feeder: feeder{client: client, random: rand.New(rand.NewPCG(c.Seed, 1)), fatal: spread(c.Fatal, c.Records)},
		fleet:  &fleet{config: c, gates: map[string]string{}, fail: fail, expelled: map[check.Writer]bool{}, met: map[Kind]int{}},
	}
	for _, broker := range brokers.secured {
		gate, err := testenv.StartProxy(broker)
		if err != nil {
			return Result{}, err
		}
		defer gate.Close()
		r.gates, r.fleet.gates[broker] = append(r.gates, gate), gate.Addr()
	}
	defer r.fleet.close()
	if !r.process(ctx, fail) {
		r.dumpStacks()
		return Result{}, context.Cause(ctx)
	}
	c.Log.Print("checking")
	report, err := check.Run(ctx, r.clientOptions(), topics, r.archived, r.fleet.expelled, c.ExactlyOnce)
	if err == nil && report.Records != c.Records {
		err = fmt.Errorf("the input topic has %d of the %d records that were written", report.Records, c.Records)
	}
	result := Result{Report: report, Faults: r.faults, Deaths: r.fleet.deaths}
	if err == nil && c.Windows {
		result.Sums, err = check.Sums(ctx, r.clientOptions(), topics)
	}
	return result, err
}

// process takes the whole input through the workers and the faults, and stops the workers.
func (r *run) process(ctx context.Context, fail context.CancelCauseFunc) bool {
	var background sync.WaitGroup
	defer background.Wait()
	// stepWithin runs f unless the run has failed, and fails the run if f does or takes too long.
	stepWithin := func(limit time.Duration, what string, f func(context.Context) error) {
		if ctx.Err() != nil {
			return
		}
		defer time.AfterFunc(limit, func() { fail(fmt.Errorf("stalled for %v: %s", limit, what)) }).Stop()
		if err := f(ctx); err != nil {
			fail(fmt.Errorf("%s: %w", what, err))
		}
	}
	step := func(what string, f func(context.Context) error) { stepWithin(patience, what, f) }
	step("set up", r.setUp)

	// Each fault has a slice of the input, which is written only when its turn has come, and
	// strikes when a worker is partway through that. So the work cannot outrun the faults.
	slice, underWay := r.Records/(r.Faults+1), map[Kind]chan struct{}{}
	faults := plan(rand.New(rand.NewPCG(r.Seed, 2)), r.Faults, len(r.nodes), r.Only)
	if r.ExactlyOnce && len(r.Only) == 0 {
		faults = withLostCommits(faults)
	}
	for i, f := range faults {
		if earlier := underWay[f.kind.turn()]; earlier != nil {
			<-earlier
		}
		step("wait for commits", func(ctx context.Context) error { return r.awaitCommits(ctx, (i-slicesAhead)*slice) })
		record := i*slice + int(f.at*float64(slice))
		victims, struck, over := r.fleet.await(record), make(chan struct{}), make(chan struct{})
		underWay[f.kind.turn()] = over
		background.Go(func() {
			defer close(over)
			begun := sync.OnceFunc(func() { close(struck) })
			defer begun()
			select {
			case victim := <-victims:
				r.Log.Printf("fault %d of %d, with worker %d at record %d: %s", i+1, r.Faults, victim.id, record, f.kind)
				step(string(f.kind), func(ctx context.Context) error { return r.inflict(ctx, f, victim, begun) })
			case <-ctx.Done():
			}
		})
		step(fmt.Sprint("wait for a worker to reach record ", record), func(ctx context.Context) error {
			if err := r.feeder.feed(ctx, (i+1)*slice-sliceTail); err != nil {
				return err
			}
			<-struck
			r.faults[f.kind]++
			return r.feeder.feed(ctx, (i+1)*slice)
		})
		// Each death from outside makes the crash guard's control begin again, and last longer.
		for fatal := range r.feeder.fatal {
			if fatal/slice == i {
				stepWithin(fatalPatience, "wait for a fatal record to be found", func(ctx context.Context) error { return r.awaitCommits(ctx, (i+1)*slice) })
			}
		}
	}
	step("write the last slice", func(ctx context.Context) error { return r.feeder.feed(ctx, r.Records) })
	background.Wait()
	step("wait for the last commits", func(ctx context.Context) error { return r.awaitCommits(ctx, r.Records) })
	if r.Windows {
		step("wait for the last windows", r.awaitSums)
	}
	step("stop the workers", func(ctx context.Context) error { return r.fleet.end(ctx, syscall.SIGTERM, r.fleet.all()...) })
	return ctx.Err() == nil
}

func (r *run) setUp(ctx context.Context) (err error) {
	for _, topic := range []string{topics.Input, topics.DeadLetters} {
		err = errors.Join(err, r.CreateTopic(topic, partitions, nil))
	}
	err = errors.Join(err, testenv.CreateStrictTopic(r.Cluster, topics.Output, partitions))
	err = errors.Join(err, r.access.SetPassword(ctx, user, password), r.access.Grant(ctx, user, rights...))
	if r.ExactlyOnce {
		err = errors.Join(err, r.access.Grant(ctx, user, writeTransactions))
	}
	if r.Windows {
		err = errors.Join(err, r.setUpWindows(ctx))
	}
	for range firstWorkers {
		err = errors.Join(err, r.fleet.start())
	}
	return err
}

// awaitCommits returns once the group has committed so many records.
func (r *run) awaitCommits(ctx context.Context, records int) error {
	for records > 0 {
		commits, _ := r.admin.FetchOffsets(ctx, group) // the coordinator may be down
		sum, offsets := 0, make([]int64, partitions)
		commits.Each(func(c kadm.OffsetResponse) {
			sum, offsets[c.Partition] = sum+int(max(c.At, 0)), c.At
		})
		if sum >= records {
			break
		}
		if !pause(ctx, 100*time.Millisecond) {
			r.Log.Printf("%d of %d records were committed: %v", sum, records, offsets)
			return ctx.Err()
		}
	}
	return nil
}

// dumpStacks ends the workers with their goroutines' stacks in their logs.
func (r *run) dumpStacks() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_ = r.fleet.end(ctx, syscall.SIGQUIT, r.fleet.all()...)
}

// pause waits for d, and returns false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
