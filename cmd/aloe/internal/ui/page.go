package ui

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/stream"
)

// templates are parsed when first used, so that the other commands of aloe do not pay for them.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/*.html"))
})

// page is the answer to one request. Its exported fields and methods are for the template "frame".
type page struct {
	*Server
	Title string

	w        http.ResponseWriter
	r        *http.Request
	status   int
	begun    bool // the frame has been sent, and so has the status
	warnings warnings
}

// pageHandler shows the error of serve, if it has one, in place of its page.
func (s *Server) pageHandler(serve func(*page) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p := &page{Server: s, w: w, r: r, status: http.StatusOK}
		err := r.ParseForm()
		if err == nil {
			err = serve(p)
		} else {
			err = mistakef("the form cannot be read: %w", err)
		}
		if err != nil {
			p.status = statusOf(err)
			_ = p.show("error", err) // the browser has gone
		}
	})
}

// notFound is the error for an address that leads nowhere.
type notFound string

func (e notFound) Error() string { return string(e) }

// mistake is an error in what the user has typed.
type mistake struct{ error }

func mistakef(format string, args ...any) error { return mistake{fmt.Errorf(format, args...)} }

func statusOf(err error) int {
	switch {
	case errors.As(err, new(notFound)), errors.Is(err, dlq.ErrNoLetter):
		return http.StatusNotFound
	case errors.As(err, new(mistake)), errors.Is(err, stream.ErrConfig):
		return http.StatusBadRequest
	}
	return http.StatusBadGateway
}

func (p *page) ctx() context.Context { return p.r.Context() }

// Section is the first part of the address, which says what to mark in the navigation.
func (p *page) Section() string { return strings.Split(p.r.URL.Path, "/")[1] }

// Self is the page's own address.
func (p *page) Self() string { return "." + p.r.URL.RequestURI() }

// Theme is the one that the user has chosen, or "" for the system's.
func (p *page) Theme() string {
	if c, err := p.r.Cookie("aloe-theme"); err == nil && (c.Value == "light" || c.Value == "dark") {
		return c.Value
	}
	return ""
}

// Running are the jobs under way, which every page but their own mentions.
func (p *page) Running() []job {
	if p.Section() == "jobs" {
		return nil
	}
	return slices.DeleteFunc(p.jobs.started(), func(j job) bool { return !j.Ended.IsZero() })
}

// show sends the page, or the rest of it, with the named template as its content.
func (p *page) show(name string, data any) error {
	var content bytes.Buffer
	if err := templates().ExecuteTemplate(&content, name, data); err != nil {
		return err
	}
	p.send("warnings", p.warnings.list())
	_, _ = content.WriteTo(p.w)
	p.send("end", nil)
	return nil
}

// send writes a template, after the frame if that has yet to be sent. An error means that the
// browser has gone, which also ends the request's context.
func (p *page) send(name string, data any) {
	if !p.begun {
		p.begun, p.Title = true, cmp.Or(p.Title, http.StatusText(p.status))
		p.w.Header().Set("Content-Type", "text/html; charset=utf-8")
		p.w.WriteHeader(p.status)
		p.send("frame", p)
	}
	_ = templates().ExecuteTemplate(p.w, name, data)
}

// read runs a call of the queue that may take long. If it does, the browser gets the frame and a
// progress bar meanwhile. Leaving the page ends the call, through the request's context.
func read[T any](p *page, call func(*dlq.Queue) (T, error)) (result T, err error) {
	var m meter
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = call(watched(p.Queue, &m, &p.warnings))
	}()
	for tick := time.Tick(p.patience); ; {
		select {
		case <-done:
			return result, err
		case <-tick:
			p.send("reading", m.percent.Load())
			_ = http.NewResponseController(p.w).Flush()
		}
	}
}

// link is an address with a query, relative to the first page.
func link(path string, query url.Values) string {
	if len(query) == 0 {
		return path
	}
	return path + "?" + query.Encode()
}
