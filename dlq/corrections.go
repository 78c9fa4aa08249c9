package dlq

import (
	"fmt"
	"hash/crc32"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq/letter"
)

// keyChecksum returns the letter's KeyChecksum, which is part of the format of an export. Only a
// letter that names its source partition needs one.
func keyChecksum(l *Letter) string {
	switch {
	case l.Source.Partition < 0:
		return ""
	case l.Key == nil:
		return "none"
	}
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(l.Key))
}

// hasStalePartition reports whether the key or the topic of a file's letter has been corrected,
// while its source partition is still the one that went with the old ones. original is the
// queue's letter. If that is gone, original is l or nil, and l's checksum and failure headers tell.
func hasStalePartition(l, original *Letter) bool {
	var source alo.Position
	var sameKey bool
	if original != nil && original != l {
		source, sameKey = original.Source, sameBytes(l.Key, original.Key)
	} else {
		source = letter.Parse(alo.Message{Position: alo.Position{Topic: l.Topic}, Headers: l.FailureHeaders}).Source
		sameKey = l.KeyChecksum == "" || l.KeyChecksum == keyChecksum(l)
	}
	return l.Source.Partition == source.Partition && (l.Source.Topic != source.Topic || !sameKey)
}
