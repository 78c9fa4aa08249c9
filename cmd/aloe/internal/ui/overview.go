package ui

import (
	"sync"
	"time"

	"github.com/aloestream/aloe/dlq"
)

// shownGroups bounds the list of causes, unless the user asks for all.
const shownGroups = 25

type overviewPage struct {
	Search search
	summary
	Chart          chart
	Causes         []dlq.Group
	Oldest, Newest time.Time
	ReadOnly       bool
}

func (s *Server) overview(p *page) error {
	p.Title = "Overview"
	v := overviewPage{Search: newSearch("./", p.r.Form), ReadOnly: s.ReadOnly}
	filter, err := v.Search.filter()
	if err == nil {
		v.summary, err = s.summarize(p, v.Search.values.Encode(), filter)
	}
	if err != nil {
		return p.showSearchError(v.Search, err)
	}
	if v.Causes = v.Groups; !p.r.Form.Has("all") {
		v.Causes = v.Groups[:min(len(v.Groups), shownGroups)]
	}
	for i, g := range v.Groups {
		if i == 0 || g.First.Before(v.Oldest) {
			v.Oldest = g.First
		}
		if g.Last.After(v.Newest) {
			v.Newest = g.Last
		}
	}
	if len(v.Histogram) > 0 {
		v.Chart = newChart(v.Histogram, v.Counted)
	}
	return p.show("overview", v)
}

func (s *Server) summarize(p *page, key string, filter dlq.Filter) (summary, error) {
	if p.r.Form.Has("recount") {
		s.summaries.clear()
	}
	if kept, ok := s.summaries.get(key); ok {
		return kept, nil
	}
	start := time.Now()
	result, err := read(p, func(q *dlq.Queue) (dlq.Summary, error) { return q.Summarize(p.ctx(), filter) })
	counted := summary{result, start}
	// A quick count is simply made again. One with warnings is too, so that they are shown again.
	if err == nil && p.begun && p.warnings.list() == nil {
		s.summaries.put(key, counted)
	}
	return counted, err
}

type summary struct {
	dlq.Summary
	Counted time.Time
}

// A summary that was slow to count is kept for a while, so that the way back to the overview is quick.
const (
	keepSummaryFor = 2 * time.Minute
	maxSummaries   = 16
)

// summaries are the kept ones, by their search.
type summaries struct {
	mu      sync.Mutex
	kept    map[string]summary
	cleared time.Time
}

func (s *summaries) get(key string) (summary, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := s.kept[key]
	return kept, !kept.Counted.Before(s.cleared) && time.Since(kept.Counted) < keepSummaryFor
}

func (s *summaries) put(key string, counted summary) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept == nil || len(s.kept) == maxSummaries {
		s.kept = map[string]summary{}
	}
	s.kept[key] = counted
}

// clear outdates every summary, and also those that are still being counted.
func (s *summaries) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleared = time.Now()
}
