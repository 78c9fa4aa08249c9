package main

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFewValuesHaveStudentsInterval(t *testing.T) {
	e := estimateOf([]float64{9, 10, 11})
	assert.InDelta(t, 10, e.value, 1e-9)
	assert.InDelta(t, 10+4.303/math.Sqrt(3), e.high, 1e-9)
	assert.InDelta(t, 2.086, studentT(20), 0.001)
	assert.False(t, estimateOf([]float64{7}).hasInterval())
	assert.False(t, ratioOf([]float64{7}, []float64{2}).hasInterval())
}

func TestADisturbedRunDoesNotCount(t *testing.T) {
	assert.Equal(t, estimateOf([]float64{9, 10, 11, 12, 13}), estimateOf([]float64{1, 10, 11, 12, 500}))
}

func TestPairingCancelsWhatSlowsAWholeRound(t *testing.T) {
	e := ratioOf([]float64{90, 45, 180, 7}, []float64{100, 50, 200})
	assert.InDelta(t, 0.9, e.low, 1e-9)
	assert.InDelta(t, 0.9, e.high, 1e-9)
}

func TestTheIntervalHoldsTheTrueRatioNineteenTimesInTwenty(t *testing.T) {
	const trials, truth = 4000, 0.9
	random := rand.New(rand.NewPCG(5, 6))
	for _, rounds := range []int{3, 6, 10, 25} {
		held := 0
		for range trials {
			var a, b []float64
			for range rounds {
				machine := 1 + random.Float64()
				a, b = append(a, truth*machine*math.Exp(random.NormFloat64()/20)), append(b, machine*math.Exp(random.NormFloat64()/20))
			}
			if ratioOf(a, b).contains(truth) {
				held++
			}
		}
		assert.InDelta(t, 0.95, float64(held)/trials, 0.02, "%d rounds", rounds)
	}
}

func TestQuantilesAndFormats(t *testing.T) {
	var descending []int
	for v := range 200 {
		descending = append(descending, 200-v)
	}
	assert.Equal(t, 100, quantile(descending, 0.5))
	assert.Equal(t, 198, quantile(descending, 0.99))
	assert.Equal(t, 7, quantile([]int{7}, 0.99))

	assert.Equal(t, "1.00M", formatCount(999_600))
	assert.Equal(t, "39.6k", formatCount(39_612))
	assert.Equal(t, "-1.25 ms", formatNanos(-1_250_000))
	assert.Equal(t, "–", allocs.show(ran("a", 1)))
}
