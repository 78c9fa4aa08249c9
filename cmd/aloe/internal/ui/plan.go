package ui

import (
	"cmp"
	"context"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/aloestream/aloe/dlq"
)

// plan is what a job would do, with the job that is ready to do it.
type plan struct {
	job
	Options url.Values
	// Takes is how long the rate makes a replay last.
	Takes time.Duration
	// Err is why there is no plan, such as a mistake in the options.
	Err      error
	ReadOnly bool
}

type planPage struct {
	Search search
	Plan   plan
}

// plan shows what a replay or a dismissal of a search would do. It writes nothing.
func (s *Server) plan(p *page) error {
	action := p.r.PathValue("action")
	if action != "replay" && action != "dismiss" {
		return notFound("There is no such page.")
	}
	if p.r.FormValue("again") == "on" { // With the time in its address, the plan leaves out what its job has sent when it is made again.
		p.r.Form.Set("again", time.Now().UTC().Format(time.RFC3339Nano))
		s.redirect(p.w, p.r, link("plan/"+action, p.r.Form))
		return nil
	}
	p.Title = "Plan to " + action
	selected := newSearch("letters", p.r.Form)
	if p.r.Form.Has("ticked") && !selected.values.Has(paramLetter) {
		return mistakef("no letter is ticked")
	}
	filter, err := selected.filter()
	if err != nil {
		return err
	}
	j := job{Replays: action == "replay", Selection: selected.Conditions(), Back: selected.without(paramLetter).Link()}
	j.PlanLink = link("plan/"+action, p.r.Form)
	if back := p.r.FormValue("back"); strings.HasPrefix(back, "letters?") { // the list in which the letters were ticked
		j.Back = back
	}
	return p.show("plan", planPage{selected.At("plan/" + action), p.makePlan(j, filter, nil)})
}

// makePlan completes a job for the letters that a filter selects now, or for those of a file, and keeps it if it has work.
func (p *page) makePlan(j job, filter dlq.Filter, from *dlq.File) plan {
	v := plan{Options: p.r.Form, ReadOnly: p.ReadOnly}
	replay, err := p.replayOptions()
	if err == nil {
		j.Report, err = read(p, func(q *dlq.Queue) (report dlq.Report, err error) {
			if filter, err = q.Pin(p.ctx(), filter); err != nil {
				return report, err
			}
			if !j.Replays {
				planned, err := q.PlanDismiss(p.ctx(), dlq.Dismissal{Filter: filter})
				return dlq.Report{Letters: planned.Letters, Replayed: planned.Replayed}, err
			}
			replay.Filter, replay.From = filter, from
			return q.Plan(p.ctx(), replay)
		})
	}
	if j.Planned, j.run = j.Report.Letters, dismissing(filter); j.Replays {
		j.run, j.Again = replaying(replay), replay.Again
		v.Takes = time.Duration(float64(j.Planned) / cmp.Or(replay.Rate, dlq.DefaultRate) * float64(time.Second))
	}
	if v.job, v.Err = j, err; err != nil {
		p.status = statusOf(err)
	} else if j.Due() > 0 && !p.ReadOnly {
		v.ID = p.jobs.add(j)
	}
	return v
}

func replaying(r dlq.Replay) work {
	return func(ctx context.Context, q *dlq.Queue, note string) (dlq.Report, error) {
		r.Note = note
		return q.Replay(ctx, r)
	}
}

func dismissing(f dlq.Filter) work {
	return func(ctx context.Context, q *dlq.Queue, note string) (dlq.Report, error) {
		done, err := q.Dismiss(ctx, dlq.Dismissal{Filter: f, Note: note})
		return dlq.Report{Letters: done.Letters, Replayed: done.Replayed}, err
	}
}

// destinations has, for each system, the field of a replay that sends all its letters to one place there.
var destinations = map[string]func(*dlq.Replay) *string{
	"Kafka":    func(r *dlq.Replay) *string { return &r.To },
	"MQTT":     func(r *dlq.Replay) *string { return &r.ToMQTT },
	"RabbitMQ": func(r *dlq.Replay) *string { return &r.ToRabbitMQ },
	"SQS":      func(r *dlq.Replay) *string { return &r.ToSQS },
}

// replayOptions reads the form of a plan's options.
func (p *page) replayOptions() (r dlq.Replay, err error) {
	text := func(name string) string { return strings.TrimSpace(p.r.FormValue(name)) }
	r = p.Brokers
	to, known := destinations[cmp.Or(text("system"), "Kafka")]
	if !known {
		return r, mistakef("letters cannot be sent to %q", text("system"))
	}
	*to(&r) = text("to")
	if again := text("again"); again == "on" {
		r.Again = time.Now()
	} else if again != "" && r.Again.UnmarshalText([]byte(again)) != nil {
		return r, mistakef("%q is not a time up to which to send letters again", again)
	}
	if rate := text("rate"); rate != "" {
		n, err := strconv.ParseUint(rate, 10, 32)
		if err != nil {
			return r, mistakef("the rate must be a whole number in plain digits, or 0 for no limit")
		}
		r.Rate = cmp.Or(float64(n), math.Inf(1))
	}
	if most := text("max-replays"); most != "" {
		if r.MaxReplays, err = strconv.Atoi(most); err != nil || r.MaxReplays < 1 {
			return r, mistakef("the most replays of a letter must be a whole number, from 1 up")
		}
	}
	return r, nil
}

// remedies say why letters are skipped, and what to do about it on these pages.
var remedies = map[dlq.Cause]string{
	dlq.UnknownSource: "No source is known. Select them alone, and name a topic to send them to.",
	dlq.MissingTopic:  "The topic does not exist. Create it, or select them alone and name another.",
	dlq.NeedsMQTT:     "They came from MQTT. Start aloe ui with --mqtt-url.",
	dlq.NeedsRabbitMQ: "They came from RabbitMQ. Start aloe ui with --rabbitmq-url.",
	dlq.NeedsSQS:      "They came from SQS. Start aloe ui with --sqs-region.",
	dlq.NeedsKafka:    "They came from Kafka. Start aloe ui with --brokers.",
	dlq.OtherSystem:   "They came from a system that this tool cannot send to. Select them alone, and name a topic.",
	dlq.ReplayCap:     "They have been replayed too often. Raise the most replays of a letter.",
}

func remedy(cause dlq.Cause) string { return cmp.Or(remedies[cause], string(cause)) }
