package streamhttp

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

const (
	// commandWait is how long a request waits for its command, which then goes on without it.
	commandWait = 5 * time.Second
	// maxBody has room for the longest MQTT topic, escaped.
	maxBody = 512 << 10
)

var errBadPosition = errors.New(`the body must be JSON with a "topic" and, where the broker has them, a "partition" and an "offset"`)

// Control returns a handler for POST requests whose path ends in NAME/start, NAME/stop,
// NAME/pause, NAME/resume or NAME/evict. It refuses the cross-origin requests of browsers, and any
// request for which authorize does not return true. authorize must not be nil.
//
// An eviction's body names the element as a finding of [Health] does, such as
// {"topic": "orders", "partition": 1, "offset": 297}. See [stream.Supervisor.Evict].
//
// It answers with the stream as [Streams] shows it: 200 once the command has taken effect,
// or 202 if it is still under way after 5 s.
func Control(supervisor *stream.Supervisor, authorize func(r *http.Request, name, command string) bool) (http.Handler, error) {
	if supervisor == nil || authorize == nil {
		return nil, fmt.Errorf("%w: Control needs a supervisor, and a function that authorises each request", stream.ErrConfig)
	}
	commands := map[string]func(r *http.Request, name string) error{
		"start":  func(r *http.Request, name string) error { return supervisor.Start(r.Context(), name) },
		"stop":   func(r *http.Request, name string) error { return supervisor.Stop(r.Context(), name) },
		"pause":  func(_ *http.Request, name string) error { return supervisor.Pause(name) },
		"resume": func(_ *http.Request, name string) error { return supervisor.Resume(name) },
		"evict": func(r *http.Request, name string) error {
			at, err := readPosition(r.Body)
			if err != nil {
				return err
			}
			if at.Partition < 0 && readsOnlyPartitions(supervisor, name) {
				return fmt.Errorf("%w; this stream's broker has them", errBadPosition)
			}
			return supervisor.Evict(r.Context(), name, at)
		},
	}
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		dir, command := path.Split(r.URL.Path)
		name := path.Base(dir)
		switch {
		case r.Method != http.MethodPost:
			w.Header().Set("Allow", http.MethodPost)
			refuse(w, http.StatusMethodNotAllowed, "use POST")
		case origins.Check(r) != nil:
			refuse(w, http.StatusForbidden, "cross-origin requests are refused")
		case commands[command] == nil:
			refuse(w, http.StatusNotFound, "the path must end in NAME/start, NAME/stop, NAME/pause, NAME/resume or NAME/evict")
		case !authorize(r, name, command):
			refuse(w, http.StatusForbidden, "not authorised")
		default:
			ctx, cancel := context.WithTimeout(r.Context(), commandWait)
			defer cancel()
			answer(ctx, w, supervisor, name, commands[command](r.WithContext(ctx), name))
		}
	}), nil
}

// BearerToken returns a function for [Control] that authorises every command of a request with
// the header "Authorization: Bearer TOKEN". An empty token authorises nothing.
func BearerToken(token string) func(r *http.Request, name, command string) bool {
	return func(r *http.Request, _, _ string) bool {
		return token != "" && subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) == 1
	}
}

// readPosition is the reverse of [placeOf]. It assumes no partition or offset that was left out,
// since that could name another element.
func readPosition(body io.Reader) (alo.Position, error) {
	var p place
	data, err := io.ReadAll(io.LimitReader(body, maxBody))
	if err == nil {
		err = json.Unmarshal(data, &p)
	}
	switch {
	case err != nil:
		return alo.Position{}, fmt.Errorf("%w: %w", errBadPosition, err)
	case p.Topic != "" && p.Partition == nil && p.Offset == nil:
		return alo.Position{Topic: p.Topic, Partition: -1, Offset: -1}, nil
	case p.Topic == "" || p.Partition == nil || p.Offset == nil || *p.Partition < 0 || *p.Offset < 0:
		return alo.Position{}, errBadPosition
	}
	return alo.Position{Topic: p.Topic, Partition: *p.Partition, Offset: *p.Offset}, nil
}

// readsOnlyPartitions reports whether the stream has lanes, and all of them are partitions.
func readsOnlyPartitions(supervisor *stream.Supervisor, name string) bool {
	var lanes []observe.LaneStatus
	for _, status := range supervisor.Status() {
		for _, c := range status.Copies {
			if status.Name == name {
				lanes = append(lanes, c.Lanes...)
			}
		}
	}
	return len(lanes) > 0 && !slices.ContainsFunc(lanes, func(l observe.LaneStatus) bool { return l.Partition < 0 })
}

func answer(ctx context.Context, w http.ResponseWriter, supervisor *stream.Supervisor, name string, err error) {
	code := http.StatusInternalServerError
	switch {
	case err == nil:
		code = http.StatusOK
	case errors.Is(err, errBadPosition):
		code = http.StatusBadRequest
	case errors.Is(err, stream.ErrUnknownDefinition), errors.Is(err, stream.ErrNoSuchElement):
		code = http.StatusNotFound
	case errors.Is(err, stream.ErrNotRunning):
		code = http.StatusConflict
	case errors.Is(err, stream.ErrEvictionRefused):
		code = http.StatusUnprocessableEntity
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		code = http.StatusAccepted
	}
	if code >= http.StatusBadRequest {
		refuse(w, code, text(err))
		return
	}
	for _, status := range supervisor.Status() {
		if status.Name == name {
			respond(w, code, viewOf(status, reader{seesErrors: true}))
		}
	}
}
