package ui

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/dlq"
)

// input is a field of the search form. Its name is that of the flag of "aloe dlq" that does the same.
type input struct{ Name, Label, Example string }

// mainInputs are always shown, and moreInputs unfold.
var (
	mainInputs = []input{{"error", "Error contains", ""}, {"value", "Value contains", ""}, {"key", "Key is", ""}}
	moreInputs = []input{
		{"source", "Source topic", "orders,refunds"},
		{"reason", "Reason contains", "timeout"},
		{"field", "JSON field", "customer.id=42"},
		{"header", "Header", "tenant=acme"},
		{"since", "Since", "2h, or 2026-03-01 14:30"},
		{"until", "Until", "30m, or 2026-03-02"},
		{"partition", "Partitions of the queue", "0,2"},
		{"offset", "Offsets in the queue", "5-9"},
	}
	switches = []input{{Name: "unknown-source", Label: "The source is unknown"}, {Name: "source-time", Label: "Go by the source's time, for Connect and Streams"}}
	inputs   = slices.Concat(mainInputs, moreInputs)
)

// The parameters of a search that have no field to type in.
const (
	paramState  = "state"
	paramLetter = "letter" // repeated, for ticked letters
	paramGroup  = "group"  // the ID of a summary's group
	paramLike   = "like"   // that group's error, which is only shown
)

// search is the conditions in an address, and the page that they are for.
type search struct {
	Path   string
	values url.Values
}

func newSearch(path string, form url.Values) search {
	s := search{path, url.Values{}}
	for name, texts := range form {
		typed := slices.ContainsFunc(slices.Concat(inputs, switches), func(in input) bool { return in.Name == name })
		for _, text := range texts {
			if text != "" && (typed || slices.Contains([]string{paramState, paramLetter, paramGroup, paramLike}, name)) {
				s.values.Add(name, text)
			}
		}
	}
	return s
}

func (s search) filter() (f dlq.Filter, _ error) {
	for _, in := range inputs {
		for _, text := range s.values[in.Name] {
			if err := f.Set(in.Name, text); err != nil {
				return f, mistakef("%s: %w", in.Label, err)
			}
		}
	}
	if err := f.State.UnmarshalText([]byte(s.State())); err != nil {
		return f, mistake{err}
	}
	for _, text := range s.values[paramLetter] {
		id, err := dlq.ParseID(text)
		if err != nil {
			return f, mistake{err}
		}
		f.IDs = append(f.IDs, id)
	}
	f.UnknownSource, f.SourceTime, f.Scope.Group = s.values.Has("unknown-source"), s.values.Has("source-time"), s.Get(paramGroup)
	return f, nil
}

func (s search) Get(name string) string { return s.values.Get(name) }

// State is "open", "replayed", "dismissed" or "all".
func (s search) State() string { return cmp.Or(s.Get(paramState), dlq.StateOpen.String()) }

// Link is the address of the search's page.
func (s search) Link() string { return link(s.Path, s.values) }

// At returns the same search for another page.
func (s search) At(path string) search { return search{path, s.values} }

// With returns the search with one parameter set.
func (s search) With(name, text string) search {
	s.values = maps.Clone(s.values)
	s.values.Set(name, text)
	return s
}

func (s search) without(names ...string) search {
	s.values = maps.Clone(s.values)
	for _, name := range names {
		s.values.Del(name)
	}
	return s
}

// InGroup narrows the search to one group of its summary.
func (s search) InGroup(g dlq.Group) search {
	return s.With(paramGroup, g.ID).With(paramLike, line(120, cmp.Or(g.Sample, g.Reason, "no error")))
}

// InBucket narrows the search to one bar of its chart, which goes by the times that the letters have.
func (s search) InBucket(b dlq.Bucket) search {
	f, _ := s.filter() // it has been counted
	if !timeOf(f.Since).After(b.Start) {
		s = s.With("since", b.Start.Format(time.RFC3339))
	}
	if until := timeOf(f.Until); until.IsZero() || until.After(b.End) {
		s = s.With("until", b.End.Format(time.RFC3339))
	}
	return s.With("source-time", "on")
}

func timeOf(m dlq.Moment) time.Time {
	if m.Ago != 0 {
		return time.Now().Add(-m.Ago)
	}
	return m.At
}

// ReplayLink leads to the plan of a replay. One of replayed letters can only mean to send them again.
func (s search) ReplayLink() string {
	if s.State() == dlq.StateReplayed.String() {
		s = s.With("again", "on")
	}
	return s.At("plan/replay").Link()
}

// TrimmedLink leads to the search without the spaces that a paste leaves around a text, or is "" if it has none.
// They are not simply dropped, since "order 4 " selects fewer letters than "order 4".
func (s search) TrimmedLink() string {
	trimmed := s
	for _, in := range inputs {
		if text := strings.TrimSpace(s.Get(in.Name)); text != s.Get(in.Name) {
			trimmed = trimmed.With(in.Name, text)
		}
	}
	if trimmed.Link() == s.Link() {
		return ""
	}
	return trimmed.Link()
}

// Hidden returns the parameters that a form must carry on: all of them, or those that the search form has no field for.
func (s search) Hidden(all bool) url.Values {
	if all {
		return s.values
	}
	hidden := url.Values{}
	for name, texts := range s.values {
		if name == paramLetter || name == paramGroup || name == paramLike {
			hidden[name] = texts
		} else {
			hidden[name] = texts[1:]
		}
	}
	return hidden
}

// condition is one part of a search in words, with the address of the search that lacks it.
type condition struct {
	Label, Text, Without string
	// Folded is set unless it is in one of the main inputs.
	Folded bool
}

// Conditions returns all but the state.
func (s search) Conditions() (list []condition) {
	if ids := s.values[paramLetter]; len(ids) > 0 {
		list = append(list, condition{"Letter", strings.Join(ids, ", "), s.without(paramLetter).Link(), true})
	}
	if s.values.Has(paramGroup) {
		list = append(list, condition{"Cause like", s.Get(paramLike), s.without(paramGroup, paramLike).Link(), true})
	}
	for i, in := range inputs {
		if texts := s.values[in.Name]; len(texts) > 0 {
			list = append(list, condition{in.Label, strings.Join(texts, ", "), s.without(in.Name).Link(), i >= len(mainInputs)})
		}
	}
	if s.values.Has("unknown-source") {
		list = append(list, condition{"Source topic", "unknown", s.without("unknown-source").Link(), true})
	}
	return list
}

// searchForm is what the template of that name needs beside the search.
type searchForm struct {
	Main, More, Switches []input
	States               []string
}

func (search) Form() searchForm {
	return searchForm{mainInputs, moreInputs, switches, []string{"open", "replayed", "dismissed", "all"}}
}

// showSearchError keeps the form on the page, so that a mistake in it can be put right.
func (p *page) showSearchError(s search, err error) error {
	p.status = statusOf(err)
	return p.show("search-error", struct {
		Search search
		Err    error
	}{s, err})
}
