package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ran returns a row with one run of a second for each rate.
func ran(contender string, rates ...int) row {
	r := row{Contender: contender}
	for _, n := range rates {
		r.Samples = append(r.Samples, sample{N: n, Wall: time.Second, CPU: time.Second})
	}
	return r
}

func TestVerdicts(t *testing.T) {
	againstB := ratio("", "", rate, "a", "b")
	for _, tc := range []struct {
		comparison comparison
		of         row
		cells      string
	}{
		{againstB.atLeast(0.9), ran("a", 950, 950), "0.95x | 0.95x to 0.95x | ≥ 0.90x | met"},
		{againstB.atLeast(0.9), ran("a", 880, 890, 900), "0.89x | 0.87x to 0.92x | ≥ 0.90x | **missed**, within noise"},
		{againstB.atMost(1.5), ran("a", 2000), "2.00x | one run | ≤ 1.50x | **missed**"},
		{againstB, ran("a", 2000), "2.00x | one run | – | –"},
		{ratio("", "", rate, "a", "b", "faster").atLeast(2), ran("a", 3000), "1.50x | one run | ≥ 2.00x | **missed**"},
		{excess("", "", rate, "a", "b").atMost(5), ran("a", 1002), "2.00 | one run | ≤ 5.00 | met"},
		{figure("", "", rate, "a").atMost(500), ran("a", 600), "600 | one run | ≤ 500 | **missed**"},
		{againstB.atLeast(0.9), row{Contender: "a", Failed: true}, "– | – | ≥ 0.90x | **a run failed**"},
		{againstB.atLeast(0.9), ran("another", 900), "– | – | ≥ 0.90x | not measured"},
	} {
		result, verdict := tc.comparison.judge(heat{Rows: []row{tc.of, ran("b", 1000, 1000, 1000), ran("faster", 2000)}})
		assert.Equal(t, tc.cells, strings.Join(finding{tc.comparison, result, verdict}.cells(), " | "))
	}
}

func TestAWholeRunLeavesNoGapInThePages(t *testing.T) {
	var everything results
	for _, c := range catalog() {
		h := heat{Case: c.name, Commit: "abc1234"}
		for _, who := range c.contenders {
			h.Rows = append(h.Rows, ran(who.name, 1000))
		}
		everything.Heats = append(everything.Heats, h)
	}
	checkout := t.TempDir()
	for _, dir := range []string{"bench", "docs"} {
		require.NoError(t, os.Mkdir(filepath.Join(checkout, dir), 0o755))
	}
	for _, file := range []string{pageFile, readmeFile} {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(checkout, "bench", file), text, 0o644))
	}
	t.Chdir(filepath.Join(checkout, "bench"))
	require.NoError(t, publish(everything))

	written := func(file string) string {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		return string(text)
	}
	assert.Contains(t, written(pageFile), "Commit: abc1234.")
	assert.NotContains(t, written(pageFile), "not measured")
	assert.Contains(t, written(readmeFile), headlines(everything))
	assert.Equal(t, len(readmeHeadlines), strings.Count(headlines(everything), "\n- "))
	assert.NotContains(t, headlines(everything), "%!")
	assert.NotContains(t, written(chartFile), "no figure")
	assert.NoError(t, xml.Unmarshal([]byte(written(chartFile)), new(struct{})))
	saved, err := loadResults()
	require.NoError(t, err)
	assert.Equal(t, everything, saved)
}

func TestMergeReplacesWholeHeats(t *testing.T) {
	old := results{Versions: map[string]string{}, Heats: []heat{
		{"relay", "old", []row{ran("aloe", 1), ran("franz-go", 1)}}, {"json", "old", []row{ran("aloe", 2)}},
	}}
	newer := results{Heats: []heat{{"relay", "new", []row{ran("aloe", 3)}}}}
	all, err := old.merged(newer)
	require.NoError(t, err)
	assert.Equal(t, []heat{old.Heats[1], newer.Heats[0]}, all.Heats)
	assert.Contains(t, setup(all), "Commit: new for `relay`; old for `json`.")

	newer.Hardware = "another machine"
	_, err = old.merged(newer)
	assert.ErrorContains(t, err, "other hardware")
}

func TestSplice(t *testing.T) {
	page, err := splice("a\n<!-- x -->old<!-- end x -->\nb", "x", "new\n")
	require.NoError(t, err)
	assert.Equal(t, "a\n<!-- x -->\n\nnew\n\n<!-- end x -->\nb", page)
	_, err = splice(page, "y", "new")
	assert.ErrorContains(t, err, "lacks the markers")
}
