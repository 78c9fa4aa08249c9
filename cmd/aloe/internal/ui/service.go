package ui

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/cmd/aloe/internal/control"
)

// statusTimeout keeps a process that does not answer from holding up the page of the others.
const statusTimeout = 5 * time.Second

type servicePage struct {
	Processes []process
	// Notice and Refusal are the answer to the last command.
	Notice, Refusal string
}

type process struct {
	Index int
	Host  string
	// Commands is set if they can be sent, and NeedsToken if only that is missing.
	Commands, NeedsToken bool
	Streams              []streamView
	Err                  error
}

// streamView is a stream with its copies added up.
type streamView struct {
	control.Stream
	control.Totals
	Lanes    []control.Lane
	Lag      *int64 // nil if no lane knows its own
	InFlight int64
}

func newStreamView(s control.Stream) streamView {
	v := streamView{Stream: s}
	for _, c := range s.Copies {
		for _, in := range c.Inputs {
			v.Processed, v.Retried, v.Skipped, v.Moved = v.Processed+in.Processed, v.Retried+in.Retried, v.Skipped+in.Skipped, v.Moved+in.Moved
		}
		v.Lanes = append(v.Lanes, c.Lanes...)
	}
	for _, lane := range v.Lanes {
		if v.InFlight += lane.InFlight; lane.Lag != nil {
			v.Lag = cmp.Or(v.Lag, new(int64))
			*v.Lag += *lane.Lag
		}
	}
	slices.SortStableFunc(v.Lanes, func(a, b control.Lane) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Position().Partition, b.Position().Partition))
	})
	return v
}

// findingTitles say in words what each kind of finding means.
var findingTitles = map[string]string{
	"retrying":     "An element is being retried",
	"held":         "An element is held",
	"unfinished":   "An element has not finished",
	"login":        "The broker refuses the login",
	"waiting":      "A lane has a lag, and takes nothing in",
	"careful":      "The crash guard runs messages one at a time",
	"control":      "The crash guard keeps a suspect waiting",
	"resubscribed": "The stream has failed and subscribed again",
	"source":       "The source cannot work",
	"flood":        "Many messages were moved or skipped in the last minute",
	"loading":      "A lane is loading its state",
	"table":        "A table is not up to date",
	"budget":       "A policy has spent its budget",
	"starting":     "The start is slow",
	"stopping":     "The stop hangs",
	"signal":       "A signal has an error",
	"failed":       "The stream has failed",
}

func findingTitle(f control.Finding) string { return cmp.Or(findingTitles[f.Kind], f.Kind) }

// EvictLink leads to the page that evicts a finding's element, or is "" if it names none that is in a step.
func (p process) EvictLink(stream string, f control.Finding) string {
	if !p.Commands || f.Topic == "" || f.Step == "" || !slices.Contains([]string{"retrying", "held", "unfinished"}, f.Kind) {
		return ""
	}
	at := f.Position()
	return link("service/evict", url.Values{
		"process": {strconv.Itoa(p.Index)}, "stream": {stream},
		"topic": {at.Topic}, "partition": {fmt.Sprint(at.Partition)}, "offset": {fmt.Sprint(at.Offset)},
	})
}

// notices are the answers to commands that a service has taken, by the name that the address has for them.
var notices = map[string]string{
	"pause":   "The stream is paused.",
	"resume":  "The stream is resumed.",
	"evict":   "The element is evicted.",
	"pending": "The command is under way. The stream's health shows when it is done.",
}

func (s *Server) service(p *page) error {
	p.Title = "Service"
	return p.show("service", servicePage{Processes: s.processes(p.ctx()), Notice: notices[p.r.FormValue("done")]})
}

func (s *Server) processes(ctx context.Context) []process {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	processes := make([]process, len(s.Services))
	var asking sync.WaitGroup
	for i, client := range s.Services {
		asking.Go(func() {
			streams, err := client.Streams(ctx)
			processes[i] = process{Index: i, Host: client.Host(), Err: err}
			processes[i].Commands, processes[i].NeedsToken = !s.ReadOnly && client.Token != "", !s.ReadOnly && client.Token == ""
			for _, stream := range streams {
				processes[i].Streams = append(processes[i].Streams, newStreamView(stream))
			}
		})
	}
	asking.Wait()
	return processes
}

// target is what a command is for.
type target struct {
	Process int
	Client  *control.Client
	Stream  string
	At      alo.Position // of an eviction
}

func (s *Server) targetOf(r *http.Request, hasElement bool) (t target, err error) {
	if t.Process, err = strconv.Atoi(r.FormValue("process")); err != nil || t.Process < 0 || t.Process >= len(s.Services) {
		return t, notFound("There is no such process.")
	}
	t.Client, t.Stream = s.Services[t.Process], r.FormValue("stream")
	if hasElement {
		partition, partitionErr := strconv.ParseInt(r.FormValue("partition"), 10, 32)
		offset, offsetErr := strconv.ParseInt(r.FormValue("offset"), 10, 64)
		t.At = alo.Position{Topic: r.FormValue("topic"), Partition: int32(partition), Offset: offset}
		if errors.Join(partitionErr, offsetErr) != nil {
			return t, notFound("There is no such element.")
		}
	}
	return t, nil
}

func (s *Server) confirmEviction(p *page) error {
	t, err := s.targetOf(p.r, true)
	if err != nil {
		return err
	}
	p.Title = "Evict an element"
	return p.show("evict", t)
}

func (s *Server) command(p *page) error {
	command := p.r.PathValue("command")
	t, err := s.targetOf(p.r, command == "evict")
	if err != nil {
		return err
	}
	var done bool
	switch command {
	case "pause":
		done, err = t.Client.Pause(p.ctx(), t.Stream)
	case "resume":
		done, err = t.Client.Resume(p.ctx(), t.Stream)
	case "evict":
		done, err = t.Client.Evict(p.ctx(), t.Stream, t.At)
	default:
		return notFound("There is no such command.")
	}
	if err != nil {
		p.status = http.StatusBadGateway
		return p.show("service", servicePage{Processes: s.processes(p.ctx()), Refusal: fmt.Sprintf("Could not %s: %v", command, err)})
	}
	if !done {
		command = "pending"
	}
	s.redirect(p.w, p.r, "service?done="+command)
	return nil
}
