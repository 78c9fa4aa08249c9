package streamsql

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/lane"
)

// Identify has the later steps of this package know each message by the ID that id returns, in
// whichever topic and consumer group it arrives. id is a step. An empty ID is bad data.
//
// It is needed where a message has no position, as on MQTT, and after an operator that makes one
// element of several messages, such as Batch or Deduplicate.
func Identify[T any](s stream.Stream[T], id func(T) string) stream.Stream[T] {
	var add func(context.Context, T) context.Context // WithContext refuses it if it stays nil
	if id != nil {
		add = func(ctx context.Context, v T) context.Context {
			l, _ := lane.Of(ctx)
			return context.WithValue(ctx, givenKey{}, givenID{id: id(v), lineage: alo.LineageOf(ctx), lane: l})
		}
	}
	return s.WithContext(add, stream.Named("Identify"))
}

type givenKey struct{}

// givenID is what Identify has said, with what the element was at that point.
type givenID struct {
	id      string
	lineage alo.Lineage
	lane    lane.Lane
}

var errEmptyID = delegate.BadData(errors.New("the function given to Identify returned an empty ID"))

// idOf returns the ID of the element that ctx belongs to. Its text is a part of the stored format.
func idOf(ctx context.Context) (id string, err error) {
	lineage := alo.LineageOf(ctx)
	l, _ := lane.Of(ctx)
	// An ID from another lane is that of a batch's first member, or of the step that runs this stream.
	if given, ok := ctx.Value(givenKey{}).(givenID); ok && given.lane == l {
		if given.id == "" {
			return "", errEmptyID
		}
		id = "=" + escape(given.id)
		lineage = alo.Lineage{Children: lineage.Children[len(given.lineage.Children):], Joins: lineage.Joins - given.lineage.Joins}
	} else if m, ok := alo.SourceOf(ctx); ok {
		id = positionID(m)
		if lineage.Joins == 1 && isWholeMessage(alo.MembersOf(ctx)) {
			lineage.Joins-- // the chunks of a message are the same at each delivery
		}
	}
	switch {
	case lineage.Joins > 0:
		return "", configError("the element was made of several messages, which may be other ones at a redelivery; " +
			"use ConsumeBatches or MapBatches in place of Batch, or put Identify after the operator that joins them")
	case id == "":
		return "", configError("the message was first read where there are no offsets, as on MQTT; put Identify before this step")
	}
	for _, index := range lineage.Children {
		id += "," + strconv.Itoa(index)
	}
	return id, nil
}

// isWholeMessage reports whether the members are all the chunks of one message, as JoinChunks joins them.
func isWholeMessage(members []context.Context) (whole bool) {
	for i, member := range members {
		m, _ := alo.SourceOf(member)
		header := func(name string) string {
			value, _ := m.Header(name)
			return string(value)
		}
		if index, err := strconv.Atoi(header("x-chunk-index")); err != nil || index != i || whole {
			return false
		}
		last, _ := strconv.ParseBool(header("x-chunk-last"))
		count, _ := strconv.Atoi(header("x-chunk-count"))
		whole = last || count == i+1
	}
	return whole
}

// positionID returns "" for a message without a first position. The digest tells the message from
// one at the same offset of a topic that was deleted and made again, or of another cluster.
func positionID(m alo.Message) string {
	origin := delegate.OriginOf(m)
	if origin.Offset < 0 {
		return ""
	}
	if year := origin.Timestamp.UTC().Year(); year < 0 || year > 9999 { // a header cannot carry it through a move
		origin.Timestamp = time.Time{}
	}
	timestamp := strconv.AppendInt(nil, origin.Timestamp.UnixMilli(), 10)
	return fmt.Sprintf("%s/%d:%d#%s", escape(origin.Topic), origin.Partition, origin.Offset, digest([]byte(m.Group), timestamp, m.Key, m.Value))
}

// escape returns text as a part of an ID: short ASCII, without spaces or the punctuation between parts.
func escape(text string) string {
	const maxBytes = 256
	if escaped := url.QueryEscape(text); len(escaped) <= maxBytes {
		return escaped
	}
	return "#" + digest([]byte(text))
}

func digest(parts ...[]byte) string {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		hash.Write(part)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
