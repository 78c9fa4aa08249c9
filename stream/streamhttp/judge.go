package streamhttp

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

const (
	idleAfter    = 10 * time.Second // with nothing received for this long, a stream is idle
	budgetMemory = time.Minute      // a budget counts as spent for this long after it was passed over
	minFlood     = 10               // messages given up in a minute; fewer are no flood, whatever their share
	maxErrorText = 1024             // bytes
)

// health is a verdict. From degraded on, a greater one is worse.
type health int

const (
	healthy health = iota
	idle
	paused
	stopped
	degraded
	stalled
	crashLooping
	failed
)

func (h health) MarshalText() ([]byte, error) {
	return []byte([...]string{"ok", "idle", "paused", "stopped", "degraded", "stalled", "crash-looping", "failed"}[h]), nil
}

type streamHealth struct {
	Name     string       `json:"name"`
	State    stream.State `json:"state"`
	Health   health       `json:"health"`
	Findings []finding    `json:"findings,omitempty"`
	Omitted  int          `json:"omitted_findings,omitempty"`
}

// finding is one thing that whoever is on call should know of a stream.
type finding struct {
	Kind   string `json:"kind"`
	Step   string `json:"step,omitempty"`
	Policy string `json:"policy,omitempty"`
	place
	Age      float64 `json:"age_seconds,omitempty"`
	Attempts int     `json:"attempts,omitempty"`
	Count    int64   `json:"count,omitempty"`
	Of       int64   `json:"of,omitempty"`
	Error    string  `json:"error,omitempty"`

	health health
}

// place is a position in a topic. A broker without partitions has only the topic.
type place struct {
	Topic     string `json:"topic,omitempty"`
	Partition *int32 `json:"partition,omitempty"`
	Offset    *int64 `json:"offset,omitempty"`
}

func placeOf(p *alo.Position) place {
	switch {
	case p == nil:
		return place{}
	case p.Partition < 0:
		return place{Topic: p.Topic}
	}
	return place{Topic: p.Topic, Partition: &p.Partition, Offset: &p.Offset}
}

func headOf(lane observe.LaneStatus) *alo.Position {
	return &alo.Position{System: lane.System, Topic: lane.Topic, Partition: lane.Partition, Offset: lane.Head}
}

func (l Limits) judge(s stream.DefinitionStatus) streamHealth {
	var found []finding
	if s.State == stream.StateFailed {
		found = append(found, failure("failed", failed, s.Err))
	}
	if s.SignalErr != nil {
		found = append(found, failure("signal", degraded, s.SignalErr))
	}
	if age := time.Since(s.Since); s.State == stream.StateStarting && age >= l.SlowAfter {
		outage := slices.ContainsFunc(s.Copies, hasProblem) || slices.ContainsFunc(s.Copies, loadsTable) // a restart helps with neither
		found = append(found, finding{Kind: "starting", Age: seconds(age), health: l.byAge(age, outage)})
	}
	hung := l.stopHangs(s)
	if hung {
		found = append(found, finding{Kind: "stopping", Age: seconds(time.Since(s.StoppingSince)), health: stalled})
	}
	found = append(found, l.flood(s.Copies)...)
	active := false
	for _, c := range s.Copies {
		found = append(found, l.inspect(c)...)
		active = active || time.Since(c.LastReceived) < idleAfter ||
			slices.ContainsFunc(c.Lanes, func(lane observe.LaneStatus) bool { return lane.InFlight > 0 || lane.Lag > 0 })
	}
	worst := healthy
	for _, f := range found {
		worst = max(worst, f.health)
	}

	h := streamHealth{Name: s.Name, State: s.State, Findings: mostUseful(found), Omitted: max(len(found)-maxFindings, 0)}
	switch {
	case s.State == stream.StateFailed || s.State == stream.StateStopping && s.Err != nil:
		h.Health = failed
	case hung:
		h.Health = stalled
	case s.Paused:
		h.Health = paused
	case s.State == stream.StateStopping, s.State == stream.StateStopped && s.SignalErr == nil:
		h.Health = stopped
	case worst >= degraded:
		h.Health = worst
	case !active && s.State == stream.StateRunning:
		h.Health = idle
	}
	return h
}

func (l Limits) stopHangs(s stream.DefinitionStatus) bool {
	return !s.StoppingSince.IsZero() && time.Since(s.StoppingSince) >= l.StallAfter
}

// flood returns a finding if the copies together give up too much of their input.
func (l Limits) flood(copies []observe.Status) []finding {
	f := finding{Kind: "flood", health: degraded}
	for _, c := range copies {
		f.Count += c.Recent.GivenUp
		f.Of += c.Recent.Finished
	}
	if f.Count < minFlood || float64(f.Count) < l.FloodShare*float64(f.Of) {
		return nil
	}
	return []finding{f}
}

func hasProblem(c observe.Status) bool { return len(c.Problems) > 0 }

func loadsTable(c observe.Status) bool {
	return slices.ContainsFunc(c.Tables, func(t observe.TableStatus) bool { return t.Loading })
}

// inspectTables returns a finding for each table that is not current.
func inspectTables(c observe.Status) (found []finding) {
	for _, t := range c.Tables {
		f := finding{Kind: "table", place: place{Topic: t.Topic}, Count: t.Lag, Error: text(t.Problem)}
		if t.Problem != nil {
			f.health = degraded
		}
		if t.Loading || t.Lag > 0 || t.Problem != nil {
			found = append(found, f)
		}
	}
	return found
}

// inOutage reports whether every lane of a copy stands still, through no fault of the stream's.
func inOutage(c observe.Status) bool {
	return hasProblem(c) || slices.ContainsFunc(c.Troubles, func(t observe.Trouble) bool { return t.Held && !t.Aside })
}

// inspect returns the findings of one copy.
func (l Limits) inspect(c observe.Status) (found []finding) {
	if c.RecentFailures > 0 {
		f := failure("resubscribed", healthy, c.LastError)
		if f.Count = int64(c.RecentFailures); c.RecentFailures >= l.CrashLoop {
			f.health = crashLooping
		} else if c.Restarting || !c.Started {
			f.health = degraded
		}
		found = append(found, f)
	} else if !c.Started && c.LastError != nil {
		found = append(found, failure("resubscribed", degraded, c.LastError))
	}
	for _, problem := range c.Problems {
		found = append(found, failure("source", degraded, problem))
	}
	found = append(found, l.refusedLogin(c)...)
	found = append(found, inspectTables(c)...)
	for _, b := range c.Budgets {
		if time.Since(b.Last) < budgetMemory {
			found = append(found, finding{Kind: "budget", Step: b.Step, Policy: b.Policy, Count: b.PassedOver, health: degraded})
		}
	}

	if c.Control != nil {
		found = append(found, finding{Kind: "control", place: placeOf(c.Control), health: degraded})
	} else if c.Careful {
		found = append(found, finding{Kind: "careful", health: degraded})
	}

	outage := inOutage(c) || c.Careful
	for _, t := range c.Troubles {
		age := time.Since(t.Since)
		f := finding{
			Kind: "retrying", Step: t.Step, place: placeOf(t.Position), Age: seconds(age),
			Attempts: t.Attempts, Error: text(t.Err), health: l.byAge(age, outage),
		}
		if t.Held {
			f.Kind, f.health = "held", max(f.health, degraded)
		}
		found = append(found, f)
	}
	for _, lane := range c.Lanes {
		head := headOf(lane)
		// An element that is listed above needs no second finding, unless this one is worse.
		listed := slices.ContainsFunc(c.Troubles, func(t observe.Trouble) bool {
			return isHead(t.Position, head) && l.byAge(time.Since(t.Since), outage) >= l.byAge(lane.Age, outage)
		})
		awaitsTurn := c.Careful && lane.Step == ""
		if h := l.byAge(lane.Age, outage); h >= degraded && !listed && !awaitsTurn {
			found = append(found, finding{Kind: "unfinished", Step: lane.Step, place: placeOf(head), Age: seconds(lane.Age), health: h})
		}
		// Neither is a fault in itself. A record that waits may be on a retry topic, and not yet due.
		if lane.ToLoad > 0 {
			found = append(found, finding{Kind: "loading", place: placeOf(head), Count: lane.Loaded, Of: lane.ToLoad})
		} else if lane.Waiting >= l.SlowAfter && !c.Paused {
			found = append(found, finding{Kind: "waiting", place: placeOf(head), Age: seconds(lane.Waiting), Count: lane.Lag})
		}
	}
	return found
}

func isHead(p, head *alo.Position) bool {
	if head.Partition < 0 {
		return p == nil || p.Partition < 0
	}
	return p != nil && *p == *head
}

func (l Limits) byAge(age time.Duration, outage bool) health {
	switch {
	case age >= l.StallAfter && !outage:
		return stalled
	case age >= min(l.SlowAfter, l.StallAfter):
		return degraded
	}
	return healthy
}

// failure returns the finding of an error, with the element that it names.
func failure(kind string, h health, err error) finding {
	f := finding{Kind: kind, Error: text(err), health: h}
	if step, ok := errors.AsType[*stream.StepError](err); ok {
		f.Step, f.place, f.Attempts = step.Step, placeOf(step.Position), step.Attempts
	}
	return f
}

func seconds(d time.Duration) float64 { return d.Round(time.Millisecond).Seconds() }

func text(err error) string {
	if err == nil {
		return ""
	}
	s := fmt.Sprint(err) // survives a nil pointer in the interface
	if len(s) > maxErrorText {
		s = strings.ToValidUTF8(s[:maxErrorText], "") + "…"
	}
	return s
}
