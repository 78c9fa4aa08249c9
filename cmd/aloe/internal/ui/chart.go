package ui

import (
	"fmt"
	"slices"
	"time"

	"github.com/aloestream/aloe/dlq"
)

// chartBars is how many bars a chart has at least, and tickEvery how many of them share a label.
const (
	chartBars = 24
	tickEvery = 4
)

// chart is a histogram laid out for SVG. Its lengths are percentages, so it fits any width.
type chart struct {
	Bars  []bar
	Lines []gridLine
	// Step is the time that a bar stands for.
	Step time.Duration
}

type bar struct {
	dlq.Bucket
	X, Width, Y, Height percent
	// Tick is the label under the bar's start, if it has one.
	Tick string
}

type gridLine struct {
	Y       percent
	Letters int64
}

type percent float64

func (p percent) String() string { return fmt.Sprintf("%.2f%%", float64(p)) }

// newChart lays out buckets, of which there must be at least one.
func newChart(buckets []dlq.Bucket, now time.Time) chart {
	c := chart{Step: buckets[0].End.Sub(buckets[0].Start)}
	buckets = padded(buckets, c.Step, now)
	var most int64
	for _, b := range buckets {
		most = max(most, b.Letters)
	}
	top := roundUp(most)
	c.Lines = []gridLine{{0, top}, {50, top / 2}, {100, 0}}
	width := 100 / percent(len(buckets))
	for i, b := range buckets {
		var height percent
		if b.Letters > 0 {
			height = max(100*percent(b.Letters)/percent(top), 1.5) // one letter beside a flood still shows
		}
		c.Bars = append(c.Bars, bar{Bucket: b, X: percent(i) * width, Width: width, Y: 100 - height, Height: height})
		if i%tickEvery == 0 {
			c.Bars[i].Tick = b.Start.UTC().Format(tickLayout(c.Step))
		}
	}
	return c
}

// padded adds empty buckets up to chartBars: after the last one until now, and then before the first.
func padded(buckets []dlq.Bucket, step time.Duration, now time.Time) []dlq.Bucket {
	buckets = slices.Clone(buckets)
	for len(buckets) < chartBars {
		if end := buckets[len(buckets)-1].End; end.Before(now) {
			buckets = append(buckets, dlq.Bucket{Start: end, End: end.Add(step)})
		} else {
			buckets = slices.Insert(buckets, 0, dlq.Bucket{Start: buckets[0].Start.Add(-step), End: buckets[0].Start})
		}
	}
	return buckets
}

// roundUp returns a round, even number that is at least n.
func roundUp(n int64) int64 {
	for scale := int64(1); ; scale *= 10 {
		for _, digits := range []int64{2, 4, 6, 8, 10} {
			if digits*scale >= n {
				return digits * scale
			}
		}
	}
}

func tickLayout(step time.Duration) string {
	switch {
	case step < time.Minute:
		return time.TimeOnly
	case step < 3*time.Hour:
		return "15:04"
	case step < 24*time.Hour:
		return "Jan 2 15:04"
	}
	return time.DateOnly
}
