package dlq

import (
	"context"

	"github.com/aloestream/aloe/mqtt"
)

// mqttTarget sends letters to the broker of Replay.MQTT.
type mqttTarget struct {
	sender  *mqtt.Sender // nil if no broker was given
	reached bool
}

func newMQTTTarget(r Replay) (t *mqttTarget, err error) {
	if t = new(mqttTarget); r.MQTT.URL != "" {
		t.sender, err = mqtt.NewSender(r.MQTT)
	}
	return t, err
}

func (t *mqttTarget) close() {
	if t.sender != nil {
		t.sender.Close()
	}
}

func (t *mqttTarget) check(ctx context.Context, topic string) error {
	if t.sender == nil {
		return configError("the destination %q is an MQTT topic, and needs Config.URL", topic)
	}
	return t.sender.Endpoint(topic).Check(ctx)
}

func (t *mqttTarget) route(ctx context.Context, p *outgoing) (Cause, error) {
	switch {
	case t.sender == nil:
		return NeedsMQTT, nil
	case t.reached:
		return "", nil
	}
	t.reached = true
	return "", t.check(ctx, p.topic)
}

func (t *mqttTarget) send(ctx context.Context, batch []*outgoing) error {
	return sendToEndpoints(ctx, batch, t.sender.Endpoint)
}
