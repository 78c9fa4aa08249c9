package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
)

const resultsFile = "results.json"

// results is everything that the page, the chart and the README's headlines are made of.
type results struct {
	Hardware string
	Versions map[string]string
	Heats    []heat
}

// heat has the runs of one case.
type heat struct {
	Case string
	// Commit is the one that was measured.
	Commit string
	Rows   []row
}

// row has the runs of one contender, one for each round that it took part in.
type row struct {
	Contender string
	Failed    bool `json:",omitempty"`
	Samples   []sample
}

// heatOf returns the heat of a case, which has no rows if the case has not run.
func (r results) heatOf(name string) heat {
	if i := slices.IndexFunc(r.Heats, func(h heat) bool { return h.Case == name }); i >= 0 {
		return r.Heats[i]
	}
	return heat{}
}

// find returns the row of a contender, and whether it has figures.
func (h heat) find(contender string) (row, bool) {
	for _, r := range h.Rows {
		if r.Contender == contender {
			return r, len(r.Samples) > 0
		}
	}
	return row{}, false
}

// merged returns r with the heats of newer in place of its own.
func (r results) merged(newer results) (results, error) {
	if newer.Hardware != r.Hardware {
		return r, fmt.Errorf("the saved results are from other hardware (%s): run everything", r.Hardware)
	}
	r.Versions = maps.Clone(r.Versions)
	maps.Copy(r.Versions, newer.Versions)
	r.Heats = append(slices.DeleteFunc(slices.Clone(r.Heats), func(old heat) bool { return newer.heatOf(old.Case).Rows != nil }), newer.Heats...)
	return r, nil
}

func loadResults() (r results, err error) {
	encoded, err := os.ReadFile(resultsFile)
	if err == nil {
		err = json.Unmarshal(encoded, &r)
	}
	if err != nil {
		return r, fmt.Errorf("read the saved results: %w", err)
	}
	return r, nil
}

func (r results) save() error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	encoded = bytes.ReplaceAll(encoded, []byte(`{"Contender"`), []byte("\n"+`{"Contender"`)) // a line for each row
	return os.WriteFile(resultsFile, append(encoded, '\n'), 0o644)
}
