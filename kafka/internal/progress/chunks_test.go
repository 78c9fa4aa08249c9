package progress

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/aloestream/aloe/internal/seeded"
)

// Members join interleaved messages, settle their chunks one by one, commit with little room for
// metadata, rewind and crash. None may ever get a part of a message without the rest.
func TestNoCommitOrRewindSplitsAMessage(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var log []*kgo.Record
		sizes, keys, written := map[string]int{}, [][]byte{nil, []byte("a"), []byte("b")}, map[int]int{}
		for offset, n := range rapid.SliceOfN(rapid.IntRange(-3, 5), 1, 24).Draw(t, "messages") {
			r := &kgo.Record{Offset: int64(offset), Key: keys[(n+3)%3], Topic: "plain" + strconv.Itoa(offset)}
			if n >= 0 {
				r.Topic = strconv.Itoa(n)
				r.Headers = []kgo.RecordHeader{{Key: "x-chunk-id", Value: []byte(r.Topic)}, {Key: "x-chunk-index", Value: []byte(strconv.Itoa(written[n]))}}
			}
			log, written[n], sizes[r.Topic] = append(log, r), written[n]+1, sizes[r.Topic]+1
		}
		var stored Commit
		finished := map[int64]bool{}
		for lives := 4; lives >= 0; lives-- {
			tr, entry, unfetched := trackerAt(stored), new(Entry), from(log, stored.Offset)
			open, joined := map[string][]int64{}, [][]int64(nil)
			commit := func() {
				limit := rapid.SampledFrom([]int{MaxMetadataBytes, 18, 0}).Draw(t, "limit")
				if next, ok := tr.Pending(limit, rapid.Bool().Draw(t, "last")); ok {
					stored = next
				}
			}
			crashed := false
			for len(unfetched)+len(joined) > 0 && !crashed {
				switch step := rapid.IntRange(0, 20).Draw(t, "step"); {
				case step == 20:
					unfetched, open, joined = from(log, tr.Rewind().Offset), map[string][]int64{}, nil
				case len(joined) == 0 || len(unfetched) > 0 && step%2 == 0:
					for _, r := range tr.Admit(entry, unfetched[:1:1]) {
						tr.ExpectChunks()
						if open[r.Topic] = append(open[r.Topic], r.Offset); len(open[r.Topic]) == sizes[r.Topic] {
							tr.KeepWhole(open[r.Topic])
							joined = append(joined, open[r.Topic])
							delete(open, r.Topic)
						}
					}
					unfetched = unfetched[1:]
				default:
					i := rapid.IntRange(0, len(joined)-1).Draw(t, "finish")
					for _, offset := range joined[i] {
						finished[offset] = true
						tr.Settle(entry, offset, true)
						if commit(); lives > 0 && rapid.IntRange(0, 10).Draw(t, "crash") == 10 {
							crashed = true
							break
						}
					}
					joined = slices.Delete(joined, i, i+1)
				}
				commit()
			}
			if !crashed {
				require.Empty(t, open, "these chunks came without the rest of their messages")
			}
		}
		require.Len(t, finished, len(log))
	})
}
