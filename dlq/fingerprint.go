package dlq

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/internal/ledger"
)

// What goes into a fingerprint is part of the stored format of the states.

// fingerprint hashes a description and some bytes, each after its length. Nil differs from empty.
func fingerprint(description string, parts ...[]byte) ledger.Fingerprint {
	hash := sha256.New()
	fmt.Fprintln(hash, description)
	for _, part := range parts {
		fmt.Fprintln(hash, part == nil, len(part))
		hash.Write(part)
	}
	return ledger.Fingerprint(hash.Sum(nil))
}

// hasSourceOffset reports whether the letter names one very message. Without an offset, two
// letters that are alike may be two payments of the same amount.
func hasSourceOffset(l *Letter) bool {
	return l.Source.Topic != "" && l.Source.Partition >= 0 && l.Source.Offset >= 0
}

// sameMessage reports whether two letters hold one source message. The key, the value and the time
// tell it from a message that had its offset before the source topic was made anew.
func sameMessage(a, b *Letter) bool {
	return hasSourceOffset(a) && a.Source == b.Source && sameBytes(a.Key, b.Key) && sameBytes(a.Value, b.Value) &&
		bytes.Equal(sourceTime(a), sourceTime(b))
}

// sourceTimeHeaders have the timestamp of the source message, that of the earliest hop first.
var sourceTimeHeaders = []string{
	delegate.HeaderOriginTimestamp, delegate.HeaderSourceTimestamp, "kafka_original-timestamp", "kafka_dlt-original-timestamp",
}

// sourceTime returns the timestamp of the source message as the letter has it, or nil.
func sourceTime(l *Letter) []byte {
	if l.KeepsSourceTime() {
		return strconv.AppendInt(nil, l.Time.UnixMilli(), 10)
	}
	for _, key := range sourceTimeHeaders {
		if i := slices.IndexFunc(l.FailureHeaders, func(h alo.Header) bool { return h.Key == key }); i >= 0 {
			return l.FailureHeaders[i].Value
		}
	}
	return nil
}

func sameBytes(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// messageFingerprint is the same for the letters of one source message that go to one destination.
// Two services that failed on a message can so each have it sent to a topic of their own.
func messageFingerprint(l *Letter, to destination) ledger.Fingerprint {
	s := l.Source
	return fingerprint(fmt.Sprintf("message %q %q %d %d to %q %q", s.System, s.Topic, s.Partition, s.Offset, to.system, to.topic), l.Key, l.Value, sourceTime(l))
}

// foreignFingerprint identifies a letter that was exported from another queue, however it is edited.
func foreignFingerprint(l *Letter) ledger.Fingerprint {
	return fingerprint(fmt.Sprintf("letter %q %d %d %d", l.Topic+l.QueueID, l.Partition, l.Offset, l.Time.UnixMilli()))
}

// writtenFingerprint identifies a letter that names no queue or no time, by what it says and by how many
// letters before it in its file say the same.
func writtenFingerprint(l *Letter, alike int) ledger.Fingerprint {
	parts := [][]byte{l.Key, l.Value}
	for _, h := range l.Headers {
		parts = append(parts, []byte(h.Key), h.Value)
	}
	return fingerprint(fmt.Sprintf("written %q %d", l.Source.Topic, alike), parts...)
}

// fingerprints is a set.
type fingerprints map[ledger.Fingerprint]struct{}

func (set fingerprints) add(fs ...ledger.Fingerprint) {
	for _, f := range fs {
		set[f] = struct{}{}
	}
}

func (set fingerprints) hasAny(fs ...ledger.Fingerprint) bool {
	for _, f := range fs {
		if _, ok := set[f]; ok {
			return true
		}
	}
	return false
}
