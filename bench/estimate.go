package main

import (
	"math"
	"slices"
)

// estimate is a figure with its 95% confidence interval. The interval of a single run is infinite.
type estimate struct{ value, low, high float64 }

// estimateOf returns the mean of the values without their highest and their lowest fifth, so that
// a run which the machine disturbed does not count. The interval is Tukey and McLaughlin's.
func estimateOf(values []float64) estimate {
	n := len(values)
	kept := slices.Sorted(slices.Values(values))[n/5 : n-n/5]
	value := mean(kept)
	if n == 1 {
		return estimate{value, math.Inf(-1), math.Inf(1)}
	}
	clamped := make([]float64, n)
	for i, v := range values {
		clamped[i] = min(max(v, kept[0]), kept[len(kept)-1])
	}
	squares, centre := 0.0, mean(clamped)
	for _, v := range clamped {
		squares += (v - centre) * (v - centre)
	}
	reach := studentT(len(kept)-1) * math.Sqrt(squares/float64(len(kept)*(len(kept)-1)))
	return estimate{value, value - reach, value + reach}
}

// ratioOf estimates a against b from the pairs of runs that were made in one round. Whatever slowed the
// machine in that round drops out.
func ratioOf(a, b []float64) estimate {
	e := estimateOf(paired(a, b, func(a, b float64) float64 { return math.Log(a / b) }))
	return estimate{math.Exp(e.value), math.Exp(e.low), math.Exp(e.high)}
}

// excessOf is [ratioOf] for a less b.
func excessOf(a, b []float64) estimate {
	return estimateOf(paired(a, b, func(a, b float64) float64 { return a - b }))
}

// paired combines the rounds in which both took part. A contender that leaves a case does not come back.
func paired(a, b []float64, combine func(a, b float64) float64) []float64 {
	pairs := make([]float64, min(len(a), len(b)))
	for round := range pairs {
		pairs[round] = combine(a[round], b[round])
	}
	return pairs
}

// within reports whether the interval reaches no further than that share of the value to either side.
func (e estimate) within(share float64) bool {
	return max(e.high-e.value, e.value-e.low) <= share*math.Abs(e.value)
}

func (e estimate) contains(v float64) bool { return e.low <= v && v <= e.high }

func (e estimate) hasInterval() bool { return !math.IsInf(e.high, 1) }

func mean(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

// studentT is the 97.5% quantile of Student's distribution.
func studentT(freedom int) float64 {
	if table := []float64{12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228}; freedom <= len(table) {
		return table[freedom-1]
	}
	f := float64(freedom)
	return 1.960 + 2.372/f + 2.823/(f*f) // the first terms of the Cornish-Fisher expansion
}
