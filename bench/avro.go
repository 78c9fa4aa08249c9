package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/stream"
)

// The Avro job decodes each order, gives it a discount, and encodes it again.

const (
	avroOrderID   = 1
	avroOrderText = `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},{"name":"customer","type":"string"},
		{"name":"cents","type":"long"},{"name":"paid","type":"boolean"},{"name":"note","type":"string"}]}`
)

var avroOrderSchema = avro.MustParse(avroOrderText)

// avroOrder is a value in formatAvro.
type avroOrder struct {
	ID       int    `avro:"id"`
	Customer string `avro:"customer"`
	Cents    int    `avro:"cents"`
	Paid     bool   `avro:"paid"`
	Note     string `avro:"note"`
}

func newAvroOrder(id, size int) avroOrder {
	const otherBytes = 20
	return avroOrder{id, "c" + strconv.Itoa(id%keyCount), id % 9973, true, string(appendProse(nil, id, size-otherBytes))}
}

func (o avroOrder) discounted() avroOrder {
	o.Cents -= o.Cents / 10
	return o
}

func (o avroOrder) payload() []byte {
	b, _ := avroOrderSchema.AppendEncode([]byte{0, 0, 0, 0, avroOrderID}, &o) // The schema holds any order.
	return b
}

func avroCase() benchCase {
	const n = 800 * thousand
	w := work{shape: shape{size: 200, partitions: 8, format: formatAvro}}
	return benchCase{
		name: "avro", title: "Job that decodes, changes and encodes Avro", broker: apache, time: 35 * time.Second,
		contenders:  []contender{w.by("franz-go", n, franzGoAvro), w.by("aloe", n, aloeAvro)},
		comparisons: []comparison{ratio("Avro job", "Throughput against a hand-written franz-go loop on the same library", rate, "aloe", "franz-go").atLeast(0.85)},
	}
}

// newRegistry starts a registry in this process, which each contender asks only at its start.
func newRegistry(j job) *srfake.Registry {
	registry := srfake.New()
	registry.SeedSchema(j.Out+"-value", 1, avroOrderID, sr.Schema{Schema: avroOrderText})
	return registry
}

func aloeAvro(ctx context.Context, w work, j job, m *meter) error {
	server := newRegistry(j)
	defer server.Close()
	registry, err := schema.NewRegistry(schema.Config{URL: server.URL()})
	if err != nil {
		return err
	}
	setValue, err := schema.ValueEncoder[avroOrder](ctx, registry, schema.Output{Topic: j.Out})
	if err != nil {
		return err
	}
	return aloe(func(a aloeRelay) stream.Stream[kafka.Result] {
		return kafka.Send(schema.Decode[avroOrder](a.in, registry), a.sender, func(d kafka.Decoded[avroOrder]) (*kafka.Record, error) {
			d.Record.Topic = j.Out
			return d.Record, setValue(d.Record, d.Value.discounted())
		})
	})(ctx, w, j, m)
}

// franzGoAvro keeps the writers' schemas in a map, reuses its order, and allocates only each new value.
func franzGoAvro(ctx context.Context, _ work, j job, m *meter) error {
	server := newRegistry(j)
	defer server.Close()
	registry, err := sr.NewClient(sr.URLs(server.URL()))
	if err != nil {
		return err
	}
	latest, err := registry.SchemaByVersion(ctx, j.Out+"-value", -1)
	if err != nil {
		return err
	}
	var header sr.ConfluentHeader
	var o avroOrder
	writers := map[int]*avro.Schema{}
	return franzLoop(ctx, j, m, converting(func(value []byte) ([]byte, error) {
		id, body, err := header.DecodeID(value)
		if err != nil {
			return nil, err
		}
		writer := writers[id]
		if writer == nil {
			found, fetchErr := registry.SchemaByID(ctx, id)
			if writer, err = avro.Parse(found.Schema); err != nil {
				return nil, fmt.Errorf("schema %d: %w", id, errors.Join(fetchErr, err))
			}
			writers[id] = writer
		}
		if _, err := writer.Decode(body, &o); err != nil {
			return nil, err
		}
		o = o.discounted()
		prefix, _ := header.AppendEncode(make([]byte, 0, len(value)), latest.ID, nil)
		return avroOrderSchema.AppendEncode(prefix, &o)
	}))
}
