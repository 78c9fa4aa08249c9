package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/internal/testenv"
)

// venue is the broker that a case runs on.
type venue string

const (
	inProcess venue = "none"
	apache    venue = "apache"
	kfakeOwn  venue = "kfake"
	mosquitto venue = "mosquitto"
	rabbit    venue = "rabbitmq"
	elasticMQ venue = "elasticmq"
)

var venues = []venue{inProcess, apache, kfakeOwn, mosquitto, rabbit, elasticMQ}

func (v venue) title() string {
	return map[venue]string{inProcess: "in process", apache: "Apache Kafka", kfakeOwn: "kfake", mosquitto: "Mosquitto", rabbit: "RabbitMQ", elasticMQ: "ElasticMQ"}[v]
}

// benchCase is a set of contenders that take turns, and the targets that compare them.
type benchCase struct {
	name, title string
	brokers     []venue
	contenders  []contender
	targets     []target
	// long limits the case to one round.
	long bool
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

func isAloe(contender string) bool { return strings.HasPrefix(contender, "aloe") }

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
}

// measure runs the selected cases. A run that fails marks its contender, and the rest go on.
func measure(ctx context.Context, o options) (results, error) {
	dir, err := os.MkdirTemp("", "aloe-bench-")
	if err != nil {
		return results{}, err
	}
	defer os.RemoveAll(dir)
	if o.profile != "" {
		if err := os.MkdirAll(o.profile, 0o755); err != nil {
			return results{}, err
		}
	}
	measured := results{Hardware: hardware(), Versions: moduleVersions()}
	var failures []error
	for _, v := range venues {
		if cases := o.selected(v); len(cases) > 0 && ctx.Err() == nil {
			s := &session{options: o, dir: dir, versions: measured.Versions}
			heats, err := s.runAll(ctx, v, cases)
			measured.Heats, failures = append(measured.Heats, heats...), append(failures, err)
		}
	}
	if failures == nil {
		return results{}, errors.New("nothing matches the selection: see -list")
	}
	return measured, errors.Join(failures...)
}

func (o options) selected(v venue) (cases []benchCase) {
	for _, c := range catalog() {
		c.contenders = slices.DeleteFunc(c.contenders, func(c contender) bool { return !o.contenders.MatchString(c.name) })
		if o.brokers.MatchString(string(v)) && o.cases.MatchString(c.name) && slices.Contains(c.brokers, v) && len(c.contenders) > 0 {
			cases = append(cases, c)
		}
	}
	return cases
}

func (s *session) runAll(ctx context.Context, v venue, cases []benchCase) (heats []heat, err error) {
	stop, err := s.startBroker(ctx, v)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", v.title(), err)
	}
	defer stop()
	// Warm the broker up. A failure will show again in the first round.
	for range map[venue]int{apache: 2, kfakeOwn: 1, rabbit: 1, elasticMQ: 1}[v] {
		_, _ = s.runOnce(ctx, v, cases[0], cases[0].contenders[0])
	}
	for _, c := range cases {
		h, failure := s.runCase(ctx, v, c)
		heats, err = append(heats, h), errors.Join(err, failure)
		if s.kafka != nil {
			err = errors.Join(err, s.kafka.dropInputs(ctx))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return heats, err
}

// runCase lets the contenders take turns, each round starting with the next of them.
func (s *session) runCase(ctx context.Context, v venue, c benchCase) (heat, error) {
	h := heat{Case: c.name, Broker: v, Rows: make([]row, len(c.contenders))}
	rounds := s.rounds
	if c.long {
		rounds = 1
	}
	var failures []error
	for round := range rounds {
		for turn := range c.contenders {
			i := (turn + round) % len(c.contenders)
			r, name := &h.Rows[i], c.contenders[i].name
			if r.Contender = name; r.Failed || ctx.Err() != nil {
				continue
			}
			began, label := time.Now(), fmt.Sprintf("%s/%s/%s", v, c.name, name)
			got, err := s.runOnce(ctx, v, c, c.contenders[i])
			if err != nil {
				r.Failed, r.Samples = true, nil
				failures = append(failures, fmt.Errorf("%s: %w", label, err))
				log.Printf("%-44s failed: %v", label, err)
				continue
			}
			r.Samples = append(r.Samples, got)
			log.Printf("%-44s %12s msg/s %9s CPU  %.2f s timed of %.2f s", label,
				rate.format(rate.of(got)), cpu.format(cpu.of(got)), got.Wall.Seconds(), time.Since(began).Seconds())
		}
	}
	return h, errors.Join(failures...)
}

func (s *session) runOnce(ctx context.Context, v venue, c benchCase, who contender) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(max(s.scale, 1)*float64(3*time.Minute)))
	defer cancel()
	s.runs++
	j := job{Case: c.name, Contender: who.name, N: max(int(float64(who.n)*s.scale), 1), ID: fmt.Sprint("run", s.runs), verbose: s.verbose}
	if s.profile != "" {
		j.Profile = filepath.Join(s.profile, fmt.Sprintf("%s-%s-%s", v, c.name, who.name))
	}
	return who.stage(ctx, s, j)
}

func (s *session) startBroker(ctx context.Context, v venue) (stop func(), err error) {
	switch v {
	case apache:
		s.kafka, err = startApache(ctx, s.versions)
	case kfakeOwn:
		s.kafka, err = startKfake(ctx, s.scale)
	case mosquitto:
		s.mqtt, err = startMosquitto(ctx, s.versions)
		return s.mqtt.Close, err
	case rabbit:
		s.rabbit, err = startRabbitMQ(ctx, s.versions)
		return s.rabbit.Close, err
	case elasticMQ:
		s.sqs, err = testenv.StartElasticMQ(ctx, true)
		return s.sqs.Close, err
	default:
		return func() {}, nil
	}
	return s.kafka.close, err
}
