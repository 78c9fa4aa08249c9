package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

const deliveryTimeout = 30 * time.Second

// outgoing is a letter on its way.
type outgoing struct {
	letter Letter
	offset int64 // its place in its cursor's span

	system, topic string
	partition     int32 // -1 lets the key pick
	repartitioned bool
}

// dispatcher finds where letters go, and sends them there.
type dispatcher struct {
	replay Replay

	cluster     *cluster // nil for a directory, until a letter is to go to Kafka
	ownsCluster bool
	kafka       *kafka.Sender  // nil until a letter is to go to Kafka
	partitions  map[string]int // by topic; 0 if it is missing

	mqtt        *mqtt.Sender // nil if no broker was given
	mqttReached bool
}

func newDispatcher(from store, r Replay) (_ *dispatcher, err error) {
	d := &dispatcher{replay: r, partitions: map[string]int{}}
	if t, ok := from.(*topicStore); ok {
		if r.To == t.topic {
			return nil, configError("the destination %q is the dead-letter topic itself", r.To)
		}
		d.cluster = t.cluster
	}
	if r.MQTT.URL != "" {
		d.mqtt, err = mqtt.NewSender(r.MQTT)
	}
	return d, err
}

func (d *dispatcher) close() {
	if d.kafka != nil {
		d.kafka.Close()
	}
	if d.ownsCluster {
		d.cluster.close()
	}
	if d.mqtt != nil {
		d.mqtt.Close()
	}
}

func (d *dispatcher) hasKafka() bool { return d.cluster != nil || len(d.replay.Kafka.Brokers) > 0 }

// connectKafka is called for the first letter that goes to Kafka, so that a directory of letters
// from MQTT needs no cluster even if one is configured.
func (d *dispatcher) connectKafka(ctx context.Context) (err error) {
	if d.cluster == nil {
		if d.cluster, err = dial(ctx, d.replay.Kafka); err != nil {
			return err
		}
		d.ownsCluster = true
	}
	config := d.cluster.config
	config.Options = append([]kgo.Opt{kgo.RecordDeliveryTimeout(deliveryTimeout)}, config.Options...)
	d.kafka, err = kafka.NewSender(config)
	return err
}

// checkDestination fails if the replay names a topic for all the letters, and cannot send to it.
func (d *dispatcher) checkDestination(ctx context.Context) error {
	switch r := d.replay; {
	case r.ToMQTT != "" && d.mqtt == nil:
		return configError("the destination %q is an MQTT topic, and needs Config.URL", r.ToMQTT)
	case r.ToMQTT != "":
		return d.mqtt.Endpoint(r.ToMQTT).Check(ctx)
	case r.To != "" && !d.hasKafka():
		return configError("the destination %q is a Kafka topic, and needs Config.Brokers", r.To)
	case r.To != "":
		if partitions, err := d.partitionsOf(ctx, r.To); err != nil || partitions == 0 {
			return cmp.Or[error](err, missingTopicError(r.To))
		}
	}
	return nil
}

// address fills in where p goes, or says why it goes nowhere. Letters of one class all get
// the same cause.
func (d *dispatcher) address(ctx context.Context, p *outgoing) (Cause, error) {
	source := p.letter.Source
	p.system, p.topic, p.partition = source.System, source.Topic, -1
	switch {
	case p.letter.Replays >= cmp.Or(d.replay.MaxReplays, DefaultMaxReplays):
		return ReplayCap, nil
	case d.replay.To != "":
		p.system, p.topic = systemKafka, d.replay.To
		return "", nil
	case d.replay.ToMQTT != "":
		p.system, p.topic = systemMQTT, d.replay.ToMQTT
		return "", nil
	case source.Topic == "":
		return UnknownSource, nil
	case source.System == systemMQTT && d.mqtt == nil:
		return NeedsMQTT, nil
	case source.System == systemMQTT:
		if d.mqttReached {
			return "", nil
		}
		d.mqttReached = true
		return "", d.mqtt.Endpoint(source.Topic).Check(ctx)
	case source.System != systemKafka:
		return OtherSystem, nil
	case !d.hasKafka():
		return NeedsKafka, nil
	}
	n, err := d.partitionsOf(ctx, source.Topic)
	if err != nil || n == 0 {
		return MissingTopic, err
	}
	if p.repartitioned = source.Partition < 0 || int(source.Partition) >= n; !p.repartitioned {
		p.partition = source.Partition
	}
	return "", nil
}

// partitionsOf returns 0 for a missing topic, and an error for one that may not be written to.
func (d *dispatcher) partitionsOf(ctx context.Context, topic string) (int, error) {
	if n, ok := d.partitions[topic]; ok {
		return n, nil
	}
	if d.kafka == nil {
		if err := d.connectKafka(ctx); err != nil {
			return 0, err
		}
	}
	metadata, err := d.cluster.describe(ctx, topic)
	switch {
	case err == nil:
		err = d.kafka.CheckTopic(ctx, topic)
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		metadata.Partitions, err = nil, nil
	}
	if err == nil {
		d.partitions[topic] = len(metadata.Partitions)
	}
	return len(metadata.Partitions), err
}

// deliver sends the batch, and returns how many from the first on were confirmed.
func (d *dispatcher) deliver(ctx context.Context, batch []outgoing) (confirmed int, err error) {
	for confirmed < len(batch) {
		run := batch[confirmed:]
		if i := slices.IndexFunc(run, func(p outgoing) bool { return p.system != run[0].system }); i > 0 {
			run = run[:i]
		}
		send := d.toKafka
		if run[0].system == systemMQTT {
			send = d.toMQTT
		}
		n, err := send(ctx, run)
		if confirmed += n; n < len(run) {
			l := run[n].letter
			return confirmed, fmt.Errorf("send the letter at %d:%d: %w", l.Partition, l.Offset, cmp.Or(err, ctx.Err(), io.ErrShortWrite))
		}
	}
	return confirmed, nil
}

func (d *dispatcher) toKafka(ctx context.Context, batch []outgoing) (confirmed int, err error) {
	acked := make([]atomic.Bool, len(batch))
	elements := make([]alo.Alo[outgoing], len(batch))
	for i, p := range batch {
		elements[i] = alo.New(p, func() { acked[i].Store(true) }, func(error) {})
	}
	err = kafka.Send(stream.FromAlos(elements...), d.kafka, toRecord).
		Run(ctx, stream.WithLogger(slog.New(slog.DiscardHandler)), stream.WithGrace(time.Second))
	if step, ok := errors.AsType[*stream.StepError](err); ok {
		err = step.Err
	}
	for confirmed < len(acked) && acked[confirmed].Load() {
		confirmed++
	}
	return confirmed, err
}

func toRecord(p outgoing) (*kafka.Record, error) {
	r := &kafka.Record{Topic: p.topic, Key: p.letter.Key, Value: p.letter.Value}
	for _, h := range replayHeaders(&p.letter, p.topic) {
		r.Headers = append(r.Headers, kgo.RecordHeader(h))
	}
	if p.partition >= 0 {
		r = kafka.ToPartition(r, p.partition)
	}
	return r, nil
}

func (d *dispatcher) toMQTT(ctx context.Context, batch []outgoing) (confirmed int, err error) {
	verdicts := make([]chan error, len(batch))
	for i, p := range batch {
		verdicts[i] = make(chan error, 1)
		m := alo.Message{Key: p.letter.Key, Value: p.letter.Value, Headers: replayHeaders(&p.letter, p.topic)}
		d.mqtt.Endpoint(p.topic).Send(ctx, m, func(err error) { verdicts[i] <- err })
	}
	for i, verdict := range verdicts {
		select {
		case err = <-verdict:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return i, err
		}
	}
	return len(batch), nil
}
