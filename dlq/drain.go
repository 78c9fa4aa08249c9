package dlq

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/letter"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

// DefaultIdle is the default of [Session.Idle].
const DefaultIdle = 3 * time.Second

// HeaderDrainedFrom names the MQTT topic or the queue of a drained message that had no failure headers, as on
// MQTT 3.1.1. Nothing else would say where it came from.
const HeaderDrainedFrom = "x-drained-from"

// Session is an MQTT session in which dead letters wait.
type Session struct {
	// Broker says how to connect, and its ClientID names the session.
	Broker mqtt.Config
	// Idle is how long a connected broker must send nothing for the session to count as empty,
	// since MQTT has no way to ask. The default is [DefaultIdle].
	Idle time.Duration
}

// Drain moves the messages that wait in a session to an endpoint, with their headers as they are,
// and returns how many it moved once the session is empty. Each is acked only after the endpoint
// has confirmed it. After an error the rest are still in the session, which is never deleted.
func Drain(ctx context.Context, from Session, to delegate.Endpoint) (int64, error) {
	messages := mqtt.Receive(from.Broker, mqtt.Subscription{Filters: []string{"#"}, ResumeOnly: true})
	return drain(ctx, messages, from.Idle, to, func(_ *mqtt.Message, m alo.Message) alo.Message { return m })
}

// drain moves messages to an endpoint until none has come for the idle time. toLetter may rewrite each
// source message, to put the broker's own account of its death in failure headers.
func drain[M any](ctx context.Context, messages stream.Stream[M], idle time.Duration, to delegate.Endpoint, toLetter func(M, alo.Message) alo.Message) (int64, error) {
	if idle < 0 {
		return 0, configError("the idle time %v is negative", idle)
	}
	if err := to.Check(ctx); err != nil {
		return 0, err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	watch := &drainWatch{idle: cmp.Or(idle, DefaultIdle), end: stop}
	err := messages.Subscribe(running, func(a alo.Alo[M]) {
		m, _ := a.Source()
		if m = toLetter(a.Value(), m); letter.Parse(m).Dialect == "" {
			m = m.WithHeaders(alo.Header{Key: HeaderDrainedFrom, Value: []byte(m.Topic)})
		}
		to.Send(a.Context(), m, func(err error) {
			if err != nil {
				a.Nack(err)
				return
			}
			watch.moved.Add(1)
			a.Ack()
		})
	}, stream.WithObserver(watch), stream.WithLogger(slog.New(slog.DiscardHandler)))
	return watch.moved.Load(), cmp.Or(err, watch.outage, ctx.Err())
}

// brokersLetter returns the letter for a message that a broker has dead-lettered by itself, and that was found at the given position.
func brokersLetter(f delegate.Failure, reason string, found alo.Position) alo.Message {
	m := delegate.Letter(f, found.Topic, 0)
	for i, h := range delegate.FailureHeaders(m.Headers) {
		if h.Key == delegate.HeaderFailureReason {
			m.Headers[i].Value = []byte(reason)
		}
	}
	m.Position = found
	return m
}

// drainWatch ends a drain whose session is empty, or whose broker stays away.
type drainWatch struct {
	idle   time.Duration
	end    func()
	moved  atomic.Int64
	outage error // set if the broker stayed away
}

func (w *drainWatch) Begin(ctx context.Context, _ observe.Operation) (context.Context, func(alo.Outcome, error)) {
	return ctx, nil
}

func (w *drainWatch) Watch(status func() observe.Status) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { w.poll(ctx, status) })
	return func() { cancel(); watching.Wait() }
}

// poll counts as idle only the time in which the broker is connected and no letter is being written.
func (w *drainWatch) poll(ctx context.Context, status func() observe.Status) {
	const interval = 50 * time.Millisecond
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	// These add up intervals and not the clock's time, which runs on while a process is suspended.
	var idle, away time.Duration
	for moved := int64(0); idle < w.idle; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		s := status()
		idle, away = idle+interval, away+interval
		if len(s.Problems) == 0 {
			away = 0
		} else if away >= patience {
			w.outage = s.Problems[0]
			break
		}
		writing := slices.ContainsFunc(s.Lanes, func(l observe.LaneStatus) bool { return l.InFlight > 0 })
		if now := w.moved.Load(); !s.Started || len(s.Lanes) == 0 || away > 0 || writing || now != moved {
			idle, moved = 0, now
		}
	}
	w.end()
}
