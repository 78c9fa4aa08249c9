package mqtt

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/aloestream/aloe/mqtt/internal/session"
)

// A session keeps a filter until its client unsubscribes, and MQTT cannot list a session's filters.
// So a receiver keeps that list in a file beside its crash notes.

const filterListVersion = 1

// filterList is the content of that file: the filters that the session may have.
type filterList struct {
	Version int      `json:"version"`
	Filters []string `json:"filters"`
}

func (f sessionFiles) readFilters() ([]string, error) {
	stored, err := f.files.ReadFile(f.filters)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var list filterList
	if err := json.Unmarshal(stored, &list); err != nil {
		return nil, err
	}
	if list.Version != filterListVersion {
		return nil, fmt.Errorf("the list has the unknown version %d", list.Version)
	}
	return slices.DeleteFunc(list.Filters, func(filter string) bool { return checkFilter(filter) != nil }), nil
}

func (f sessionFiles) writeFilters(filters []string) error {
	content, err := json.Marshal(filterList{filterListVersion, filters})
	if err != nil {
		return err
	}
	return f.files.WriteFile(f.filters, content)
}

// removeOldFilters brings the list up to date, and unsubscribes from the filters that the program no longer has.
// A filter leaves the list only when the broker has confirmed that. It returns once they are gone or the connection is.
func (in *inbox) removeOldFilters(stop <-chan struct{}) {
	files, wanted := in.sessionFiles, in.subscription.Filters
	if files.files == nil || in.subscription.ResumeOnly || in.state.filtersSettled.Load() {
		return
	}
	listed, err := files.readFilters()
	if err != nil {
		in.out.Log(slog.LevelWarn, "could not read the list of the MQTT session's filters, so it starts afresh", slog.Any("error", err))
	}
	list := func(old []string) {
		if now := slices.Concat(wanted, old); !slices.Equal(now, listed) {
			if err := files.writeFilters(now); err != nil {
				in.out.Log(slog.LevelWarn, "could not store the list of the MQTT session's filters", slog.Any("error", err))
			}
			listed = now
		}
	}
	old := slices.DeleteFunc(slices.Clone(listed), func(filter string) bool { return slices.Contains(wanted, filter) })
	list(old)
	if !in.awaitGrant(stop) { // if the broker refuses a new filter, the old one must go on collecting the messages
		return
	}
	// A broker that objects may hang up, so each Run tries only once.
	in.state.filtersSettled.Store(true)
	list(slices.DeleteFunc(slices.Clone(old), func(filter string) bool {
		err := in.unsubscribe(stop, filter)
		if err == nil {
			in.out.Log(slog.LevelInfo, "unsubscribed from a filter that the subscription no longer has", slog.String("filter", filter))
		} else {
			in.out.Log(slog.LevelWarn, "could not unsubscribe from an old filter; the next run tries again", slog.String("filter", filter), slog.Any("error", err))
		}
		return err == nil
	}))
}

// awaitGrant reports whether the session has the wanted filters. Their SUBACK may be behind a backlog.
func (in *inbox) awaitGrant(stop <-chan struct{}) bool {
	if in.state.subscribed.Load() {
		return true
	}
	select {
	case <-in.granted:
		return true
	case <-in.conn.Alive.Done():
	case <-stop:
	}
	return false
}

var errUnanswered = errors.New("the connection or the stream ended before the answer")

func (in *inbox) unsubscribe(stop <-chan struct{}, filter string) error {
	if err := in.server.Unsubscribe(in.conn, filter); err != nil {
		return err
	}
	select {
	case answer := <-in.unsubacks:
		return in.server.CheckUnsuback(answer)
	case <-in.conn.Alive.Done():
	case <-stop:
	}
	return errUnanswered
}

// unsubscribed takes an UNSUBACK from the connection's reader.
func (in *inbox) unsubscribed(p session.Packet) {
	select {
	case in.unsubacks <- p:
	default:
	}
}
