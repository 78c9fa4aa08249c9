// Package ui is the web interface of "aloe ui". It turns addresses and forms into calls of package
// dlq and of a service's handlers, and their results into pages. What a letter's state is, and
// what a filter selects, is decided there and not here.
package ui

import (
	"crypto/rand"
	"embed"
	"io"
	"net/http"
	"time"

	"github.com/aloestream/aloe/cmd/aloe/internal/control"
	"github.com/aloestream/aloe/dlq"
)

//go:embed assets templates
var files embed.FS

// Config says what a server shows. It needs a Queue, or Services, or both.
type Config struct {
	// Name is the queue's topic or directory, as the user wrote it.
	Name  string
	Queue *dlq.Queue
	// Brokers has the connections that every replay uses. Its other fields must be zero.
	Brokers dlq.Replay
	// Services are the processes whose streams are shown.
	Services []*control.Client
	// ReadOnly refuses every request that would change something.
	ReadOnly bool
}

// Server is the handler of all the pages. It is to be served on a loopback address.
type Server struct {
	Config
	http.Handler

	token string
	// patience is how long a page may take before the browser is sent a progress bar.
	patience  time.Duration
	jobs      *jobs
	summaries summaries
}

// New returns a server with a new token. The caller must close it.
func New(config Config) *Server {
	s := &Server{Config: config, token: rand.Text(), patience: 300 * time.Millisecond}
	s.jobs = &jobs{onEnd: s.summaries.clear}
	mux := http.NewServeMux()
	handle := func(pattern string, serve func(*page) error) { mux.Handle(pattern, s.pageHandler(serve)) }
	mux.HandleFunc("GET /assets/{name}", serveAsset)
	handle("/", func(*page) error { return notFound("There is no such page.") })
	if s.Queue == nil {
		mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { s.redirect(w, r, "service") })
	} else {
		handle("GET /{$}", s.overview)
		handle("GET /letters", s.letters)
		handle("GET /letters/{id}", s.letter)
		handle("GET /letters/{id}/{payload}", s.download)
		handle("GET /plan/{action}", s.plan)
	}
	if s.Queue != nil && !s.ReadOnly {
		handle("GET /letters/{id}/edit", s.editForm)
		handle("POST /letters/{id}/edit", s.planEdit)
		handle("GET /jobs", s.listJobs)
		handle("GET /jobs/{id}", s.showJob)
		handle("POST /jobs/{id}/start", s.startJob)
		handle("POST /jobs/{id}/stop", s.stopJob)
	}
	if len(s.Services) > 0 {
		handle("GET /service", s.service)
	}
	if !s.ReadOnly {
		handle("GET /service/evict", s.confirmEviction)
		handle("POST /service/{command}", s.command)
	}
	s.Handler = s.guard(mux)
	return s
}

// Path is the path of the first page. It holds the token, without which every request is refused.
func (s *Server) Path() string { return "/" + s.token + "/" }

// Close stops the jobs, waits for them, and writes how far each has come. A replay first finishes
// the letters that are on their way.
func (s *Server) Close(out io.Writer) {
	for _, j := range s.jobs.close() {
		j.printEnd(out)
	}
}

// redirect leads to an address that is relative to the first page, as those in the pages are.
func (s *Server) redirect(w http.ResponseWriter, r *http.Request, to string) {
	http.Redirect(w, r, s.Path()+to, http.StatusSeeOther)
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "private, max-age=86400") // another build has another token, and so another address
	http.ServeFileFS(w, r, files, "assets/"+r.PathValue("name"))
}
