package dlq

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
)

// target is a system that letters can be replayed to.
type target interface {
	// check fails unless all the letters of a replay can be sent to the topic.
	check(ctx context.Context, topic string) error
	// route finishes the address of a letter that goes to its source, or says why it cannot go there.
	route(ctx context.Context, p *outgoing) (Cause, error)
	// send sends the letters in order, and marks those that are confirmed. The error is that of
	// the first that is not.
	send(ctx context.Context, batch []*outgoing) error
	close()
}

// targets has a replay's target for each system, by the name that a letter's source gives it.
type targets map[string]target

// newTargets connects to nothing yet. For a plan, a target that may not be written to is only a warning.
func (q *Queue) newTargets(r Replay, purpose purpose) (targets, error) {
	broker, err := newMQTTTarget(r)
	if err != nil {
		return nil, err
	}
	rabbit, err := newRabbitMQTarget(r)
	if err != nil {
		broker.close()
		return nil, err
	}
	queues, err := newSQSTarget(r)
	if err != nil {
		broker.close()
		rabbit.close()
		return nil, err
	}
	return targets{systemKafka: q.newKafkaTarget(r, purpose), systemMQTT: broker, systemRabbitMQ: rabbit, systemSQS: queues}, nil
}

// destination returns where the replay sends all its letters. Its topic is empty if each goes to its source.
func (r Replay) destination() (to destination, _ error) {
	for _, named := range []destination{{systemKafka, r.To}, {systemMQTT, r.ToMQTT}, {systemRabbitMQ, r.ToRabbitMQ}, {systemSQS, r.ToSQS}} {
		if named.topic != "" && to.topic != "" {
			return to, configError("the letters can go to %s or to %s, not to both", to.system, named.system)
		} else if named.topic != "" {
			to = named
		}
	}
	return to, nil
}

func (ts targets) close() {
	for _, t := range ts {
		t.close()
	}
}

// route finishes the address of a letter that goes to its source, or says why it cannot go there.
func (ts targets) route(ctx context.Context, p *outgoing) (Cause, error) {
	switch t := ts[p.system]; {
	case p.topic == "":
		return UnknownSource, nil
	case t == nil:
		return OtherSystem, nil
	default:
		return t.route(ctx, p)
	}
}

// send gives each stretch of the batch to the target of its system, and stops at a failure.
func (ts targets) send(ctx context.Context, batch []*outgoing) error {
	for len(batch) > 0 {
		stretch := batch
		if i := slices.IndexFunc(batch, func(p *outgoing) bool { return p.system != batch[0].system }); i > 0 {
			stretch = batch[:i]
		}
		err := ts[stretch[0].system].send(ctx, stretch)
		if i := slices.IndexFunc(stretch, func(p *outgoing) bool { return !p.confirmed }); i >= 0 {
			return fmt.Errorf("send the letter at %v: %w", IDOf(stretch[i].letter), cmp.Or(err, ctx.Err(), io.ErrShortWrite))
		}
		batch = batch[len(stretch):]
	}
	return nil
}
