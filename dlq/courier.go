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

// parcel is a letter on its way.
type parcel struct {
	letter Letter
	offset int64 // its place in its cursor's span

	system, topic string
	partition     int32 // -1 lets the key pick
	repartitioned bool
}

// courier finds where letters go, and takes them there.
type courier struct {
	queue       *Queue
	to          string
	maxReplays  int
	kafka       *kafka.Sender
	mqtt        *mqtt.Sender // nil if no broker was given
	mqttReached bool
	partitions  map[string]int // by topic; 0 if it is missing
}

func newCourier(q *Queue, r Replay) (_ *courier, err error) {
	c := &courier{queue: q, to: r.To, maxReplays: cmp.Or(r.MaxReplays, DefaultMaxReplays), partitions: map[string]int{}}
	config := q.config
	config.Options = append([]kgo.Opt{kgo.RecordDeliveryTimeout(deliveryTimeout)}, config.Options...)
	if c.kafka, err = kafka.NewSender(config); err != nil {
		return nil, err
	}
	if r.MQTT.URL != "" {
		if c.mqtt, err = mqtt.NewSender(r.MQTT); err != nil {
			c.kafka.Close()
			return nil, err
		}
	}
	return c, nil
}

func (c *courier) close() {
	c.kafka.Close()
	if c.mqtt != nil {
		c.mqtt.Close()
	}
}

// address fills in where p goes, or says why it goes nowhere. Letters of one class all get
// the same cause.
func (c *courier) address(ctx context.Context, p *parcel) (Cause, error) {
	source := p.letter.Source
	p.system, p.topic, p.partition = source.System, source.Topic, -1
	switch {
	case p.letter.Replays >= c.maxReplays:
		return ReplayCap, nil
	case c.to != "":
		p.system, p.topic = systemKafka, c.to
		return "", nil
	case source.Topic == "":
		return UnknownSource, nil
	case source.System == systemMQTT && c.mqtt == nil:
		return NeedsMQTT, nil
	case source.System == systemMQTT:
		if c.mqttReached {
			return "", nil
		}
		c.mqttReached = true
		return "", c.mqtt.Endpoint(source.Topic).Check(ctx)
	case source.System != systemKafka:
		return OtherSystem, nil
	}
	n, err := c.partitionsOf(ctx, source.Topic)
	if err != nil || n == 0 {
		return MissingTopic, err
	}
	if p.repartitioned = source.Partition < 0 || int(source.Partition) >= n; !p.repartitioned {
		p.partition = source.Partition
	}
	return "", nil
}

// partitionsOf returns 0 for a missing topic, and an error for one that may not be written to.
func (c *courier) partitionsOf(ctx context.Context, topic string) (int, error) {
	if n, ok := c.partitions[topic]; ok {
		return n, nil
	}
	metadata, err := c.queue.describe(ctx, topic)
	switch {
	case err == nil:
		err = c.kafka.CheckTopic(ctx, topic)
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		metadata.Partitions, err = nil, nil
	}
	if err == nil {
		c.partitions[topic] = len(metadata.Partitions)
	}
	return len(metadata.Partitions), err
}

// deliver sends the parcels, and returns how many from the first on were confirmed.
func (c *courier) deliver(ctx context.Context, parcels []parcel) (confirmed int, err error) {
	for confirmed < len(parcels) {
		run := parcels[confirmed:]
		if i := slices.IndexFunc(run, func(p parcel) bool { return p.system != run[0].system }); i > 0 {
			run = run[:i]
		}
		send := c.toKafka
		if run[0].system == systemMQTT {
			send = c.toMQTT
		}
		n, err := send(ctx, run)
		if confirmed += n; n < len(run) {
			l := run[n].letter
			return confirmed, fmt.Errorf("send the letter at %d:%d: %w", l.Partition, l.Offset, cmp.Or(err, ctx.Err(), io.ErrShortWrite))
		}
	}
	return confirmed, nil
}

func (c *courier) toKafka(ctx context.Context, parcels []parcel) (confirmed int, err error) {
	acked := make([]atomic.Bool, len(parcels))
	elements := make([]alo.Alo[parcel], len(parcels))
	for i, p := range parcels {
		elements[i] = alo.New(p, func() { acked[i].Store(true) }, func(error) {})
	}
	err = kafka.Send(stream.FromAlos(elements...), c.kafka, toRecord).
		Run(ctx, stream.WithLogger(slog.New(slog.DiscardHandler)), stream.WithGrace(time.Second))
	if step, ok := errors.AsType[*stream.StepError](err); ok {
		err = step.Err
	}
	for confirmed < len(acked) && acked[confirmed].Load() {
		confirmed++
	}
	return confirmed, err
}

func toRecord(p parcel) (*kafka.Record, error) {
	r := &kafka.Record{Topic: p.topic, Key: p.letter.Key, Value: p.letter.Value}
	for _, h := range p.letter.replayHeaders(p.topic) {
		r.Headers = append(r.Headers, kgo.RecordHeader(h))
	}
	if p.partition >= 0 {
		r = kafka.ToPartition(r, p.partition)
	}
	return r, nil
}

func (c *courier) toMQTT(ctx context.Context, parcels []parcel) (confirmed int, err error) {
	verdicts := make([]chan error, len(parcels))
	for i, p := range parcels {
		verdicts[i] = make(chan error, 1)
		m := alo.Message{Key: p.letter.Key, Value: p.letter.Value, Headers: p.letter.replayHeaders(p.topic)}
		c.mqtt.Endpoint(p.topic).Send(ctx, m, func(err error) { verdicts[i] <- err })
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
	return len(parcels), nil
}
