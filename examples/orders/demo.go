package main

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"github.com/aloestream/aloe/examples/internal/demo"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream/codec"
)

// openCluster starts the embedded cluster or connects to the user's, and creates the topics.
func (o options) openCluster(t topics) (k *demo.Kafka, err error) {
	cluster := kafkatest.Connect(o.brokers...)
	if o.brokers == nil {
		if cluster, err = kafkatest.Start(kafkatest.WithPort(o.port)); err != nil {
			return nil, err
		}
	}
	return demo.On(cluster, 3, t.orders, t.priced, t.deadLetters)
}

const sampleSize = 1000

func sampleOrders(topic string) (records []*kafka.Record) {
	for n := 1; n <= sampleSize; n++ {
		records = append(records, sampleOrder(topic, n))
	}
	return records
}

// sampleOrder returns the order with a number. In each hundred, three are bad and five fail once.
func sampleOrder(topic string, n int) *kafka.Record {
	items := []string{"aloe", "cactus", "fern"}
	id := fmt.Sprintf("order-%04d", n)
	rest := fmt.Sprintf(`"item":%q,"quantity":%d}`, items[n%3], 1+n%4)
	switch n % 100 {
	case 17:
		rest = `"item":"al`
	case 42:
		rest = `"item":"fern","quantity":-2}`
	case 73:
		rest = `"item":"triffid","quantity":1}`
	case 10, 30, 50, 70, 90:
		rest = `"item":"aloe","quantity":1,"flaky":true}`
	}
	return &kafka.Record{Topic: topic, Key: []byte(id), Value: fmt.Appendf(nil, `{"id":%q,%s`, id, rest)}
}

// report prints what the topics hold.
func report(out io.Writer, k *demo.Kafka, t topics) error {
	held := map[string][]*kafka.Record{}
	for _, topic := range []string{t.orders, t.priced, t.deadLetters} {
		records, err := k.Records(topic)
		if err != nil {
			return err
		}
		held[topic] = records
	}
	retried := 0
	for _, r := range held[t.priced] {
		if p, err := codec.JSON[Price]()(r.Value); err == nil && p.Retries > 0 {
			retried++
		}
	}
	letters := held[t.deadLetters]

	fmt.Fprintln(out, "Read back from Kafka:")
	fmt.Fprintf(out, "%6d orders in %s\n", len(held[t.orders]), t.orders)
	fmt.Fprintf(out, "%6d prices in %s, %d of them after a retry\n", len(held[t.priced]), t.priced, retried)
	fmt.Fprintf(out, "%6d dead letters in %s\n", len(letters), t.deadLetters)

	fmt.Fprintln(out, "\nThe first dead letters:")
	slices.SortFunc(letters, func(a, b *kafka.Record) int { return bytes.Compare(a.Key, b.Key) })
	for _, letter := range letters[:min(3, len(letters))] {
		demo.PrintRecord(out, letter)
	}
	return nil
}
