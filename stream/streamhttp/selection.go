package streamhttp

import (
	"cmp"
	"slices"
)

// maxFindings bounds the findings of one stream.
const maxFindings = 20

// mostUseful orders the findings, and keeps at most maxFindings. Among those is the first of each
// kind and step, so that many held elements do not hide a lost broker or a hung step.
func mostUseful(found []finding) []finding {
	slices.SortStableFunc(found, func(a, b finding) int {
		return cmp.Or(
			trueFirst(!a.onlyQueued(), !b.onlyQueued()),
			cmp.Compare(b.health, a.health),
			trueFirst(a.Error != "", b.Error != ""),
			cmp.Compare(b.Age, a.Age))
	})
	firsts := map[[2]string]int{}
	for i, f := range slices.Backward(found) {
		firsts[[2]string{f.Kind, f.Step}] = i
	}
	var kept []finding
	spare := maxFindings - len(firsts)
	for i, f := range found {
		if firsts[[2]string{f.Kind, f.Step}] == i {
			kept = append(kept, f)
		} else if spare--; spare >= 0 {
			kept = append(kept, f)
		}
	}
	return kept[:min(len(kept), maxFindings)]
}

// onlyQueued reports whether the element is held behind others, and has not failed itself.
func (f finding) onlyQueued() bool { return f.Kind == "held" && f.Error == "" }

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
