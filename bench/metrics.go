package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

// sample is the measurement of one run.
type sample struct {
	N         int
	Wall, CPU time.Duration
	PeakRSS   int64
	// Allocs is nil for a program that is not this one.
	Allocs   *uint64       `json:",omitempty"`
	P50, P99 time.Duration `json:",omitempty"`
	// Compiling is how long a JVM's compilers worked.
	Compiling time.Duration `json:",omitempty"`
}

// metric is a figure of a sample, or NaN if it has none.
type metric struct {
	of     func(sample) float64
	format func(float64) string
}

var (
	rate     = metric{func(s sample) float64 { return float64(s.N) / s.Wall.Seconds() }, formatCount}
	cpu      = metric{func(s sample) float64 { return float64(s.CPU) / float64(s.N) }, formatNanos}
	elapsed  = metric{func(s sample) float64 { return float64(s.Wall) / float64(s.N) }, formatNanos}
	perCPU   = metric{func(s sample) float64 { return float64(s.N) / s.CPU.Seconds() }, formatCount}
	duration = metric{func(s sample) float64 { return float64(s.Wall) }, formatNanos}
	p50      = metric{func(s sample) float64 { return float64(s.P50) }, formatNanos}
	p99      = metric{func(s sample) float64 { return float64(s.P99) }, formatNanos}
	memory   = metric{func(s sample) float64 { return float64(s.PeakRSS) / (1 << 20) }, func(v float64) string { return fmt.Sprintf("%.0f MiB", v) }}
	allocs   = metric{func(s sample) float64 {
		if s.Allocs == nil {
			return math.NaN()
		}
		return float64(*s.Allocs) / float64(s.N)
	}, func(v float64) string { return fmt.Sprintf("%.3f", v) }}
)

func (m metric) values(r row) (values []float64) {
	for _, s := range r.Samples {
		values = append(values, m.of(s))
	}
	return values
}

func (m metric) typical(r row) float64 { return estimateOf(m.values(r)).value }

func (m metric) show(r row) string {
	if v := m.typical(r); !math.IsNaN(v) {
		return m.format(v)
	}
	return "–"
}

// quantile returns the least value that the share q of the values do not exceed.
func quantile[T cmp.Ordered](values []T, q float64) T {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[max(int(math.Ceil(q*float64(len(sorted))))-1, 0)]
}

// formatDigits gives three significant digits.
func formatDigits(v float64) string {
	switch size := math.Abs(v); {
	case size >= 99.95:
		return strconv.FormatFloat(v, 'f', 0, 64)
	case size >= 9.995:
		return strconv.FormatFloat(v, 'f', 1, 64)
	case size >= 0.0995:
		return strconv.FormatFloat(v, 'f', 2, 64)
	}
	return strconv.FormatFloat(v, 'f', 3, 64)
}

func scaled(v float64, units ...string) string {
	for len(units) > 1 && math.Abs(v) >= 999.5 {
		v, units = v/1000, units[1:]
	}
	return formatDigits(v) + units[0]
}

func formatCount(v float64) string { return scaled(v, "", "k", "M") }
func formatNanos(v float64) string { return scaled(v, " ns", " µs", " ms", " s") }
