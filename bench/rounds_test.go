package main

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// raced compares a and c with b, in runs of a second whose rate is up to rateOf. It returns the order of the turns.
func raced(t *testing.T, rounds int, limit time.Duration, rateOf func(name string, turn int) (int, error)) (order string, h heat, err error) {
	synctest.Test(t, func(t *testing.T) {
		h, err = newRace(benchCase{
			contenders:  []contender{{name: "a"}, {name: "b"}, {name: "c"}},
			comparisons: []comparison{ratio("", "", rate, "a", "b"), ratio("", "", rate, "c", "b")},
		}, func(_ context.Context, who contender) (sample, error) {
			time.Sleep(time.Second)
			n, err := rateOf(who.name, strings.Count(order, who.name))
			order += who.name
			return sample{N: n, Wall: time.Second}, err
		}).finish(t.Context(), rounds, time.Now().Add(limit))
	})
	return order, h, err
}

func steady(string, int) (int, error) { return 1000, nil }

func TestTheOrderIsReversedInEachRound(t *testing.T) {
	order, _, err := raced(t, 4, 0, steady)
	require.NoError(t, err)
	assert.Equal(t, "abccbaabccba", order)
}

func TestRoundsGoOnOnlyForImpreciseComparisons(t *testing.T) {
	noisyC := func(name string, turn int) (int, error) {
		if name == "c" {
			return 1000 + turn%2*200, nil
		}
		return 1000, nil
	}
	_, h, _ := raced(t, 0, time.Hour, noisyC)
	assert.Len(t, h.Rows[0].Samples, trustedRounds)
	assert.Len(t, h.Rows[1].Samples, len(h.Rows[2].Samples))
	assert.Less(t, len(h.Rows[2].Samples), 100)
	e, _ := ratio("", "", rate, "c", "b").estimate(h)
	assert.True(t, e.within(precision))

	order, _, _ := raced(t, 0, 25*time.Second, noisyC)
	assert.Len(t, order, 24, "the last round that ends in time")
	order, _, _ = raced(t, 0, 0, noisyC)
	assert.Len(t, order, 3*fewestRounds)
}

func TestAFailedRunLosesOnlyItsContender(t *testing.T) {
	_, h, err := raced(t, 0, time.Hour, func(name string, turn int) (int, error) {
		if name == "a" && turn == 2 {
			return 0, errors.New("a record is missing")
		}
		return 1000, nil
	})
	require.ErrorContains(t, err, "a record is missing")
	assert.Equal(t, row{Contender: "a", Failed: true}, h.Rows[0])
	assert.Len(t, h.Rows[2].Samples, trustedRounds)
}

func TestTimeThatACaseLeavesOrOverrunsIsSpreadOverTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := benchCase{time: time.Minute}
		plan := newSchedule([]benchCase{c, c, c})
		assert.InDelta(t, 60, time.Until(plan.begin(c)).Seconds(), 0.01)
		time.Sleep(20 * time.Second)
		assert.InDelta(t, 80, time.Until(plan.begin(c)).Seconds(), 0.01)
		time.Sleep(130 * time.Second)
		assert.InDelta(t, 30, time.Until(plan.begin(c)).Seconds(), 0.01)
	})
}

func TestTheCasesLeaveThreeOfTwentyFiveMinutesForTheBuild(t *testing.T) {
	assert.LessOrEqual(t, newSchedule(catalog()).unstarted, 22*time.Minute)
}
