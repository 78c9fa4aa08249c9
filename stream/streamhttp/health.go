// Package streamhttp has the HTTP handlers that show and control a [stream.Supervisor].
// It opens no listener: mount them on a server of your own.
//
// Every response is JSON, and names streams, steps and topics. An error may quote a payload or a
// password, so its text is shown only to requests that come from the same machine, over loopback and
// through no proxy, and to those that [ShowErrors] or [Control] allows.
package streamhttp

import (
	"cmp"
	"encoding/json"
	"net/http"
	"time"

	"github.com/aloestream/aloe/stream"
)

// Limits say when a stream counts as unwell. A field that is not positive has its default.
type Limits struct {
	// SlowAfter is how long an element may be its lane's oldest unfinished one before the
	// stream is degraded. The default is 10 s.
	SlowAfter time.Duration
	// StallAfter is the same for stalled, and also bounds a start and a stop. The default is 1 min.
	// Keep both above the longest wait of a batch and the longest backoff that you expect,
	// and this one above the grace period.
	StallAfter time.Duration
	// CrashLoop is how many subscriptions must fail, with no period of healthy running
	// between them, for the stream to be crash-looping. The default is 3.
	CrashLoop int
	// FloodShare is the share of the last minute's messages that must have been moved or skipped
	// for the stream to be degraded. Fewer than 10 such messages are never a flood. The default
	// is 0.25, and more than 1 turns the check off.
	FloodShare float64
}

func (l Limits) withDefaults() Limits {
	return Limits{
		SlowAfter:  cmp.Or(max(l.SlowAfter, 0), 10*time.Second),
		StallAfter: cmp.Or(max(l.StallAfter, 0), time.Minute),
		CrashLoop:  cmp.Or(max(l.CrashLoop, 0), 3),
		FloodShare: cmp.Or(max(l.FloodShare, 0), 0.25),
	}
}

// Health returns a handler that judges every stream and names whatever is stuck. It answers
// 503 if any is stalled, crash-looping or failed, and otherwise 200: a degraded stream waits
// for something that restarting the process would not mend. It is meant for people and alerts;
// an orchestrator should ask [Readiness] and [Liveness].
func Health(supervisor *stream.Supervisor, limits Limits) http.Handler {
	limits = limits.withDefaults()
	return readOnly(func(w http.ResponseWriter, to reader) {
		var report struct {
			Health  health         `json:"health"`
			Streams []streamHealth `json:"streams"`
		}
		for _, status := range supervisor.Status() {
			judged := limits.judge(status)
			for i, f := range judged.Findings {
				judged.Findings[i].Error = to.show(f.Error)
			}
			report.Streams = append(report.Streams, judged)
			if judged.Health >= degraded {
				report.Health = max(report.Health, judged.Health)
			}
		}
		code := http.StatusOK
		if report.Health >= stalled {
			code = http.StatusServiceUnavailable
		}
		respond(w, code, report)
	})
}

func readOnly(serve func(http.ResponseWriter, reader)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			refuse(w, http.StatusMethodNotAllowed, "use GET")
			return
		}
		serve(w, readerOf(r))
	})
}

func respond(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(code)
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(body) // the client has gone
}

func refuse(w http.ResponseWriter, code int, why string) {
	respond(w, code, map[string]string{"error": why})
}
