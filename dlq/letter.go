package dlq

import (
	"slices"
	"strconv"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq/letter"
	"github.com/aloestream/aloe/kafka"
)

// The headers that a replay adds, in this order. They stay on the message if it fails again.
const (
	HeaderReplayedTo  = letter.HeaderReplayedTo
	HeaderReplayCount = letter.HeaderReplayCount
)

const (
	systemKafka = "kafka"
	systemMQTT  = "mqtt"
)

// Letter is a dead letter, with what its headers say of its failure. In JSON it is a line of an export.
type Letter = letter.Letter

// Parse reads a record of a dead-letter topic. A malformed header counts as missing. The
// letter shares the record's bytes.
func Parse(r *kafka.Record) Letter {
	var room [32]alo.Header
	headers := room[:0]
	for _, h := range r.Headers {
		headers = append(headers, alo.Header(h))
	}
	return letter.Parse(alo.Message{
		Position:  alo.Position{System: systemKafka, Topic: r.Topic, Partition: r.Partition, Offset: r.Offset},
		Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Headers: headers,
	})
}

// replayHeaders returns the headers that l is sent to the given topic with.
func replayHeaders(l *Letter, topic string) []alo.Header {
	count := alo.Header{Key: HeaderReplayCount, Value: strconv.AppendInt(nil, int64(l.Replays)+1, 10)}
	all := alo.Message{Headers: l.Headers}.WithHeaders(count).Headers
	return slices.Insert(all, len(all)-1, alo.Header{Key: HeaderReplayedTo, Value: []byte(topic)})
}
