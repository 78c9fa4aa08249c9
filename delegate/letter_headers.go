package delegate

import (
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/aloestream/aloe/alo"
)

// The failure headers, which a move writes after the message's own. All are text, and a later
// move replaces them.
const (
	// HeaderMovedTo comes first, and names the topic that the message was moved to. The failure
	// headers count only there. Headers before it are the application's, whatever their names.
	HeaderMovedTo = "x-moved-to"

	HeaderFailedAttempts  = "x-failed-attempts"          // decimal
	HeaderSourceSystem    = "x-source-system"            // such as "mqtt"; absent for Kafka
	HeaderSourceTopic     = "x-source-topic"             // where the message was read when it failed
	HeaderSourcePartition = "x-source-partition"         // decimal
	HeaderSourceOffset    = "x-source-offset"            // decimal
	HeaderSourceTimestamp = "x-source-timestamp"         // UTC, in TimeLayout
	HeaderSourceGroup     = "x-source-consumer-group-id" // the group that failed on it
	HeaderFailureReason   = "x-failure-reason"           // "<kind of error> in <step>"
	HeaderErrorMessage    = "x-error-message"            // valid UTF-8, at most 1 KiB
	HeaderDueAt           = "x-due-at"                   // UTC, in TimeLayout; only after WithDelay

	// The first source, added on the second move and then kept.
	HeaderOriginSystem    = "x-origin-system"
	HeaderOriginTopic     = "x-origin-topic"
	HeaderOriginPartition = "x-origin-partition"
	HeaderOriginOffset    = "x-origin-offset"
	HeaderOriginTimestamp = "x-origin-timestamp"
)

// TimeLayout is the layout of the times in headers.
const TimeLayout = "2006-01-02T15:04:05.0000000Z"

// IsFailureHeader reports whether key is the name of a header that a move writes. An application
// may use such a name too; [FailureHeaders] tells the two apart.
func IsFailureHeader(key string) bool {
	switch key {
	case HeaderMovedTo, HeaderFailedAttempts, HeaderSourceSystem, HeaderSourceTopic, HeaderSourcePartition, HeaderSourceOffset,
		HeaderSourceTimestamp, HeaderSourceGroup, HeaderFailureReason, HeaderErrorMessage, HeaderDueAt,
		HeaderOriginSystem, HeaderOriginTopic, HeaderOriginPartition, HeaderOriginOffset, HeaderOriginTimestamp:
		return true
	}
	return false
}

// FailureHeaders yields the headers that a move wrote, each with its index, wherever the message
// is now. The others are the application's own.
func FailureHeaders(headers []alo.Header) iter.Seq2[int, alo.Header] {
	return func(yield func(int, alo.Header) bool) {
		b := findBlock(headers)
		for i, h := range headers {
			if b.has(i) && !yield(i, h) {
				return
			}
		}
	}
}

// PriorHeader returns a failure header of a received message, if it counts in m.Topic. It does
// not count if the message was moved to another topic, and has been relayed from there. Without
// [HeaderMovedTo], any header of that name counts.
func PriorHeader(m alo.Message, key string) ([]byte, bool) {
	if b := findBlock(m.Headers); b.marker >= 0 {
		return b.at(m.Topic).get(key)
	}
	return m.Header(key)
}

// PriorAttempts returns the count of failed attempts that a step starts from for a received
// message. That is [FailedAttempts] where the count holds, and otherwise 0; see [PriorHeader].
func PriorAttempts(m alo.Message) int {
	text, _ := PriorHeader(m, HeaderFailedAttempts)
	return parseCount(text)
}

// FailedAttempts returns the count in a letter's x-failed-attempts header, wherever the letter is.
// A missing, malformed or negative count is 0, and a huge one saturates.
func FailedAttempts(m alo.Message) int {
	text, _ := findBlock(m.Headers).get(HeaderFailedAttempts)
	return parseCount(text)
}

func parseCount(text []byte) int {
	if len(text) == 0 {
		return 0
	}
	// ParseInt gives 0 for junk and the nearest bound for a number out of range.
	n, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return int(min(max(n, 0), math.MaxInt))
}

// block locates the failure headers among all the headers of a message.
type block struct {
	headers []alo.Header
	start   int // no header before this index belongs to the block
	marker  int // the index of the block's HeaderMovedTo, or -1
}

var noBlock = block{marker: -1}

// findBlock returns the block that the last move wrote.
//
// Its marker is the last x-moved-to that the headers of a letter follow. An x-moved-to that is
// not followed by them is the application's. A letter without a marker comes from Silverback or
// is in version 1 of the layout, and every header with a failure header's name belongs to it.
func findBlock(headers []alo.Header) block {
	var count, source, reason, countFirst bool
	// A letter has a count, or else Silverback's pair of a source topic and a reason.
	letter := func() bool { return count || source && reason }
	last := -1
	for i, h := range slices.Backward(headers) {
		switch h.Key {
		case HeaderMovedTo:
			if countFirst && source {
				// Writers that know no marker begin with the count, and Letter does not. So this
				// header is the application's, or was left over from an earlier move.
				return block{headers: headers, marker: -1}
			}
			if letter() {
				return block{headers: headers, start: i, marker: i}
			}
			last = max(last, i)
		case HeaderFailedAttempts:
			count = true
		case HeaderSourceTopic:
			source = true
		case HeaderFailureReason:
			reason = true
		}
		if IsFailureHeader(h.Key) {
			countFirst = h.Key == HeaderFailedAttempts
		}
	}
	if !letter() {
		return noBlock
	}
	// If there is a marker here, a relay or a transform has put it behind its block.
	return block{headers: headers, marker: last}
}

// has reports whether the header at index i belongs to the block.
func (b block) has(i int) bool {
	if i < b.start || i >= len(b.headers) {
		return false
	}
	key := b.headers[i].Key
	return i == b.marker || key != HeaderMovedTo && IsFailureHeader(key)
}

// index returns the index of the block's last header with the given key, or -1.
func (b block) index(key string) int {
	for i, h := range slices.Backward(b.headers) {
		if h.Key == key && b.has(i) {
			return i
		}
	}
	return -1
}

func (b block) get(key string) ([]byte, bool) {
	if i := b.index(key); i >= 0 {
		return b.headers[i].Value, true
	}
	return nil, false
}

// at returns the block if it counts in the given topic, and otherwise an empty one.
func (b block) at(topic string) block {
	if b.marker >= 0 && string(b.headers[b.marker].Value) != topic {
		return noBlock
	}
	return b
}
