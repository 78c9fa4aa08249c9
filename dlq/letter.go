package dlq

import (
	"slices"
	"strconv"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/letter"
	"github.com/aloestream/aloe/kafka"
)

// The headers that a replay adds, in this order, with [delegate.HeaderReplayedFrom] after the first.
// They stay on the message if it fails again.
const (
	HeaderReplayedLetter = letter.HeaderReplayedLetter
	HeaderReplayedTo     = letter.HeaderReplayedTo
	HeaderReplayCount    = letter.HeaderReplayCount
)

const (
	systemKafka = "kafka"
	systemMQTT  = "mqtt"
)

// logAppendTime is the type of a timestamp that the broker has set.
const logAppendTime = 1

// Letter is a dead letter, with what its headers say of its failure. In JSON it is a line of an export.
type Letter = letter.Letter

// Parse reads a record of a dead-letter topic. A malformed header counts as missing. The
// letter shares the record's bytes.
func Parse(r *kafka.Record) Letter { return new(parser).parse(r) }

// parser is [Parse] for one record after another. A letter has its own lists of headers, so this one is reused.
type parser struct{ headers []alo.Header }

func (p *parser) parse(r *kafka.Record) Letter {
	p.headers = slices.Grow(p.headers[:0], len(r.Headers))
	for _, h := range r.Headers {
		p.headers = append(p.headers, alo.Header(h))
	}
	l := letter.Parse(alo.Message{
		Position:  alo.Position{System: systemKafka, Topic: r.Topic, Partition: r.Partition, Offset: r.Offset},
		Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Headers: p.headers,
	})
	l.BrokerTime = r.Attrs.TimestampType() == logAppendTime
	return l
}

// replayHeaders returns the headers that l is sent to the given topic with: its own, any that
// are to come first among the replay's, and the rest of those.
func replayHeaders(l *Letter, topic string, first ...alo.Header) []alo.Header {
	count := alo.Header{Key: HeaderReplayCount, Value: strconv.AppendInt(nil, int64(l.Replays)+1, 10)}
	all := alo.Message{Headers: l.Headers}.WithHeaders(count).Headers
	all = slices.Insert(all, len(all)-1, first...)
	all = slices.Insert(all, len(all)-1, alo.Header{Key: HeaderReplayedTo, Value: []byte(topic)})
	if from := originOf(l); from.Topic != "" && from.Partition >= 0 && from.Offset >= 0 {
		all = slices.Insert(all, len(all)-2, alo.Header{Key: delegate.HeaderReplayedFrom, Value: []byte(from.String())})
	}
	return all
}

// originOf returns where l was first read, which is not its Source if it has been replayed before.
func originOf(l *Letter) delegate.Origin {
	// Aloe's headers count in the topic that they name, of which the queue may be a copy.
	m := alo.Message{Headers: l.FailureHeaders}
	movedTo, _ := m.Header(delegate.HeaderMovedTo)
	m.Topic = string(movedTo)
	if _, ok := delegate.PriorHeader(m, delegate.HeaderSourceTopic); ok && l.Dialect == "aloe" {
		m.Offset = -1
		return delegate.OriginOf(m)
	}
	return delegate.Origin{Position: l.Source}
}
