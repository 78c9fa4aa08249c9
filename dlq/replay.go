package dlq

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/mqtt"
)

// The defaults of a [Replay].
const (
	DefaultRate       = 1000
	DefaultMaxReplays = 3
)

// Letters are sent in batches, and progress is saved after each. These bound a batch, and so
// what a kill can cause to be sent twice.
const (
	batchLetters = 2000
	batchBytes   = 8 << 20
	batchTime    = 100 * time.Millisecond
	// stopGrace is how long the batch on its way may take once the context has ended.
	stopGrace = 5 * time.Second
)

// Replay says which letters to send, and where. The queue, Filter, From, To and ToMQTT make up
// its selection, which is what progress is kept for.
type Replay struct {
	Filter Filter
	// From, if set, has the letters to send in place of the queue's own.
	From *File
	// To is a Kafka topic for all the letters, in which their keys pick the partitions.
	// By default each goes to its first source.
	To string
	// ToMQTT is an MQTT topic for all the letters, in place of To.
	ToMQTT string
	// Kafka is the cluster for a directory's letters that came from Kafka. Without it they are
	// skipped. A topic's letters go to the topic's own cluster.
	Kafka kafka.Config
	// MQTT is the broker for letters that came from MQTT. Without it they are skipped.
	MQTT mqtt.Config
	// Rate is the most letters sent in a second. The default is [DefaultRate], and
	// math.Inf(1) is no limit.
	Rate float64
	// MaxReplays skips a letter that has been replayed this often. The default is [DefaultMaxReplays].
	MaxReplays int
	// Restart forgets the selection's progress, so that every letter is sent again.
	Restart bool
}

// Plan returns what [Queue.Replay] would do now. It writes nothing.
func (q *Queue) Plan(ctx context.Context, r Replay) (Report, error) {
	report, err := q.replay(ctx, r, true)
	return report, cmp.Or(err, ctx.Err())
}

// Replay sends the selected letters that earlier runs of the selection have not, without their
// failure headers and with [HeaderReplayedTo] set and [HeaderReplayCount] raised by one. Those of
// one partition keep their order. They stay in the queue.
//
// Progress is kept beside the letters, and never passes one that was not confirmed. When ctx
// ends, the letters on their way are finished first. A letter that is refused ends the replay.
// With an error, the report still says what was done.
func (q *Queue) Replay(ctx context.Context, r Replay) (Report, error) { return q.replay(ctx, r, false) }

// run is one pass of a replay or a plan.
type run struct {
	*Queue
	tally
	dry          bool
	progressName string
	matcher      *matcher
	dispatcher   *dispatcher
	limiter      *rate.Limiter
	cursors      []*cursor
	meter        func(span int, next int64)

	batch []outgoing // of one cursor
	bytes int
	saved time.Time
}

func (q *Queue) replay(ctx context.Context, r Replay, dry bool) (report Report, err error) {
	n := &run{Queue: q, dry: dry, tally: tally{destinations: map[[2]string]*Destination{}, skips: map[[2]string]*Skip{}}}
	if n.limiter, err = r.check(); err != nil {
		return report, err
	}
	if n.matcher, err = q.matcher(r.Filter); err != nil {
		return report, err
	}
	file, err := q.encodeEdits(ctx, r.From)
	if err != nil {
		return report, err
	}
	if n.dispatcher, err = newDispatcher(q.store, r); err != nil {
		return report, err
	}
	defer n.dispatcher.close()
	if err := n.dispatcher.checkDestination(ctx); err != nil {
		return report, err
	}
	n.progressName = q.store.progressName(n.matcher, r)
	report.ProgressGroup = n.progressName
	if report.Resumed, err = n.open(ctx, r); err == nil {
		err = n.pass(ctx, file)
	}
	report.Letters, report.Destinations, report.Skipped = n.letters, sortedRows(n.destinations), sortedRows(n.skips)
	if c := n.dispatcher.cluster; dry && err == nil && c != nil {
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
	case r.To != "" && r.ToMQTT != "":
		return nil, configError("the letters can go to a Kafka topic or to an MQTT topic, not to both")
	}
	// The burst is also the size of a batch, so that a slow replay holds no letter back.
	burst := max(min(perSecond*batchTime.Seconds(), batchLetters), 1)
	return rate.NewLimiter(rate.Limit(min(perSecond, float64(rate.Inf))), int(burst)), nil
}

// open makes a cursor for each partition. A file counts as partition 0, with its letters
// numbered from 0.
func (n *run) open(ctx context.Context, r Replay) (resumed bool, err error) {
	var stored map[int32]progress
	if !r.Restart {
		if stored, err = n.store.load(ctx, n.progressName); err != nil {
			return false, err
		}
	}
	since := n.matcher.since
	for _, p := range stored {
		for _, w := range p.Windows {
			if w.time().Before(since) {
				since = w.time()
			}
		}
	}
	var spans []span
	if r.From != nil {
		spans = []span{{end: int64(len(r.From.Letters))}}
	} else if spans, err = n.store.spans(ctx, n.matcher, since); err != nil {
		return false, err
	}
	for _, s := range spans {
		old := stored[s.partition]
		if old.Next > s.end { // the log was cut back or made anew, so these are other letters
			old = progress{}
		}
		resumed = resumed || old.Next > 0
		n.cursors = append(n.cursors, newCursor(s, old, n.matcher))
	}
	return resumed, nil
}

func (n *run) pass(ctx context.Context, file *File) error {
	spans := make([]span, len(n.cursors))
	for i, c := range n.cursors {
		spans[i] = c.span
	}
	n.meter = n.Queue.meter(spans)
	// This shows that progress can be saved before anything is sent, and fixes relative times.
	if !n.dry {
		if err := n.store.save(ctx, n.progressName, n.cursors...); err != nil {
			return err
		}
	}
	n.saved = time.Now()
	if file != nil {
		for i := spans[0].start; i < spans[0].end; i++ {
			if err := n.take(ctx, 0, file.Letters[i], i); err != nil {
				return err
			}
		}
		return n.advance(ctx, 0, spans[0].end)
	}
	return n.store.scan(ctx, spans, func(c chunk) error {
		for l := range c.letters {
			if err := n.take(ctx, c.span, l, l.Offset); err != nil {
				return err
			}
		}
		return n.advance(ctx, c.span, c.next)
	})
}

// take deals with the next letter of a cursor.
func (n *run) take(ctx context.Context, cursor int, l Letter, offset int64) error {
	c := n.cursors[cursor]
	if err := n.decodeToMatch(ctx, n.matcher, &l); err != nil {
		return err
	}
	if !c.selects(&l, offset, n.matcher) {
		return nil
	}
	p := outgoing{letter: l, offset: offset}
	switch cause, err := n.dispatcher.address(ctx, &p); {
	case err != nil:
		return err
	case cause != "":
		c.hold(&l, offset)
		n.skipped(&l, cause)
		return nil
	case n.dry:
		n.sent(&p)
		return nil
	}
	if err := n.pace(ctx); err != nil {
		return err
	}
	n.batch, n.bytes = append(n.batch, p), n.bytes+len(l.Key)+len(l.Value)
	if len(n.batch) < n.limiter.Burst() && n.bytes < batchBytes && time.Since(n.saved) < batchTime {
		return nil
	}
	return n.advance(ctx, cursor, offset+1)
}

// pace waits for the next letter's turn. The limiter's own Wait would fail ahead of a deadline.
func (n *run) pace(ctx context.Context) error {
	if delay := n.limiter.Reserve().Delay(); delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// advance sends the batch, and saves that the cursor has come to next, or to the first letter
// that was not confirmed.
func (n *run) advance(ctx context.Context, cursor int, next int64) error {
	c := n.cursors[cursor]
	if err := ctx.Err(); err != nil || n.dry || len(n.batch) == 0 && next < c.end && time.Since(n.saved) < batchTime {
		n.meter(cursor, next)
		return err
	}
	sending, cancel := outlast(ctx)
	defer cancel()
	confirmed, err := n.dispatcher.deliver(sending, n.batch)
	for i := range confirmed {
		n.sent(&n.batch[i])
	}
	if c.at = next; err != nil {
		c.at = n.batch[confirmed].offset
	}
	clear(n.batch)
	n.batch, n.bytes = n.batch[:0], 0
	saving, cancel := outlast(ctx)
	defer cancel()
	err = errors.Join(err, n.store.save(saving, n.progressName, c))
	n.saved = time.Now()
	n.meter(cursor, c.at)
	return err
}

// outlast returns a context that ends stopGrace after ctx does.
func outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })
	return longer, func() { stop(); cancel() }
}
