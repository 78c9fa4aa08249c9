package main

import (
	"context"
	"fmt"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

type order struct {
	ID       string `json:"id"`
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
	Cents    int    `json:"cents"`
}

var unitCents = map[string]int{"aloe": 1250, "fern": 800}

func price(_ context.Context, in kafka.Decoded[order]) (order, error) {
	o := in.Value
	cents, ok := unitCents[o.Item]
	if !ok {
		return o, delegate.BadData(fmt.Errorf("we do not sell %q", o.Item))
	}
	o.Cents = cents * o.Quantity
	return o, nil
}

func orderKey(o order) []byte { return []byte(o.ID) }

func pricing(records stream.Stream[*kafka.Record], sender kafka.Producer) stream.Stream[kafka.Result] {
	orders := kafka.Decode(records, codec.JSON[order]())
	priced := stream.Map(orders, price)
	return kafka.Send(priced, sender, kafka.Encode("orders.priced", codec.ToJSON[order], orderKey)).
		OnError(delegate.Production(sender.Endpoint("orders.dlq")))
}
