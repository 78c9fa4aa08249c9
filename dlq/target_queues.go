package dlq

import (
	"cmp"
	"context"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

// queueTarget sends letters to the queues of a broker that can say whether a queue exists.
type queueTarget struct {
	// sender is nil if no broker was given. Letters are then skipped for the cause unset, and a
	// destination is refused for lack of what needs names.
	sender interface {
		Endpoint(queue string) delegate.Endpoint
		Close()
	}
	unset Cause
	needs string
	// isMissing reports whether the error of an endpoint's Check says that there is no such queue.
	isMissing func(error) bool

	checked map[string]delegate.Endpoint // by queue; nil for a missing one
}

func (t *queueTarget) close() {
	if t.sender != nil {
		t.sender.Close()
	}
}

func (t *queueTarget) check(ctx context.Context, queue string) error {
	if t.sender == nil {
		return configError("the destination %q needs %s", queue, t.needs)
	}
	exists, err := t.find(ctx, queue)
	if err == nil && !exists {
		return configError("there is no queue %q", queue)
	}
	return err
}

func (t *queueTarget) route(ctx context.Context, p *outgoing) (Cause, error) {
	if t.sender == nil {
		return t.unset, nil
	}
	if exists, err := t.find(ctx, p.topic); err != nil || !exists {
		return MissingTopic, err
	}
	return "", nil
}

// find asks the broker about a queue, once.
func (t *queueTarget) find(ctx context.Context, queue string) (exists bool, _ error) {
	endpoint, known := t.checked[queue]
	if !known {
		endpoint = t.sender.Endpoint(queue)
		if err := endpoint.Check(ctx); t.isMissing(err) {
			endpoint = nil
		} else if err != nil {
			return false, err
		}
		if t.checked == nil {
			t.checked = map[string]delegate.Endpoint{}
		}
		t.checked[queue] = endpoint
	}
	return endpoint != nil, nil
}

func (t *queueTarget) send(ctx context.Context, batch []*outgoing) error {
	return sendToEndpoints(ctx, batch, func(queue string) delegate.Endpoint { return t.checked[queue] })
}

// sendToEndpoints is the send of a target whose broker has an endpoint for each topic.
func sendToEndpoints(ctx context.Context, batch []*outgoing, endpoint func(topic string) delegate.Endpoint) (first error) {
	verdicts := make([]chan error, len(batch))
	for i, p := range batch {
		verdicts[i] = make(chan error, 1)
		m := alo.Message{Key: p.letter.Key, Value: p.letter.Value, Headers: p.headers()}
		endpoint(p.topic).Send(ctx, m, func(err error) { verdicts[i] <- err })
	}
	for i, verdict := range verdicts {
		select {
		case err := <-verdict:
			batch[i].confirmed, first = err == nil, cmp.Or(first, err)
		case <-ctx.Done():
			return cmp.Or(first, ctx.Err())
		}
	}
	return first
}
