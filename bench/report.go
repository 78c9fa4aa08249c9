package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

const (
	pageFile   = "../docs/benchmarks.md"
	chartFile  = "../docs/benchmarks.svg"
	readmeFile = "../README.md"
)

// publish saves the results, and writes all that is made of them.
func publish(r results) error {
	leading := func(f finding) bool { return f.leads }
	others := slices.DeleteFunc(findings(r), leading)
	slices.SortStableFunc(others, func(a, b finding) int { return cmp.Compare(a.verdict, b.verdict) })
	return errors.Join(r.save(),
		os.WriteFile(chartFile, []byte(chart(r)), 0o644),
		fillIn(readmeFile, map[string]string{"headlines": headlines(r)}),
		fillIn(pageFile, map[string]string{
			"summary":     findingTable(slices.DeleteFunc(findings(r), func(f finding) bool { return !leading(f) })) + "\n" + score(r) + ".",
			"comparisons": findingTable(others), "setup": setup(r), "results": caseTables(r),
		}))
}

// fillIn replaces the marked parts of a file.
func fillIn(file string, parts map[string]string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	page := string(text)
	for name, content := range parts {
		if page, err = splice(page, name, content); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return os.WriteFile(file, []byte(page), 0o644)
}

// splice replaces what stands between the two markers with the given name.
func splice(page, name, content string) (string, error) {
	begin, end := "<!-- "+name+" -->", "<!-- end "+name+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("the page lacks the markers %s and %s", begin, end)
	}
	return before + begin + "\n\n" + strings.TrimSpace(content) + "\n\n" + end + after, nil
}

func tableRow(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// tableHead aligns the columns after the first few to the right.
func tableHead(textColumns int, names ...string) string {
	return tableRow(names...) + "|" + strings.Repeat(" --- |", textColumns) + strings.Repeat(" ---: |", len(names)-textColumns) + "\n"
}

// finding is a comparison with what the runs made of it.
type finding struct {
	comparison
	result  estimate
	verdict verdict
}

func findings(r results) (all []finding) {
	for _, c := range catalog() {
		for _, comparison := range c.comparisons {
			result, verdict := comparison.judge(r.heatOf(c.name))
			all = append(all, finding{comparison, result, verdict})
		}
	}
	return all
}

// cells returns the figure, its interval, the target and the verdict.
func (f finding) cells() []string {
	figure, interval, target := "–", "–", "–"
	verdict := [...]string{failed: "**a run failed**", missed: "**missed**", met: "met", untargeted: "–", unmeasured: "not measured"}[f.verdict]
	if f.verdict != failed && f.verdict != unmeasured {
		figure, interval = f.format(f.result.value), "one run"
		if f.result.hasInterval() {
			interval = f.format(f.result.low) + " to " + f.format(f.result.high)
		}
	}
	if f.target != 0 {
		target = map[bool]string{false: "≥ ", true: "≤ "}[f.ceiling] + f.format(f.target)
	}
	if (f.verdict == met || f.verdict == missed) && f.result.hasInterval() && f.result.contains(f.target) {
		verdict += ", within noise"
	}
	return []string{figure, interval, target, verdict}
}

func findingTable(findings []finding) string {
	table := tableHead(2, "Work", "Measure", "Aloe", "95% interval", "Target", "Verdict")
	for _, f := range findings {
		table += tableRow(append([]string{f.work, f.measure}, f.cells()...)...)
	}
	return table
}

// score is a sentence, less its full stop, that counts the verdicts on all targets.
func score(r results) string {
	counts, targets := map[verdict]int{}, 0
	for _, f := range findings(r) {
		if f.target != 0 {
			counts[f.verdict]++
			targets++
		}
	}
	sentence := fmt.Sprintf("Of all its %d targets, Aloe meets %d and misses %d", targets, counts[met], counts[missed])
	if n := counts[failed]; n > 0 {
		sentence += fmt.Sprintf("; a run failed for %d", n)
	}
	if n := counts[unmeasured]; n > 0 {
		sentence += fmt.Sprintf("; no figure was taken for %d", n)
	}
	return sentence
}

func caseTables(r results) string {
	var text strings.Builder
	for _, c := range catalog() {
		if h := r.heatOf(c.name); h.Rows != nil {
			fmt.Fprintf(&text, "### %s (`%s`)\n\n%s\n", c.title, c.name, caseTable(c, h))
		}
	}
	return text.String()
}

func caseTable(c benchCase, h heat) string {
	names, metrics := []string{"msg/s"}, []metric{rate}
	if c.live {
		names, metrics = []string{"p50", "p99"}, []metric{p50, p99}
	}
	metrics = append(metrics, cpu, allocs, memory)
	table := tableHead(1, slices.Concat([]string{"Contender"}, names, []string{"CPU/msg", "Allocs/msg", "Peak RSS", "Runs"})...)
	for _, r := range slices.SortedFunc(slices.Values(h.Rows), func(a, b row) int { return cmp.Compare(a.Contender, b.Contender) }) {
		cells := slices.Repeat([]string{"**failed**"}, len(metrics)+1)
		if len(r.Samples) > 0 {
			for i, m := range metrics {
				cells[i] = m.show(r)
			}
			cells[len(metrics)] = fmt.Sprintf("%d × %s", len(r.Samples), duration.show(r))
		}
		table += tableRow(append([]string{r.Contender}, cells...)...)
	}
	return table
}

func setup(r results) string {
	var versions, commits []string
	for _, name := range slices.Sorted(maps.Keys(r.Versions)) {
		versions = append(versions, name+" "+r.Versions[name])
	}
	cases := map[string][]string{}
	for _, h := range r.Heats {
		cases[h.Commit] = append(cases[h.Commit], "`"+h.Case+"`")
	}
	for _, commit := range slices.Sorted(maps.Keys(cases)) {
		if len(cases) > 1 {
			commit += " for " + strings.Join(cases[commit], ", ")
		}
		commits = append(commits, commit)
	}
	return fmt.Sprintf("Commit: %s.\n\nHardware: %s, shared by the contender and the broker.\n\nVersions: %s.",
		strings.Join(commits, "; "), r.Hardware, strings.Join(versions, ", "))
}
