package main

import (
	"context"
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

// The JSON job decodes each order, gives it a discount, and encodes it again.

var jsonJob = work{shape: shape{size: 200, partitions: 8, format: formatJSON}, encodes: true}

func jsonJobCase() benchCase {
	const n = 800 * thousand
	return benchCase{
		name: "json-job", title: "Job that decodes, changes and encodes JSON", brokers: bothKafkas,
		contenders: []contender{jsonJob.by("franz-go", n, franzGoJSON), jsonJob.by("aloe", n, aloe(aloeRelay.discounting))},
		targets:    []target{ratioAtLeast("JSON job: throughput against a hand-written loop on encoding/json", rate, "aloe", "franz-go", 1.5)},
	}
}

// jsonRelayCase decodes the same orders, and sends on a receipt that is made by hand.
func jsonRelayCase() benchCase {
	const n = 500 * thousand
	w := work{shape: jsonJob.shape}
	return benchCase{
		name: "json", title: "Relay that decodes JSON", brokers: bothKafkas,
		contenders: []contender{w.by("franz-go", n, franzGoJSON), w.by("aloe", n, aloe(aloeRelay.decoding))},
	}
}

func (o order) discounted() order {
	o.Cents -= o.Cents / 10
	return o
}

// discountJSON is the job on encoding/json.
func discountJSON(value []byte) ([]byte, error) {
	var o order
	if err := json.Unmarshal(value, &o); err != nil {
		return nil, err
	}
	o = o.discounted()
	return json.Marshal(&o)
}

// receiptOfJSON is the relay that only decodes, on encoding/json.
func receiptOfJSON(value []byte) ([]byte, error) {
	var o order
	err := json.Unmarshal(value, &o)
	return o.receipt(), err
}

// convertJSON makes the output of a work on JSON.
func (w work) convertJSON(value []byte) ([]byte, error) {
	if w.encodes {
		return discountJSON(value)
	}
	return receiptOfJSON(value)
}

func franzGoJSON(ctx context.Context, w work, j job, m *meter) error {
	return franzLoop(ctx, j, m, kgo.WithPools(new(pools)), w.convertJSON)
}

func (a aloeRelay) discounting() stream.Stream[kafka.Result] {
	return kafka.Send(kafka.Decode(a.in, codec.JSON[order]()), a.sender, func(d kafka.Decoded[order]) (_ *kafka.Record, err error) {
		d.Record.Topic = a.job.Out
		d.Record.Value, err = codec.ToJSON(d.Value.discounted())
		return d.Record, err
	})
}
