package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/aloestream/aloe/internal/testenv"
)

// venue is the broker that a case runs on.
type venue struct {
	name, title string
	// warmUp is how long the broker works before a run counts.
	warmUp time.Duration
}

var (
	inProcess = venue{"none", "in process", 0}
	mosquitto = venue{"mosquitto", "Mosquitto", 0}
	rabbit    = venue{"rabbitmq", "RabbitMQ", time.Second}
	elasticMQ = venue{"elasticmq", "ElasticMQ", 20 * time.Second}
	apache    = venue{"apache", "Apache Kafka", 20 * time.Second}

	// venues are in the order of a run. Kafka is last, so that it gets the time that the others leave.
	venues = []venue{inProcess, mosquitto, rabbit, elasticMQ, apache}
)

// benchCase is a set of contenders that take turns, and the comparisons between them.
type benchCase struct {
	name, title string
	broker      venue
	// contenders run in this order and in its reverse. Those that are compared stand near each other.
	contenders  []contender
	comparisons []comparison
	// time is its share of the whole run, with its fills, builds, warm-ups and checks.
	time time.Duration
	// warmUp is for a case that has the broker do what no case before it did.
	warmUp time.Duration
	// fewestRounds, if set, replaces the constant.
	fewestRounds int
	// live says that its contenders are judged by latency, and not by throughput.
	live bool
}

// contender is one program's way of doing a case's work on n messages.
type contender struct {
	name string
	n    int
	// stage prepares the input in the harness, has the child run, and checks its output.
	stage func(context.Context, *session, job) (sample, error)
	// run is the work of the child process.
	run func(context.Context, job, *meter) error
}

// session holds what the runs on one broker share.
type session struct {
	options
	dir      string // for what is compiled
	kafka    *cluster
	mqtt     *testenv.Mosquitto
	rabbit   *testenv.RabbitMQ
	sqs      *testenv.ElasticMQ
	versions map[string]string
	runs     int

	// The contenders of the present case keep these from round to round, under their names.
	jvms   map[string]*jvm
	stores map[string]*store
}

// measure runs the selected cases, and hands the results so far to save after each. It goes on after a failure.
func measure(ctx context.Context, o options, save func(results) error) (results, error) {
	cases := o.selected()
	if len(cases) == 0 {
		return results{}, errors.New("nothing matches the selection: see -list")
	}
	dir, err := os.MkdirTemp("", "aloe-bench-")
	if err != nil {
		return results{}, err
	}
	defer os.RemoveAll(dir)
	measured, commit, plan := results{Hardware: hardware(), Versions: moduleVersions()}, currentCommit(ctx), newSchedule(cases)
	var failures []error
	for _, v := range venues {
		if here := slices.DeleteFunc(slices.Clone(cases), func(c benchCase) bool { return c.broker != v }); len(here) > 0 && ctx.Err() == nil {
			s := &session{options: o, dir: dir, versions: measured.Versions}
			failures = append(failures, s.runAll(ctx, here, plan, func(h heat) error {
				h.Commit = commit
				measured.Heats = append(measured.Heats, h)
				return save(measured)
			}))
		}
	}
	return measured, errors.Join(append(failures, ctx.Err())...)
}

func (o options) selected() (cases []benchCase) {
	for _, c := range catalog() {
		c.contenders = slices.DeleteFunc(c.contenders, func(c contender) bool { return !o.contenders.MatchString(c.name) })
		if o.brokers.MatchString(c.broker.name) && o.cases.MatchString(c.name) && len(c.contenders) > 0 {
			cases = append(cases, c)
		}
	}
	return cases
}

// runAll runs cases that are on one broker. One that is interrupted is not recorded.
func (s *session) runAll(ctx context.Context, cases []benchCase, plan *schedule, record func(heat) error) (err error) {
	v := cases[0].broker
	cases[0].warmUp = max(cases[0].warmUp, v.warmUp)
	stop, startErr := s.startBroker(ctx, v)
	if startErr == nil {
		defer stop()
	}
	for _, c := range cases {
		began, deadline := time.Now(), plan.begin(c)
		r := newRace(c, func(ctx context.Context, who contender) (sample, error) {
			if startErr != nil {
				return sample{}, fmt.Errorf("start %s: %w", v.title, startErr)
			}
			return s.runOnce(ctx, c, who)
		})
		s.jvms, s.stores = map[string]*jvm{}, map[string]*store{}
		r.warm(ctx, s.shortened(c.warmUp))
		h, failure := r.finish(ctx, s.rounds, deadline)
		failure = errors.Join(failure, s.clearUp(ctx))
		if ctx.Err() != nil {
			return err
		}
		log.Printf("%s took %.0f s of its %.0f s.", c.name, time.Since(began).Seconds(), deadline.Sub(began).Seconds())
		err = errors.Join(err, failure, record(h))
	}
	return err
}

// shortened returns the length of a warm-up, which a trial with fewer messages does not need in full.
func (s *session) shortened(warmUp time.Duration) time.Duration {
	return time.Duration(float64(warmUp) * min(s.scale, 1))
}

func (s *session) runOnce(ctx context.Context, c benchCase, who contender) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(max(s.scale, 1)*float64(3*time.Minute)))
	defer cancel()
	s.runs++
	j := job{Case: c.name, Contender: who.name, N: max(int(float64(who.n)*s.scale), 1), ID: fmt.Sprint("run", s.runs), verbose: s.verbose}
	if s.profile != "" {
		j.Profile = filepath.Join(s.profile, c.name+"-"+who.name)
	}
	defer runtime.GC() // now, and not during the next run
	return who.stage(ctx, s, j)
}

// clearUp ends and deletes what a case has left, but for the inputs that other cases read too.
func (s *session) clearUp(ctx context.Context) (err error) {
	if s.kafka == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, vm := range s.jvms {
		vm.close()
	}
	for _, st := range s.stores {
		err = errors.Join(err, s.kafka.dropChangelogs(ctx, st.group))
	}
	return errors.Join(err, s.kafka.dropInputs(ctx, func(in input) bool { return in.shape != usual.shape }))
}

// startBroker returns a stop that may be called only if there is no error.
func (s *session) startBroker(ctx context.Context, v venue) (stop func(), err error) {
	switch v {
	case apache:
		s.kafka, err = startApache(ctx, s.versions)
		return s.kafka.close, err
	case mosquitto:
		s.mqtt, err = startMosquitto(ctx, s.versions)
		return s.mqtt.Close, err
	case rabbit:
		s.rabbit, err = startRabbitMQ(ctx, s.versions)
		return s.rabbit.Close, err
	case elasticMQ:
		s.sqs, err = startElasticMQ(ctx, s.versions)
		return s.sqs.Close, err
	}
	return func() {}, nil
}
