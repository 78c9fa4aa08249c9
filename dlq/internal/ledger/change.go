// Package ledger keeps the states of a queue's letters: the changes in which they are stored, and
// the compact table that those add up to.
package ledger

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/aloestream/aloe/dlq/letter"
)

const (
	version = 1
	// maxOffsets bounds the letters of one change, so that a damaged one cannot use up the memory.
	maxOffsets = 1 << 20
)

// Place identifies a letter of a queue. The time tells it from a letter that had its offset
// before the queue was cut back or made anew.
type Place struct {
	Partition int32
	Offset    int64
	Millis    int64
}

// PlaceOf returns the place of l.
func PlaceOf(l *letter.Letter) Place { return Place{l.Partition, l.Offset, l.Time.UnixMilli()} }

// Fingerprint identifies something that has been sent. It is long enough that two are never
// alike by chance.
type Fingerprint [12]byte

// Change gives one status to some letters of one partition. It is a stored format: alter it
// only with its version.
type Change struct {
	Version int `json:"aloe_state"`
	letter.Status
	// TopicID is Kafka's ID of the dead-letter topic, if it has one.
	TopicID   string  `json:"topic_id,omitempty"`
	Partition int32   `json:"partition"`
	Offsets   Offsets `json:"offsets,omitempty"`
	// Times are those of the oldest and the newest of the letters, in milliseconds since 1970.
	Times [2]int64 `json:"times,omitzero"`
	// Migrated names replay progress of version 1 that the earlier changes have taken over.
	Migrated string `json:"migrated,omitempty"`
	// Fingerprints are joined end to end. They are written last, so that a reader can cut them off.
	Fingerprints []byte `json:"fingerprints,omitempty"`
}

// Encode returns c as one line of JSON, without a line break.
func (c *Change) Encode() []byte {
	c.Version = version
	text, _ := json.Marshal(c) // Nothing in a change can fail to encode.
	return text
}

// Decode reads a change. Its fingerprints are most of its length, and are left out unless they are wanted.
func Decode(text []byte, fingerprints bool) (*Change, error) {
	before, after, found := bytes.Cut(text, []byte(`,"fingerprints":"`))
	if found && !fingerprints && bytes.HasSuffix(after, []byte(`"}`)) && bytes.IndexByte(after, '"') == len(after)-2 {
		text = append(slices.Clip(before), '}')
	}
	c := new(Change)
	err := json.Unmarshal(text, c)
	switch {
	case c.Version > version:
		return nil, fmt.Errorf("its version is %d, and this program reads only version %d", c.Version, version)
	case err != nil:
		return nil, fmt.Errorf("it is not a change of state: %w", err)
	case c.Version != version || c.State == letter.AnyState || len(c.Fingerprints)%len(Fingerprint{}) != 0:
		return nil, errors.New("it is not a change of state")
	}
	return c, nil
}

// Offsets are ranges of offsets, written as "0-99,105".
type Offsets []Range

// Range is the offsets from First to Last, both included.
type Range struct{ First, Last int64 }

// MarshalText implements encoding.TextMarshaler.
func (o Offsets) MarshalText() (text []byte, _ error) {
	for i, r := range o {
		if i > 0 {
			text = append(text, ',')
		}
		if text = strconv.AppendInt(text, r.First, 10); r.Last > r.First {
			text = strconv.AppendInt(append(text, '-'), r.Last, 10)
		}
	}
	return text, nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (o *Offsets) UnmarshalText(text []byte) error {
	*o = make(Offsets, 0, bytes.Count(text, []byte(","))+1)
	var count uint64
	for item := range bytes.SplitSeq(text, []byte(",")) {
		from, to, isRange := bytes.Cut(item, []byte("-"))
		first, err := strconv.ParseUint(string(from), 10, 63)
		last := first
		if isRange && err == nil {
			last, err = strconv.ParseUint(string(to), 10, 63)
		}
		if count += last - first + 1; err != nil || last < first || count > maxOffsets {
			return fmt.Errorf("%.50q is not a range of offsets, or makes more than %d of them", item, maxOffsets)
		}
		*o = append(*o, Range{int64(first), int64(last)})
	}
	return nil
}

// Changes gathers letters into as few changes as it can.
type Changes struct{ List []*Change }

// Add gives a status to the letter at a place, or to none if that is nil, and notes the
// fingerprints of what was sent.
func (cs *Changes) Add(status letter.Status, at *Place, sent ...Fingerprint) {
	partition := cmp.Or(at, &Place{}).Partition
	i := slices.IndexFunc(cs.List, func(c *Change) bool { return c.Partition == partition && c.Status == status })
	if i < 0 {
		i, cs.List = len(cs.List), append(cs.List, &Change{Status: status, Partition: partition})
	}
	c := cs.List[i]
	for _, f := range sent {
		c.Fingerprints = append(c.Fingerprints, f[:]...)
	}
	if at == nil {
		return
	}
	n := len(c.Offsets)
	if n == 0 {
		c.Times = [2]int64{at.Millis, at.Millis}
	}
	c.Times = [2]int64{min(c.Times[0], at.Millis), max(c.Times[1], at.Millis)}
	if n > 0 && c.Offsets[n-1].Last+1 == at.Offset {
		c.Offsets[n-1].Last++
	} else {
		c.Offsets = append(c.Offsets, Range{at.Offset, at.Offset})
	}
}
