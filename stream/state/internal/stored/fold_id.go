package stored

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

// FoldID is the same for the fold of an element into a key, and for that of its replay.
func FoldID(ctx context.Context, key string) string {
	hash := sha256.New()
	writeOrigins(ctx, hash)
	_, _ = fmt.Fprintf(hash, "%v\n%s", alo.LineageOf(ctx).Children, key)
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

func writeOrigins(ctx context.Context, to io.Writer) {
	members := alo.MembersOf(ctx)
	for _, member := range members {
		writeOrigins(member, to)
	}
	if m, _ := alo.SourceOf(ctx); members == nil {
		origin := delegate.OriginOf(m)
		_, _ = fmt.Fprintf(to, "%s/%d:%d\n", origin.Topic, origin.Partition, origin.Offset)
	}
}
