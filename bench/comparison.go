package main

import (
	"cmp"
	"slices"
)

// precision is how far to either side of a figure its interval may reach, for no more rounds to be needed.
const precision = 0.05

// comparison is a figure that the page shows: a contender's by itself, or against another contender's.
type comparison struct {
	// work and measure say what it is.
	work, measure string
	metric        metric
	of            string
	// against is empty for a figure by itself. Of several, the one with the highest figure is taken.
	against []string
	// excess makes it a difference, and not a ratio.
	excess bool
	// target is the least that Aloe aims at, or with ceiling the most. Zero is none.
	target  float64
	ceiling bool
	// leads puts it in the page's first table.
	leads bool
}

func figure(work, measure string, m metric, of string) comparison {
	return comparison{work: work, measure: measure, metric: m, of: of}
}

func ratio(work, measure string, m metric, of string, against ...string) comparison {
	return comparison{work: work, measure: measure, metric: m, of: of, against: against}
}

func excess(work, measure string, m metric, of, against string) comparison {
	c := ratio(work, measure, m, of, against)
	c.excess = true
	return c
}

func (c comparison) atLeast(target float64) comparison {
	c.target = target
	return c
}

func (c comparison) atMost(target float64) comparison {
	c.target, c.ceiling = target, true
	return c
}

func (c comparison) leading() comparison {
	c.leads = true
	return c
}

func (c comparison) isRatio() bool { return len(c.against) > 0 && !c.excess }

func (c comparison) contenders() []string { return append([]string{c.of}, c.against...) }

func (c comparison) format(v float64) string {
	if c.isRatio() {
		return formatDigits(v) + "x"
	}
	return c.metric.format(v)
}

// estimate returns the figure. ok is false if a contender has failed or has not run.
func (c comparison) estimate(h heat) (e estimate, ok bool) {
	var rows []row
	for _, name := range c.contenders() {
		r, found := h.find(name)
		if !found {
			return e, false
		}
		rows = append(rows, r)
	}
	own := c.metric.values(rows[0])
	if len(c.against) == 0 {
		return estimateOf(own), true
	}
	best := slices.MaxFunc(rows[1:], func(a, b row) int { return cmp.Compare(c.metric.typical(a), c.metric.typical(b)) })
	if c.excess {
		return excessOf(own, c.metric.values(best)), true
	}
	return ratioOf(own, c.metric.values(best)), true
}

// isPrecise reports whether more rounds would tell little. An amount may be too near zero ever to be
// known to some percent, so for that it is enough to know on which side of the target it is.
func (c comparison) isPrecise(e estimate) bool {
	return e.within(precision) || !c.isRatio() && !e.contains(c.target)
}

// verdict is what became of a comparison. The page lists them in this order.
type verdict int

const (
	failed verdict = iota
	missed
	met
	untargeted
	unmeasured
)

func (c comparison) judge(h heat) (estimate, verdict) {
	e, ok := c.estimate(h)
	switch {
	case slices.ContainsFunc(h.Rows, func(r row) bool { return r.Failed && slices.Contains(c.contenders(), r.Contender) }):
		return e, failed
	case !ok:
		return e, unmeasured
	case c.target == 0:
		return e, untargeted
	case c.ceiling && e.value <= c.target, !c.ceiling && e.value >= c.target:
		return e, met
	}
	return e, missed
}
