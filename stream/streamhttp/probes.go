package streamhttp

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
)

// Readiness returns a handler that tells whether the process has taken up its work, as a rolling
// deploy wants to know. It answers 503, with the reasons, while a stream is starting, restarting,
// failed or unable to read from its broker, and while none is running or paused, as in a drain.
func Readiness(supervisor *stream.Supervisor) http.Handler {
	return probe(func(to reader) (reasons []string) {
		working := false
		for _, s := range supervisor.Status() {
			switch s.State {
			case stream.StateStarting, stream.StateRestarting, stream.StateFailed:
				reasons = append(reasons, fmt.Sprintf("stream %s: its state is %s", s.Name, s.State))
			case stream.StateRunning, stream.StatePaused:
				working = true
				if i := slices.IndexFunc(s.Copies, hasProblem); i >= 0 {
					reasons = append(reasons, fmt.Sprintf("stream %s: %s", s.Name, to.show(text(s.Copies[i].Problems[0]))))
				}
			}
		}
		if !working && reasons == nil {
			return []string{"no stream is running"}
		}
		return reasons
	})
}

// Liveness returns a handler that answers 503, with the reasons, only for what restarting the
// process can cure: a start or a stop that has hung for StallAfter, a login that has been refused
// for as long, or a stream that has ended in an outage or with an error of unknown cause. It does
// not fail for an outage that a stream waits out, bad data, a mistake in the configuration, a Stop
// policy, or an element that is retried, is held or hangs, since that would come again.
func Liveness(supervisor *stream.Supervisor, limits Limits) http.Handler {
	limits = limits.withDefaults()
	return probe(func(to reader) (reasons []string) {
		for _, s := range supervisor.Status() {
			if reason := limits.reasonToRestart(s, to); reason != "" {
				reasons = append(reasons, fmt.Sprintf("stream %s: %s", s.Name, reason))
			}
		}
		return reasons
	})
}

// reasonToRestart returns "" if a restart would do the stream no good.
func (l Limits) reasonToRestart(s stream.DefinitionStatus, to reader) string {
	switch {
	case s.State == stream.StateFailed && !outlastsRestart(s.Err):
		return "it has failed: " + to.show(text(s.Err))
	case l.stopHangs(s):
		return "its stop hangs"
	case s.Paused, s.State == stream.StateStopping: // a restart would undo what was asked for
		return ""
	case s.State == stream.StateStarting && time.Since(s.Since) >= l.StallAfter && !slices.ContainsFunc(s.Copies, hasProblem):
		return "its start hangs"
	}
	for _, c := range s.Copies {
		if refused := l.refusedLogin(c); refused != nil {
			return "its login is refused: " + to.show(refused[0].Error)
		}
	}
	return ""
}

// outlastsRestart reports whether a new process would meet the same error.
func outlastsRestart(err error) bool {
	return slices.ContainsFunc([]error{stream.ErrConfig, stream.ErrStopped, stream.ErrCrashed, delegate.ErrBadData},
		func(mark error) bool { return errors.Is(err, mark) })
}

// probe answers 200 if there is no reason not to.
func probe(check func(reader) (reasons []string)) http.Handler {
	return readOnly(func(w http.ResponseWriter, to reader) {
		reasons, code := check(to), http.StatusOK
		if len(reasons) > 0 {
			code = http.StatusServiceUnavailable
		}
		respond(w, code, struct {
			OK      bool     `json:"ok"`
			Reasons []string `json:"reasons,omitempty"`
		}{len(reasons) == 0, reasons})
	})
}
