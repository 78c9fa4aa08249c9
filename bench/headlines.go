package main

import (
	"fmt"
	"strings"
)

// headline is a sentence of the README about the contender "aloe" of a case, or another of Aloe's.
type headline struct {
	caseName, format string
	// figures fill the format in. Each is the contender's by itself, or a ratio that the page has too.
	figures []comparison
}

func ownFigure(m metric, of string) comparison { return figure("", "", m, of) }

func aloeAgainst(m metric, against ...string) comparison { return ratio("", "", m, "aloe", against...) }

var readmeHeadlines = []headline{
	{"json", "A job that decodes, changes and encodes JSON handles %s records a second: %s a hand-written franz-go loop on\n" +
		"  encoding/json. For each CPU-second, it does %s the work of the faster of Spring Kafka and Kafka Streams.",
		[]comparison{ownFigure(rate, "aloe"), aloeAgainst(rate, "franz-go"), aloeAgainst(perCPU, "spring", "kafka-streams")}},
	{"relay", "A Kafka relay moves %s records a second: %s a bare franz-go loop, and %s Watermill.",
		[]comparison{ownFigure(rate, "aloe"), aloeAgainst(rate, "franz-go"), aloeAgainst(rate, "watermill")}},
	{"exactly-once", "Exactly once, a relay moves %s records a second: %s Kafka Streams.",
		[]comparison{ownFigure(rate, "aloe"), aloeAgainst(rate, "kafka-streams")}},
	{"windows", "A windowed count of 10,000 keys, exactly once, takes %s records a second: %s Kafka Streams.",
		[]comparison{ownFigure(rate, "aloe"), aloeAgainst(rate, "kafka-streams")}},
	{"rabbitmq-quorum", "Between RabbitMQ's quorum queues, a relay runs at %s a bare loop, and %s Watermill.",
		[]comparison{aloeAgainst(rate, "amqp091"), aloeAgainst(rate, "watermill")}},
	{"steps", "Four steps under an error policy cost %s for each element, with its ack.",
		[]comparison{ownFigure(elapsed, "aloe-with-acks")}},
}

// headlines returns the README's list. It leaves out a sentence for which a figure is lacking.
func headlines(r results) string {
	var list strings.Builder
	for _, line := range readmeHeadlines {
		var figures []any
		for _, c := range line.figures {
			if e, ok := c.estimate(r.heatOf(line.caseName)); ok {
				figures = append(figures, c.format(e.value))
			}
		}
		if len(figures) == len(line.figures) {
			fmt.Fprintf(&list, "- "+line.format+"\n", figures...)
		}
	}
	return list.String() + "- " + score(r) + ". [Benchmarks](docs/benchmarks.md) lists each.\n"
}
