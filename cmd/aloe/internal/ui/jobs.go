package ui

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/cmd/aloe/internal/display"
	"github.com/aloestream/aloe/dlq"
)

// maxJobs bounds the plans that wait to be started, and also the jobs that have ended.
const maxJobs = 50

// job is a replay or a dismissal. It is made by its plan, and runs at most once, whatever becomes of the browser.
type job struct {
	ID string
	// Replays is set for a replay, and not for a dismissal.
	Replays bool
	// Selection says in words which letters it is for, and Back is the page that shows them.
	Selection []condition
	Back      string
	// PlanLink is the address of its plan, which an edited letter lacks.
	PlanLink string
	// Again is that of its replay.
	Again   time.Time
	Note    string
	Planned int64

	Started, Ended time.Time
	Stopping       bool
	// Report is the plan's until the job has ended. That of a dismissal has only Letters and Replayed.
	Report dlq.Report
	Err    error

	meter    *meter
	warnings *warnings
	run      work
	stop     context.CancelFunc
}

type work func(ctx context.Context, q *dlq.Queue, note string) (dlq.Report, error)

// Phase is "running", "stopping", "done", "stopped" or "failed".
func (j job) Phase() string {
	switch {
	case j.Ended.IsZero() && j.Stopping:
		return "stopping"
	case j.Ended.IsZero():
		return "running"
	case j.Err == nil:
		return "done"
	case errors.Is(j.Err, context.Canceled):
		return "stopped"
	}
	return "failed"
}

// Closed counts the letters that it has dealt with so far, and Due those that its plan had.
func (j job) Closed() int64 { return j.meter.closed.Load() }
func (j job) Due() int64    { return j.Planned + j.Report.Duplicates }

func (j job) Warnings() []string { return j.warnings.list() }

// jobs are those of one server. Its methods return copies.
type jobs struct {
	onEnd   func()
	running sync.WaitGroup

	mu      sync.Mutex
	planned []*job
	begun   []*job
	closed  bool
}

// add keeps a planned job, and returns its ID.
func (s *jobs) add(j job) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	j.ID, j.meter, j.warnings = rand.Text()[:10], new(meter), new(warnings)
	if s.planned = append(s.planned, &j); len(s.planned) > maxJobs {
		s.planned = slices.Delete(s.planned, 0, 1)
	}
	return j.ID
}

func indexOf(list []*job, id string) int {
	return slices.IndexFunc(list, func(j *job) bool { return j.ID == id })
}

// start runs a planned job. It does nothing for one that has been started, as by a double click.
func (s *jobs) start(id, note string, queue *dlq.Queue) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := indexOf(s.planned, id)
	switch {
	case indexOf(s.begun, id) >= 0:
		return nil
	case i < 0 || s.closed:
		return notFound("That plan is no longer kept. Go back and load it again.")
	}
	j := s.planned[i]
	s.planned = slices.Delete(s.planned, i, i+1)
	if oldest := slices.IndexFunc(s.begun, func(j *job) bool { return !j.Ended.IsZero() }); oldest >= 0 && len(s.begun) >= maxJobs {
		s.begun = slices.Delete(s.begun, oldest, oldest+1)
	}
	s.begun = append(s.begun, j)

	ctx, stop := context.WithCancel(context.Background())
	j.Started, j.Note, j.stop = time.Now(), note, stop
	s.running.Go(func() {
		defer stop()
		report, err := j.run(ctx, watched(queue, j.meter, j.warnings), note)
		s.onEnd()
		s.mu.Lock()
		defer s.mu.Unlock()
		j.Ended, j.Report, j.Err, j.run = time.Now(), report, err, nil
	})
	return nil
}

func (s *jobs) stop(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := indexOf(s.begun, id); i >= 0 {
		s.begun[i].Stopping = true
		s.begun[i].stop()
	}
}

// started returns the jobs that have been started, the latest first.
func (s *jobs) started() (list []job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range slices.Backward(s.begun) {
		list = append(list, *j)
	}
	return list
}

// close stops the jobs that are under way, and returns them once they have ended.
func (s *jobs) close() (stopped []*job) {
	s.mu.Lock()
	s.closed = true
	for _, j := range s.begun {
		if j.Ended.IsZero() {
			j.stop()
			stopped = append(stopped, j)
		}
	}
	s.mu.Unlock()
	s.running.Wait()
	return stopped
}

// printEnd says how far a job has come, for somebody who can no longer see its page.
func (j job) printEnd(w io.Writer) {
	verb := map[bool]string{true: "Replayed", false: "Dismissed"}[j.Replays]
	fmt.Fprintf(w, "%s %s of %s.\n", verb, display.Count(j.Report.Letters), display.Plural(j.Planned, "letter"))
	if j.Phase() == "failed" {
		fmt.Fprintln(w, "It failed:", problem(j.Err))
	}
	if j.Err != nil && !j.Again.IsZero() {
		fmt.Fprintf(w, "To send only the rest, give \"aloe dlq replay\" the same filters and --again=%s\n", j.Again.UTC().Format(time.RFC3339Nano))
	}
}

func (s *Server) listJobs(p *page) error {
	p.Title = "Activity"
	return p.show("jobs", s.jobs.started())
}

func (s *Server) showJob(p *page) error {
	for _, j := range s.jobs.started() {
		if j.ID == p.r.PathValue("id") {
			p.Title = "Activity"
			return p.show("job", j)
		}
	}
	return notFound("There is no such job.")
}

func (s *Server) startJob(p *page) error {
	id := p.r.PathValue("id")
	if err := s.jobs.start(id, p.r.FormValue("note"), s.Queue); err != nil {
		return err
	}
	s.redirect(p.w, p.r, "jobs/"+id)
	return nil
}

func (s *Server) stopJob(p *page) error {
	s.jobs.stop(p.r.PathValue("id"))
	s.redirect(p.w, p.r, "jobs/"+p.r.PathValue("id"))
	return nil
}
