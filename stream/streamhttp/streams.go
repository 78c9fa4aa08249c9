package streamhttp

import (
	"net/http"
	"time"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

// Streams returns a handler that lists every stream with its state, its totals since it was
// last started, and its lanes.
func Streams(supervisor *stream.Supervisor) http.Handler {
	return readOnly(func(w http.ResponseWriter, to reader) {
		var views []streamView
		for _, status := range supervisor.Status() {
			views = append(views, viewOf(status, to))
		}
		respond(w, http.StatusOK, views)
	})
}

type streamView struct {
	Name        string       `json:"name"`
	State       stream.State `json:"state"`
	Since       time.Time    `json:"since"`
	Paused      bool         `json:"paused,omitempty"`
	Error       string       `json:"error,omitempty"`
	SignalError string       `json:"signal_error,omitempty"`
	Copies      []copyView   `json:"copies"`
}

type copyView struct {
	Resubscriptions int         `json:"resubscriptions"`
	LastError       string      `json:"last_error,omitempty"`
	Inputs          []inputView `json:"inputs"`
	Lanes           []laneView  `json:"lanes"`
}

type inputView struct {
	System    string `json:"system,omitempty"`
	Topic     string `json:"topic,omitempty"`
	Group     string `json:"group,omitempty"`
	Received  int64  `json:"received"`
	Processed int64  `json:"processed"`
	Retried   int64  `json:"retried"`
	Skipped   int64  `json:"skipped"`
	Moved     int64  `json:"moved"`
	Failed    int64  `json:"failed"`
	Abandoned int64  `json:"abandoned"`

	Failures []failureView `json:"failures,omitempty"`
}

type failureView struct {
	Step    string        `json:"step,omitempty"`
	Fault   observe.Fault `json:"fault"`
	Outcome string        `json:"outcome"`
	Count   int64         `json:"count"`
}

type laneView struct {
	place
	Lag      *int64  `json:"lag,omitempty"`
	InFlight int64   `json:"in_flight"`
	Age      float64 `json:"age_seconds"`
}

func viewOf(s stream.DefinitionStatus, to reader) streamView {
	view := streamView{
		Name: s.Name, State: s.State, Since: s.Since.UTC(), Paused: s.Paused,
		Error: to.show(text(s.Err)), SignalError: to.show(text(s.SignalErr)), Copies: []copyView{},
	}
	for _, c := range s.Copies {
		v := copyView{Resubscriptions: c.Resubscriptions, LastError: to.show(text(c.LastError)), Inputs: []inputView{}, Lanes: []laneView{}}
		for _, in := range c.Inputs {
			var failures []failureView
			for _, f := range in.Failures {
				failures = append(failures, failureView{f.Step, f.Fault, f.Outcome.String(), f.Count})
			}
			v.Inputs = append(v.Inputs, inputView{
				System: in.System, Topic: in.Topic, Group: in.Group, Received: in.Received, Processed: in.Processed,
				Retried: in.Retried, Skipped: in.Skipped, Moved: in.Moved, Failed: in.Failed, Abandoned: in.Abandoned, Failures: failures,
			})
		}
		for _, lane := range c.Lanes {
			l := laneView{place: placeOf(headOf(lane)), InFlight: lane.InFlight, Age: seconds(lane.Age)}
			if lane.Lag >= 0 {
				l.Lag = &lane.Lag
			}
			v.Lanes = append(v.Lanes, l)
		}
		view.Copies = append(view.Copies, v)
	}
	return view
}
