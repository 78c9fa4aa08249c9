package main

import (
	"context"
	"encoding/json"
	"time"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

// The JSON job decodes each order, gives it a discount, and encodes it again.

var jsonJob = work{shape: shape{size: 200, partitions: 8, format: formatJSON}}

func jsonCase() benchCase {
	const n = 800 * thousand
	return benchCase{
		name: "json", title: "Job that decodes, changes and encodes JSON", broker: apache, time: 145 * time.Second,
		contenders: []contender{
			jsonJob.by("franz-go", n, franzGoJSON), jsonJob.by("aloe", n, aloe(aloeRelay.discounting)),
			jsonJob.byJVM(spring, n), jsonJob.byJVM(kafkaStreams, n),
		},
		comparisons: []comparison{
			ratio("JSON job", "Throughput against a hand-written franz-go loop on encoding/json", rate, "aloe", "franz-go").atLeast(1.5).leading(),
			ratio("JSON job", "Messages per CPU-second against the faster of Spring Kafka and Kafka Streams", perCPU, "aloe", "spring", "kafka-streams").
				atLeast(2).leading(),
		},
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

func franzGoJSON(ctx context.Context, _ work, j job, m *meter) error {
	return franzLoop(ctx, j, m, converting(discountJSON))
}

func (a aloeRelay) discounting() stream.Stream[kafka.Result] {
	return kafka.Send(kafka.Decode(a.in, codec.JSON[order]()), a.sender, func(d kafka.Decoded[order]) (_ *kafka.Record, err error) {
		d.Record.Topic = a.job.Out
		d.Record.Value, err = codec.ToJSON(d.Value.discounted())
		return d.Record, err
	})
}
