// Package letter has a dead letter as the tools see it: what its headers say of its failure, and
// its line in an export or in a dead-letter directory. It links no broker client.
package letter

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

// The headers that a replay adds, in this order, with [delegate.HeaderReplayedFrom] after the first.
// They stay on the message if it fails again.
const (
	// HeaderReplayedLetter names the letter that was replayed, as in "orders.dlq/0:17".
	HeaderReplayedLetter = "x-replayed-letter"
	// HeaderReplayedTo names the topic that the message was replayed to. If the message is
	// relayed from there and fails elsewhere, its count of replays starts from zero.
	HeaderReplayedTo = delegate.HeaderReplayedTo
	// HeaderReplayCount says, in decimal, how often a message has been replayed.
	HeaderReplayCount = "x-replay-count"
)

const systemKafka = "kafka"

// Letter is a dead letter, with what its headers say of its failure. What they do not say is
// left zero. In JSON it is a line of an export.
type Letter struct {
	// Topic, Partition, Offset and Time are those of the record in the dead-letter topic. In a
	// directory, Partition is 0 and Offset numbers the letters.
	Topic     string
	Partition int32
	Offset    int64
	Time      time.Time
	// BrokerTime is set if the broker stamped Time on arrival. An export does not keep it.
	BrokerTime bool

	// Dialect names the system whose headers were read, such as "aloe" or "spring".
	Dialect string
	// Source is where the message was first read. If unknown, its Topic is empty, and its
	// Partition and Offset are -1.
	Source alo.Position
	// Group is the consumer group that failed on it.
	Group string
	// Reason is the kind of failure, usually an error's type. Error is its message, without a
	// framework's wrapping, and followed by its root cause if the headers have one.
	Reason, Error string
	// Attempts counts the failed calls of the handler, the first included.
	Attempts, Replays int

	// Key, Value and Headers are the original message, which a replay sends. Nil is
	// distinct from empty.
	Key, Value []byte
	Headers    []alo.Header
	// KeyJSON and ValueJSON, unless nil, are what a schema registry has made of Key and Value. In a
	// replay they take the place of those, so they are the ones to change.
	KeyJSON, ValueJSON json.RawMessage
	// FailureHeaders are the record's other headers, which a replay leaves out.
	FailureHeaders []alo.Header

	// Status is what the queue knew of the letter when it was read. A replay asks the queue anew.
	Status Status
	// QueueID and KeyChecksum are noted when a queue is read, and are to be kept through an edit. By
	// them a replay tells the queue from another of its name, and notices that Key has been corrected.
	QueueID, KeyChecksum string
}

// Parse reads a message of a dead-letter queue. A malformed header counts as missing. The
// letter shares the message's bytes.
func Parse(m alo.Message) Letter {
	l := Letter{Topic: m.Topic, Partition: m.Partition, Offset: m.Offset, Time: m.Timestamp, Key: m.Key, Value: m.Value}
	l.Source = alo.Position{Partition: -1, Offset: -1}
	var ownerRoom [32]*dialect
	all, owners := m.Headers, ownerRoom[:0]
	for _, h := range all {
		owners = append(owners, dialectOf[h.Key])
	}
	marker := claimBlock(all, owners)
	latest := latestDialect(all, owners)
	if marker >= 0 && string(all[marker].Value) != m.Topic {
		// This is a copy of Aloe's letter, unless another system has failed on it since.
		latest = cmp.Or(dialectSince(all, owners, marker), latest)
	}
	l.split(all, owners, latest)
	if latest != nil {
		l.readFailure(latest, marker >= 0)
	}
	l.Replays = l.countReplays()
	return l
}

// readFailure fills in what the headers of the latest dialect say. marked is set if Aloe's
// headers name the topic that they were meant for.
func (l *Letter) readFailure(latest *dialect, marked bool) {
	h := headers(l.FailureHeaders)
	l.Dialect = latest.name
	l.Group = h.text(latest.prepends, latest.group...)
	l.Reason = h.text(latest.prepends, latest.reason...)
	l.Error = latest.explain(h)
	l.Attempts = latest.countAttempts(h)
	if !l.locate(latest) {
		// Aloe's marked headers on another system's letter may be those of another service.
		_ = slices.ContainsFunc(dialects, func(d *dialect) bool { return (d != aloe || !marked) && l.locate(d) })
	}
	switch latest.name {
	case "streams": // some versions write "class: message"
		l.Reason, _, _ = strings.Cut(l.Reason, ": ")
	case "karafka":
		l.restoreKarafka(h)
	case "smallrye":
		l.restoreSmallRye(h)
	}
}

// countAttempts returns 0 if the headers do not say.
func (d *dialect) countAttempts(h headers) int {
	n := h.number(d.prepends, d.binary, 4, d.attempts...)
	if n < 0 {
		return 0
	}
	return int(min(max(n+d.uncounted, 0), math.MaxInt32))
}

// KeepsSourceTime reports whether Time is that of the source record, and so not when the letter died.
func (l *Letter) KeepsSourceTime() bool {
	d := dialectNamed(l.Dialect)
	return d != nil && d.keepsTime && !l.BrokerTime
}

// split divides the headers between the message and the failure, keeping their order.
func (l *Letter) split(all []alo.Header, owners []*dialect, latest *dialect) {
	failure := func(i int) bool {
		d := owners[i]
		return d != nil && (!d.generic || d == latest) || isReplayHeader(all, i)
	}
	sorted := make([]alo.Header, 0, len(all))
	for i, h := range all {
		if !failure(i) {
			sorted = append(sorted, h)
		}
	}
	n := len(sorted)
	for i, h := range all {
		if failure(i) {
			sorted = append(sorted, h)
		}
	}
	if n > 0 {
		l.Headers = sorted[:n:n]
	}
	if n < len(sorted) {
		l.FailureHeaders = sorted[n:]
	}
}

// isReplayHeader reports whether a replay wrote the header at index i. One that the rest of a
// replay's headers do not follow is the application's.
func isReplayHeader(all []alo.Header, i int) bool {
	followedBy := func(key string) bool { return i+1 < len(all) && all[i+1].Key == key && isReplayHeader(all, i+1) }
	switch all[i].Key {
	case HeaderReplayedLetter:
		return followedBy(delegate.HeaderReplayedFrom) || followedBy(HeaderReplayedTo)
	case delegate.HeaderReplayedFrom:
		return followedBy(HeaderReplayedTo)
	case HeaderReplayedTo:
		return followedBy(HeaderReplayCount)
	}
	return all[i].Key == HeaderReplayCount
}

// countReplays returns the count of replays, unless they went to a topic other than the source.
func (l *Letter) countReplays() int {
	h := headers(l.FailureHeaders)
	if to := h.text(false, HeaderReplayedTo); to != "" && l.Source.Topic != "" && to != l.Source.Topic {
		return 0
	}
	return int(max(h.number(false, false, 4, HeaderReplayCount), 0))
}

// locate takes the source from d's headers, if they name one.
func (l *Letter) locate(d *dialect) bool {
	h := headers(l.FailureHeaders)
	for _, s := range d.sources {
		if topic := h.text(d.appends, s.topic); topic != "" {
			l.Source = alo.Position{
				System:    cmp.Or(h.text(d.appends, s.system), systemKafka),
				Topic:     topic,
				Partition: int32(h.number(d.appends, d.binary, 4, s.partition)),
				Offset:    h.number(d.appends, d.binary, 8, s.offset),
			}
			return true
		}
	}
	return false
}

// restoreKarafka undoes what Karafka Pro did before 2.5: it put the source partition in the key.
func (l *Letter) restoreKarafka(h headers) {
	if key := h.find(false, karafkaKey); len(key) > 0 {
		l.Key = key
	} else if partition := h.find(false, karafkaPartition); partition != nil && bytes.Equal(partition, l.Key) {
		l.Key = nil
	}
}

// restoreSmallRye puts back a key or a value that could not be decoded, and so went in a header.
func (l *Letter) restoreSmallRye(h headers) {
	key, value := h.find(true, smallRyeKeyData), h.find(true, smallRyeValueData)
	if data := h.find(true, smallRyeData); h.text(true, smallRyeIsKey) == "true" {
		key = orElse(key, data)
	} else {
		value = orElse(value, data)
	}
	l.Key, l.Value = orElse(l.Key, key), orElse(l.Value, value)
}

func orElse(b, fallback []byte) []byte {
	if b == nil {
		return fallback
	}
	return b
}

// headers looks values up. Of the headers with one key, the last counts unless first is set.
type headers []alo.Header

func (hs headers) find(first bool, key string) (value []byte) {
	for i := range hs {
		if hs[i].Key == key {
			if value = hs[i].Value; first {
				break
			}
		}
	}
	return value
}

// value returns the value of the first of keys that has one.
func (hs headers) value(first bool, keys ...string) []byte {
	for _, key := range keys {
		if value := hs.find(first, key); len(value) > 0 {
			return value
		}
	}
	return nil
}

// text is value as valid UTF-8.
func (hs headers) text(first bool, keys ...string) string {
	return strings.ToValidUTF8(string(hs.value(first, keys...)), "\uFFFD")
}

// number returns the value of the first of keys that has a natural number of size bytes, or -1.
// A decimal that is too large saturates.
func (hs headers) number(first, bigEndian bool, size int, keys ...string) int64 {
	for _, key := range keys {
		n := int64(-1)
		switch value := hs.find(first, key); {
		case len(value) == 0:
		case !bigEndian:
			parsed, err := strconv.ParseInt(string(bytes.TrimSpace(value)), 10, 8*size)
			if err == nil || parsed == math.MaxInt32 {
				n = parsed
			}
		case len(value) == size && size == 8:
			n = int64(binary.BigEndian.Uint64(value))
		case len(value) == size:
			n = int64(int32(binary.BigEndian.Uint32(value)))
		case len(value) == 1 && key == "retry_topic-attempts": // as old versions of Spring write it
			n = int64(value[0])
		}
		if n >= 0 {
			return n
		}
	}
	return -1
}
