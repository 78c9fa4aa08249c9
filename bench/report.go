package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

const (
	resultsFile = "results.json"
	pageFile    = "../docs/benchmarks.md"
	chartFile   = "../docs/benchmarks.svg"
)

// results is everything that the page and the chart are made of.
type results struct {
	Hardware string
	Versions map[string]string
	Heats    []heat
}

// heatsOf returns the heats of a case, in the order of venues.
func (r results) heatsOf(name string) (heats []heat) {
	for _, v := range venues {
		for _, h := range r.Heats {
			if h.Case == name && h.Broker == v {
				heats = append(heats, h)
			}
		}
	}
	return heats
}

// merged returns r with the heats of newer in place of its own.
func (r results) merged(newer results) (results, error) {
	if len(r.Heats) == 0 {
		return newer, nil
	}
	if len(newer.Heats) > 0 && newer.Hardware != r.Hardware {
		return r, fmt.Errorf("the saved results are from other hardware (%s): run everything", r.Hardware)
	}
	r.Versions = maps.Clone(r.Versions)
	maps.Copy(r.Versions, newer.Versions)
	r.Heats = append(slices.DeleteFunc(slices.Clone(r.Heats), func(old heat) bool {
		return slices.ContainsFunc(newer.Heats, func(h heat) bool { return h.Case == old.Case && h.Broker == old.Broker })
	}), newer.Heats...)
	return r, nil
}

func mergeIntoReport(newer results) error {
	var saved results
	encoded, err := os.ReadFile(resultsFile)
	if err == nil {
		err = json.Unmarshal(encoded, &saved)
	} else if errors.Is(err, os.ErrNotExist) && len(newer.Heats) > 0 {
		err = nil
	}
	if err != nil {
		return fmt.Errorf("read the saved results: %w", err)
	}
	all, err := saved.merged(newer)
	if err != nil {
		return err
	}
	return writeReport(all)
}

func writeReport(r results) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	encoded = bytes.ReplaceAll(encoded, []byte(`{"Contender"`), []byte("\n"+`{"Contender"`)) // a line for each row
	if err := os.WriteFile(resultsFile, append(encoded, '\n'), 0o644); err != nil {
		return err
	}
	text, err := os.ReadFile(pageFile)
	if err != nil {
		return err
	}
	page := string(text)
	for name, content := range map[string]string{
		"targets": "![Aloe beside its peers](benchmarks.svg)\n\n" + targetTable(r), "results": caseTables(r), "setup": setup(r),
	} {
		if page, err = splice(page, name, content); err != nil {
			return err
		}
	}
	return errors.Join(os.WriteFile(pageFile, []byte(page), 0o644), os.WriteFile(chartFile, []byte(chart(r)), 0o644))
}

// splice replaces what stands between the two markers with the given name.
func splice(page, name, content string) (string, error) {
	begin, end := "<!-- begin "+name+" -->", "<!-- end "+name+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("%s lacks the markers %s and %s", pageFile, begin, end)
	}
	return before + begin + "\n\n" + strings.TrimSpace(content) + "\n\n" + end + after, nil
}

func tableRow(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// tableHead aligns the columns after the first few to the right.
func tableHead(textColumns int, names ...string) string {
	return tableRow(names...) + "|" + strings.Repeat(" --- |", textColumns) + strings.Repeat(" ---: |", len(names)-textColumns) + "\n"
}

func targetTable(r results) string {
	var rows strings.Builder
	for _, c := range catalog() {
		for _, t := range c.targets {
			for _, h := range r.heatsOf(c.name) {
				if figure, verdict, ok := t.judge(h); ok {
					rows.WriteString(tableRow(t.label, h.Broker.title(), t.goal(), figure, verdict))
				}
			}
		}
	}
	return tableHead(2, "Work", "Where", "Target", "Aloe", "Verdict") + rows.String()
}

func caseTables(r results) string {
	var text strings.Builder
	for _, c := range catalog() {
		if heats := r.heatsOf(c.name); len(heats) > 0 {
			fmt.Fprintf(&text, "### %s (`%s`)\n\n%s\n", c.title, c.name, caseTable(c, heats))
		}
	}
	return text.String()
}

type column struct {
	name string
	cell func(r, base row) string
}

func shown(name string, m metric) column {
	return column{name, func(r, _ row) string { return m.show(r) }}
}

func columns(c benchCase) []column {
	lead := []column{
		shown("msg/s", rate),
		{"Against " + c.contenders[0].name, func(r, base row) string {
			if len(base.Samples) == 0 {
				return "–"
			}
			return times(rate.median(r) / rate.median(base))
		}},
		{"Spread", func(r, _ row) string {
			if len(r.Samples) < 2 {
				return "–"
			}
			return fmt.Sprintf("%.0f%%", 100*rate.spread(r))
		}},
	}
	if c.live {
		lead = []column{shown("p50", p50), shown("p99", p99)}
	}
	return append(lead, shown("CPU/msg", cpu), shown("Allocs/msg", allocs), shown("Peak RSS", memory),
		column{"Runs", func(r, _ row) string { return fmt.Sprintf("%d × %s", len(r.Samples), duration.show(r)) }})
}

func caseTable(c benchCase, heats []heat) string {
	names := []string{"Where", "Contender"}
	for _, col := range columns(c) {
		names = append(names, col.name)
	}
	table := tableHead(2, names...)
	for _, h := range heats {
		base, _ := h.find(c.contenders[0].name)
		for _, r := range h.Rows {
			cells := []string{h.Broker.title(), r.Contender}
			for _, col := range columns(c) {
				if len(r.Samples) == 0 {
					cells = append(cells, "failed")
				} else {
					cells = append(cells, col.cell(r, base))
				}
			}
			table += tableRow(cells...)
		}
	}
	return table
}

func setup(r results) string {
	var versions []string
	for _, name := range slices.Sorted(maps.Keys(r.Versions)) {
		versions = append(versions, name+" "+r.Versions[name])
	}
	return fmt.Sprintf("Hardware: %s, shared by the contender and the broker.\n\nVersions: %s.", r.Hardware, strings.Join(versions, ", "))
}
