package progress

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// Topic tells a topic from an earlier one of the same name. It is a checksum of the cluster's ID, and
// then the topic's ID. The zero Topic is unknown, as it is before Kafka 2.8.
type Topic [crc32.Size + 16]byte

// NewTopic returns the Topic with these IDs.
func NewTopic(clusterID string, topicID [16]byte) (t Topic) {
	binary.BigEndian.PutUint32(t[:], crc32.ChecksumIEEE([]byte(clusterID)))
	copy(t[crc32.Size:], topicID[:])
	return t
}

// ID returns the topic's ID.
func (t Topic) ID() [16]byte { return [16]byte(t[crc32.Size:]) }

// Known reports whether the cluster has given the topic's ID.
func (t Topic) Known() bool { return t.ID() != [16]byte{} }

// Replaces reports whether t was created after old was deleted. A copy of a topic on another cluster
// has an ID of its own too, but replaces nothing: commits that were copied along with it still hold.
func (t Topic) Replaces(old Topic) bool {
	return t.Known() && old.Known() && t != old && bytes.Equal(t[:crc32.Size], old[:crc32.Size])
}

// Topic returns the topic that the commit was made for, which is unknown if its metadata does not say.
func (c Commit) Topic() Topic {
	m, _ := decodeMetadata(c.Offset, c.Metadata)
	return m.topic
}

// StartOf returns the commit of a partition of t that is to be read from offset on.
func (t Topic) StartOf(offset int64) Commit {
	return Commit{Offset: offset, Epoch: NoEpoch, Metadata: metadata{topic: t}.encode(offset, MaxMetadataBytes)}
}
