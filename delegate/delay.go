package delegate

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// delay is the schedule initial*factor^n + step*n, capped.
type delay struct {
	initial, step, max time.Duration
	factor             float64 // 0 until a schedule is set
	jitter             float64
	jittered           bool // whether jitter was set
}

// waiting is what the policies that wait have in common.
type waiting struct {
	spec
	delay delay
}

func (w waiting) withDelay(initial, step time.Duration, factor float64, maxDelay time.Duration) waiting {
	w.delay.initial, w.delay.step, w.delay.factor, w.delay.max = initial, step, factor, maxDelay
	w.spec = w.require(min(initial, step, maxDelay) >= 0, fmt.Sprintf("the delay %v is negative", min(initial, step, maxDelay))).
		require(factor >= 1, fmt.Sprintf("the delay factor %v is below 1", factor))
	return w
}

func (w waiting) withJitter(fraction float64) waiting {
	w.delay.jitter, w.delay.jittered = fraction, true
	w.spec = w.require(fraction >= 0 && fraction <= 1, fmt.Sprintf("the jitter %v is not between 0 and 1", fraction))
	return w
}

// or returns the schedule if one has been set, and otherwise the fallback with any jitter that has been set.
func (d delay) or(fallback delay) delay {
	if d.factor != 0 {
		return d
	}
	if d.jittered {
		fallback.jitter = d.jitter
	}
	return fallback
}

// after returns the wait that follows n earlier ones.
func (d delay) after(n int) time.Duration {
	wait := d.max
	if wait == 0 {
		wait = math.MaxInt64
	}
	exact := float64(d.step) * float64(n)
	if d.initial > 0 {
		exact += float64(d.initial) * math.Pow(d.factor, float64(n))
	}
	if exact < float64(wait) {
		wait = time.Duration(exact)
	}
	return wait - time.Duration(float64(wait)*d.jitter*rand.Float64())
}
