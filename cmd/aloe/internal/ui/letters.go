package ui

import (
	"fmt"
	"mime"
	"slices"
	"strings"

	"github.com/aloestream/aloe/dlq"
)

const pageLetters = 50

type lettersPage struct {
	Search  search
	Letters []dlq.Letter
	// Older is the address of the next page, if there is one. IsLater is set on all pages but the first.
	Older    string
	IsLater  bool
	ReadOnly bool
}

func (s *Server) letters(p *page) error {
	p.Title = "Letters"
	v := lettersPage{Search: newSearch("letters", p.r.Form), IsLater: p.r.Form.Has("before"), ReadOnly: s.ReadOnly}
	filter, err := v.Search.filter()
	if err != nil {
		return p.showSearchError(v.Search, err)
	}
	if v.IsLater {
		if filter.Scope.Ends, err = dlq.ParseEnds(p.r.FormValue("before")); err != nil {
			return mistake{err}
		}
	}
	found, err := read(p, func(q *dlq.Queue) (dlq.Page, error) { return q.Newest(p.ctx(), filter, pageLetters) })
	if err != nil {
		return p.showSearchError(v.Search, err)
	}
	if v.Letters = found.Letters; found.Older != nil {
		v.Older = v.Search.With("before", found.Older.String()).Link()
	}
	return p.show("letters", v)
}

// letterPage is a letter with all that is quick to learn of it.
type letterPage struct {
	dlq.Letter
	History dlq.History
	// Earlier are the letters whose replays led to this one, the oldest first.
	Earlier              []dlq.Letter
	ShownKey, ShownValue payload
	// Related is nil until the user asks for it, since that reads the whole queue.
	Related  *dlq.Related
	ReadOnly bool
}

// letterOf reads the letter that the address names.
func (p *page) letterOf(q *dlq.Queue) (dlq.Letter, error) {
	id, err := dlq.ParseID(p.r.PathValue("id"))
	if err != nil {
		return dlq.Letter{}, notFound(err.Error())
	}
	return q.Letter(p.ctx(), id)
}

func (s *Server) letter(p *page) error {
	p.Title = "Letter " + p.r.PathValue("id")
	v, err := read(p, func(q *dlq.Queue) (v letterPage, err error) {
		if v.Letter, err = p.letterOf(q); err == nil {
			v.History, err = q.History(p.ctx(), v.Letter)
		}
		if err == nil && p.r.Form.Has("related") {
			v.Related = new(dlq.Related)
			*v.Related, err = q.Related(p.ctx(), v.Letter)
		}
		return v, err
	})
	if err != nil {
		return err
	}
	v.ShownKey, v.ShownValue, v.ReadOnly = newPayload(v.Key, v.KeyJSON), newPayload(v.Value, v.ValueJSON), s.ReadOnly
	v.Earlier = slices.Clone(v.History.Earlier)
	slices.Reverse(v.Earlier)
	return p.show("letter", v)
}

// download sends a key or a value as a file, which no browser will show as a page.
func (s *Server) download(p *page) error {
	l, err := p.letterOf(s.Queue)
	if err != nil {
		return err
	}
	which := p.r.PathValue("payload")
	content, ok := map[string][]byte{"key": l.Key, "value": l.Value}[which]
	if !ok {
		return notFound("There is no such page.")
	}
	name := fmt.Sprintf("letter-%s.%s", strings.ReplaceAll(dlq.IDOf(l).String(), ":", "-"), which)
	p.w.Header().Set("Content-Type", "application/octet-stream")
	p.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	_, _ = p.w.Write(content)
	return nil
}
