package dlq

import (
	"cmp"
	"context"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/aloestream/aloe/dlq/internal/ledger"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/sqs"
)

// The defaults of a [Replay].
const (
	DefaultRate       = 1000
	DefaultMaxReplays = 3
)

// Letters are sent in batches, and their states are stored after each. These bound a batch, and
// so what a kill can cause to be sent twice.
const (
	batchLetters = 2000
	batchBytes   = 8 << 20
	batchTime    = 100 * time.Millisecond
)

// Replay says which letters to send, and where.
type Replay struct {
	// Filter selects the letters. Dismissed ones are sent only if its State asks for them.
	Filter Filter
	// From, if set, has the letters to send in place of the queue's own. One that was exported
	// from the queue shares the state of the queue's letter, however it has been edited.
	From *File
	// To is a Kafka topic for all the letters, in which their keys pick the partitions.
	// By default each goes to its first source.
	To string
	// ToMQTT is an MQTT topic for all the letters, in place of To.
	ToMQTT string
	// ToRabbitMQ is a RabbitMQ queue for all the letters, in place of To.
	ToRabbitMQ string
	// ToSQS is an SQS queue for all the letters, in place of To.
	ToSQS string
	// Kafka is the cluster for a directory's letters that came from Kafka. Without it they are
	// skipped. A topic's letters go to the topic's own cluster.
	Kafka kafka.Config
	// MQTT is the broker for letters that came from MQTT. Without it they are skipped.
	MQTT mqtt.Config
	// RabbitMQ is the broker for letters that came from RabbitMQ. Without it they are skipped.
	RabbitMQ rabbitmq.Config
	// SQS is for letters that came from SQS. They are skipped unless it has a setting, such as its Region.
	SQS sqs.Config
	// Rate is the most letters sent in a second. The default is [DefaultRate], and
	// math.Inf(1) is no limit.
	Rate float64
	// MaxReplays skips a letter that has been replayed this often. The default is [DefaultMaxReplays].
	MaxReplays int
	// Again, unless zero, also sends the letters that were last replayed at or before this time,
	// which is usually now and may not be later. A replay with the same time goes on where this one stopped.
	Again time.Time
	// Note is kept with the letters' states.
	Note string
}

// Plan returns what [Queue.Replay] would do now. It writes nothing, and needs only the right to read.
func (q *Queue) Plan(ctx context.Context, r Replay) (Report, error) {
	report, err := q.replay(ctx, r, toPlan)
	return report, cmp.Or(err, ctx.Err())
}

// Replay sends the selected letters that are open, without their failure headers and with
// [HeaderReplayedTo] set and [HeaderReplayCount] raised by one. Those of one partition keep their
// order. Of several letters that hold one source message, only the first is sent.
//
// A letter becomes replayed once it is confirmed, and stays in the queue. Replays that run at once
// take turns, and send no letter twice. When ctx ends, the letters on their way are finished first.
// A letter that is refused ends the replay. With an error, the report still says what was done.
func (q *Queue) Replay(ctx context.Context, r Replay) (Report, error) {
	return q.replay(ctx, r, toWrite)
}

// run is one pass of a replay or a plan.
type run struct {
	*view
	tally
	replay  Replay
	to      destination
	targets targets
	limiter *rate.Limiter

	batch []*outgoing
	bytes int
	began time.Time // when the batch got its first letter
}

func (q *Queue) replay(ctx context.Context, r Replay, purpose purpose) (_ Report, err error) {
	n := &run{replay: r, tally: newTally()}
	if n.limiter, err = r.check(); err != nil {
		return Report{}, err
	}
	if n.to, err = r.destination(); err != nil {
		return Report{}, err
	}
	// What this replay sends must count as later than Again, and a state's time is in milliseconds.
	if err := pause(ctx, time.Until(r.Again.Truncate(time.Millisecond).Add(time.Millisecond))); err != nil {
		return Report{}, err
	}
	file, err := q.encodeEdits(ctx, r.From)
	if err != nil {
		return Report{}, err
	}
	if n.targets, err = q.newTargets(r, purpose); err != nil {
		return Report{}, err
	}
	defer n.targets.close()
	if n.to.topic != "" {
		if err := n.targets[n.to.system].check(ctx, n.to.topic); err != nil {
			return Report{}, err
		}
	}
	if n.view, err = q.viewToChange(ctx, r, &states{purpose: purpose, sent: fingerprints{}, again: r.Again}); err != nil {
		return Report{}, err
	}
	if file != nil {
		err = n.passFile(ctx, file)
	} else {
		err = n.passQueue(ctx)
	}
	report := n.report()
	if c := n.targets[systemKafka].(*kafkaTarget).cluster; purpose == toPlan && err == nil && c != nil {
		if err := c.findReaders(ctx, report.Destinations); err != nil {
			report.GroupsError = err.Error()
		}
	}
	return report, err
}

func (r Replay) check() (*rate.Limiter, error) {
	perSecond := cmp.Or(r.Rate, DefaultRate)
	switch {
	case perSecond < 0 || math.IsNaN(perSecond):
		return nil, configError("the rate %v is not positive", r.Rate)
	case r.MaxReplays < 0:
		return nil, configError("the cap of %d replays is negative", r.MaxReplays)
	case time.Until(r.Again) > 0:
		return nil, configError("the time %s is yet to come, so each run would send the same letters again", r.Again.UTC().Format(time.RFC3339))
	}
	// The burst is also the size of a batch, so that a slow replay holds no letter back.
	burst := max(min(perSecond*batchTime.Seconds(), batchLetters), 1)
	return rate.NewLimiter(rate.Limit(min(perSecond, float64(rate.Inf))), int(burst)), checkNote(r.Note)
}

func (n *run) passQueue(ctx context.Context) error {
	meter := n.meter(n.spans)
	var l Letter
	err := n.store.scan(ctx, n.spans, func(c chunk) error {
		for l = range c.letters {
			if ok, err := n.selects(ctx, &l); err != nil {
				return err
			} else if !ok {
				continue
			}
			if sent, err := n.take(ctx, fromQueue(&l)); err != nil {
				return err
			} else if sent {
				meter(c.span, l.Offset+1)
			}
		}
		meter(c.span, c.next)
		if time.Since(n.began) < batchTime && c.next < n.spans[c.span].end {
			return ctx.Err()
		}
		return n.flush(ctx)
	})
	if err != nil && ctx.Err() == nil && len(n.batch) > 0 { // The letters before a damaged line still go.
		return cmp.Or(n.flush(ctx), err)
	}
	return err
}

func (n *run) passFile(ctx context.Context, file *File) error {
	letters, err := n.fromFile(ctx, file)
	if err == nil {
		err = n.migrateFile(ctx, letters)
	}
	if err != nil {
		return err
	}
	meter := n.meter([]span{{end: int64(len(letters))}})
	for i, p := range letters {
		if ok, err := n.selects(ctx, &p.letter); err != nil {
			return err
		} else if !ok {
			continue
		}
		if sent, err := n.take(ctx, p); err != nil {
			return err
		} else if sent {
			meter(0, int64(i+1))
		}
	}
	if err := n.flush(ctx); err != nil {
		return err
	}
	meter(0, int64(len(letters)))
	return nil
}

// take adds a selected letter to the batch if it is to be sent, and reports whether it then sent the batch.
func (n *run) take(ctx context.Context, p *outgoing) (sent bool, _ error) {
	if !n.wants(p) {
		return false, nil
	}
	switch cause, err := n.address(ctx, p); {
	case err != nil:
		return false, err
	case cause != "":
		n.skipped(&p.letter, cause)
		return false, nil
	}
	if len(n.batch) == 0 {
		n.began = time.Now()
	}
	if n.states.purpose == toWrite {
		if err := pause(ctx, n.limiter.Reserve().Delay()); err != nil { // The limiter's own Wait would fail ahead of a deadline.
			return false, err
		}
	}
	n.batch, n.bytes = append(n.batch, p), n.bytes+len(p.letter.Key)+len(p.letter.Value)
	if len(n.batch) < n.limiter.Burst() && n.bytes < batchBytes && time.Since(n.began) < batchTime {
		return false, nil
	}
	return true, n.flush(ctx)
}

// wants reports whether the letter's state lets it be sent, and counts a closed letter that stays unsent.
func (n *run) wants(p *outgoing) bool {
	status, selected, again := p.status(n.states), n.matcher.State, n.replay.Again
	switch {
	case p.repeated:
		n.duplicates++
	case status.State == StateOpen || status.State == StateDismissed && selected.Includes(StateDismissed):
		return selected.Includes(status.State)
	case status.State == StateDismissed:
		n.dismissed++
	case !again.IsZero() && !status.Time.After(again) && selected != StateDismissed:
		return true
	default:
		n.replayed++
	}
	return false
}

// address fills in where p goes, or says why it goes nowhere.
func (n *run) address(ctx context.Context, p *outgoing) (Cause, error) {
	switch p.aim(n.to); {
	case p.letter.Replays >= cmp.Or(n.replay.MaxReplays, DefaultMaxReplays):
		return ReplayCap, nil
	case n.to.topic != "":
		return "", nil
	}
	return n.targets.route(ctx, p)
}

// flush sends the letters of the batch that nobody has closed meanwhile, and stores their states.
func (n *run) flush(ctx context.Context) error {
	if len(n.batch) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	batch := n.batch
	n.batch, n.bytes = nil, 0
	err := n.states.update(ctx, func(changes *ledger.Changes) error {
		var send, duplicates []*outgoing
		inBatch := fingerprints{}
		for _, p := range batch {
			if !n.wants(p) {
				continue
			}
			if p.duplicate = n.states.sent.hasAny(p.messages...) || inBatch.hasAny(p.messages...); p.duplicate {
				duplicates = append(duplicates, p)
			} else {
				send = append(send, p)
				inBatch.add(p.messages...)
			}
		}
		err := n.send(ctx, send)
		status := Status{State: StateReplayed, Time: changeTime(), Note: n.replay.Note}
		for _, p := range send {
			if p.confirmed {
				n.states.sent.add(p.messages...)
				p.record(changes, status)
				n.sent(p)
			}
		}
		for _, p := range duplicates {
			if n.states.sent.hasAny(p.messages...) { // Otherwise its twin has failed, and it stays open.
				p.record(changes, status)
				n.duplicates++
			}
		}
		return err
	})
	n.closed(n.letters + n.duplicates)
	return err
}

func (n *run) send(ctx context.Context, batch []*outgoing) error {
	if n.states.purpose == toPlan {
		for _, p := range batch {
			p.confirmed = true
		}
		return nil
	}
	sending, cancel := outlast(ctx)
	defer cancel()
	return n.targets.send(sending, batch)
}
