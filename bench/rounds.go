package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"
)

const (
	// fewestRounds are run however long they take.
	fewestRounds = 3
	// trustedRounds are run before an interval is believed. That of fewer may be narrow by luck.
	trustedRounds = 6
)

// race has the contenders of a case take turns. A run that fails takes its contender out, and the rest go on.
type race struct {
	benchCase
	heat
	run func(context.Context, contender) (sample, error)

	// took is how long each contender's last turn lasted, with its preparation and its checks.
	took     []time.Duration
	failures []error
}

func newRace(c benchCase, run func(context.Context, contender) (sample, error)) *race {
	r := &race{benchCase: c, heat: heat{Case: c.name}, run: run, took: make([]time.Duration, len(c.contenders))}
	for _, who := range c.contenders {
		r.Rows = append(r.Rows, row{Contender: who.name})
	}
	return r
}

// warm has the contenders take turns that do not count, for about that long.
func (r *race) warm(ctx context.Context, length time.Duration) {
	for i, until := 0, time.Now().Add(length); time.Now().Before(until) && ctx.Err() == nil; i = (i + 1) % len(r.contenders) {
		if !r.turn(ctx, i) {
			return
		}
		r.Rows[i].Samples = nil
	}
}

// finish runs the given number of rounds. With none given, it goes on until every comparison is precise,
// or the next round would end after the deadline.
func (r *race) finish(ctx context.Context, rounds int, deadline time.Time) (heat, error) {
	var field []int // the contenders that are still running
	for i := range r.contenders {
		field = append(field, i)
	}
	for round := 0; ctx.Err() == nil; round++ {
		field = slices.DeleteFunc(field, func(i int) bool {
			return r.Rows[i].Failed || rounds == 0 && round >= trustedRounds && !r.isNeeded(r.contenders[i].name)
		})
		if len(field) == 0 || rounds > 0 && round == rounds || rounds == 0 && !r.hasTimeFor(field, round, deadline) {
			break
		}
		for _, i := range field {
			r.turn(ctx, i)
		}
		slices.Reverse(field) // so that of any two, each goes first as often
	}
	return r.heat, errors.Join(r.failures...)
}

func (r *race) isNeeded(contender string) bool {
	return slices.ContainsFunc(r.comparisons, func(c comparison) bool {
		e, ok := c.estimate(r.heat)
		return ok && !c.isPrecise(e) && slices.Contains(c.contenders(), contender)
	})
}

func (r *race) hasTimeFor(field []int, round int, deadline time.Time) bool {
	end := time.Now()
	for _, i := range field {
		end = end.Add(r.took[i])
	}
	return round < cmp.Or(r.fewestRounds, fewestRounds) || end.Before(deadline)
}

func (r *race) turn(ctx context.Context, i int) (ok bool) {
	began, row, label := time.Now(), &r.Rows[i], r.name+"/"+r.contenders[i].name
	got, err := r.run(ctx, r.contenders[i])
	r.took[i] = time.Since(began)
	if err != nil {
		row.Failed, row.Samples = true, nil
		r.failures = append(r.failures, fmt.Errorf("%s: %w", label, err))
		log.Printf("%-40s failed: %v", label, err)
		return false
	}
	row.Samples = append(row.Samples, got)
	log.Printf("%-40s %8s msg/s %9s CPU  %.2f s timed of %.2f s", label,
		rate.format(rate.of(got)), cpu.format(cpu.of(got)), got.Wall.Seconds(), r.took[i].Seconds())
	return true
}

// schedule shares the time of the cases among them. What one leaves or overruns is spread over those that follow.
type schedule struct {
	end       time.Time
	unstarted time.Duration
}

func newSchedule(cases []benchCase) *schedule {
	s := new(schedule)
	for _, c := range cases {
		s.unstarted += c.time
	}
	s.end = time.Now().Add(s.unstarted)
	return s
}

// begin returns the deadline of the next case.
func (s *schedule) begin(c benchCase) time.Time {
	share := float64(c.time) / float64(s.unstarted)
	s.unstarted -= c.time
	return time.Now().Add(time.Duration(share * float64(time.Until(s.end))))
}
