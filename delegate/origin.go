package delegate

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/aloestream/aloe/alo"
)

// The headers that a replay of a dead letter adds, in this order. They stay on the message if it
// fails again.
const (
	// HeaderReplayedFrom holds the message's [Origin], if that has an offset.
	HeaderReplayedFrom = "x-replayed-from"
	// HeaderReplayedTo names the topic that the message was replayed to. The headers of a replay
	// count only there, and not where the message is relayed to.
	HeaderReplayedTo = "x-replayed-to"
)

// Origin is where a message was first read, before any move or replay.
type Origin struct {
	alo.Position
	// Timestamp is the message's time at that position, or zero if it is not known.
	Timestamp time.Time
}

// OriginOf returns the origin of a received message. That is its own position, unless a move or a
// replay has sent it to m.Topic and has said where from.
func OriginOf(m alo.Message) Origin {
	o := Origin{m.Position, m.Timestamp}
	b := findBlock(m.Headers).at(m.Topic)
	var first [len(origins)]string
	from := b.firstHop()
	for i, pair := range origins {
		value, _ := b.get(pair[from])
		first[i] = string(value)
	}
	if first[1] != "" {
		o = parseOrigin(first[0], first[1], first[2], first[3], first[4])
	}
	if to, ok := m.Header(HeaderReplayedTo); ok && string(to) == o.Topic {
		from, _ := m.Header(HeaderReplayedFrom)
		if parts := replayedFrom.FindStringSubmatch(string(from)); parts != nil {
			o = parseOrigin("", parts[1], parts[2], parts[3], parts[4])
		}
	}
	return o
}

// String returns the value of [HeaderReplayedFrom], such as "orders/0:23@2026-05-04T12:02:01.1230000Z".
func (o Origin) String() string {
	text := fmt.Sprintf("%s/%d:%d", o.Topic, o.Partition, o.Offset)
	if o.Timestamp.IsZero() {
		return text
	}
	return text + "@" + o.Timestamp.UTC().Format(TimeLayout)
}

var replayedFrom = regexp.MustCompile(`^(.+)/(\d+):(\d+)(?:@([^/]*))?$`)

// parseOrigin makes an origin of the text of headers. What is malformed counts as missing.
func parseOrigin(system, topic, partition, offset, timestamp string) Origin {
	o := Origin{Position: alo.Position{System: cmp.Or(system, "kafka"), Topic: topic, Partition: -1, Offset: -1}}
	p, badPartition := strconv.ParseUint(partition, 10, 31)
	n, badOffset := strconv.ParseUint(offset, 10, 63)
	if badPartition == nil && badOffset == nil {
		o.Partition, o.Offset = int32(p), int64(n)
	}
	o.Timestamp, _ = time.Parse(time.RFC3339, timestamp)
	return o
}

// origins pairs each origin header with the source header that it is copied from.
var origins = [...][2]string{
	{HeaderOriginSystem, HeaderSourceSystem},
	{HeaderOriginTopic, HeaderSourceTopic},
	{HeaderOriginPartition, HeaderSourcePartition},
	{HeaderOriginOffset, HeaderSourceOffset},
	{HeaderOriginTimestamp, HeaderSourceTimestamp},
}

// firstHop returns the column of origins whose headers say where the message was first read.
func (b block) firstHop() int {
	if _, ok := b.get(HeaderOriginTopic); ok {
		return 0
	}
	return 1
}
