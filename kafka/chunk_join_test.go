package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/streamtest"
)

// chunkScript makes records of words such as "a#x:1/3!=hi": key a, id x, index 1, count 3, the
// last, value hi. Only the key and the value are required.
func chunkScript(script string) (records []*kafka.Record) {
	for word := range strings.FieldsSeq(script) {
		label, value, _ := strings.Cut(word, "=")
		r := &kafka.Record{Value: []byte(value)}
		label, last := strings.CutSuffix(label, "!")
		for _, part := range [][2]string{{"/", "x-chunk-count"}, {":", "x-chunk-index"}, {"#", "x-chunk-id"}} {
			if before, text, found := strings.Cut(label, part[0]); found {
				label, r.Headers = before, append(r.Headers, kgo.RecordHeader{Key: part[1], Value: []byte(text)})
			}
		}
		if last {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: "x-chunk-last", Value: []byte("True")})
		}
		r.Key = []byte(label)
		records = append(records, r)
	}
	return records
}

// chunkBench is a joiner between an in-memory source and a dead-letter endpoint.
type chunkBench struct {
	source   *streamtest.Source[*kafka.Record]
	letters  *streamtest.Endpoint
	joined   log
	failures log // the kind of each failure, as a value
}

func newChunkBench() *chunkBench {
	return &chunkBench{source: streamtest.NewOpenSource[*kafka.Record](), letters: streamtest.NewEndpoint("dlq")}
}

func (b *chunkBench) add(lane int32, records ...*kafka.Record) {
	for _, r := range records {
		r.Partition = lane
		b.source.AddMessages(streamtest.Message[*kafka.Record]{Value: r, Lane: lane, Key: r.Key, Payload: r.Value})
	}
}

func (b *chunkBench) stream(limits kafka.ChunkLimits, step func(context.Context, *kafka.Record) error) stream.Stream[*kafka.Record] {
	return kafka.JoinChunks(b.source.Stream(), limits).Consume(step).Consume(b.joined.add).
		OnError(delegate.MoveTo(b.letters).Publish(func(ctx context.Context, f delegate.Failure) {
			_ = b.failures.add(ctx, &kafka.Record{Value: []byte(chunkFailureKind(f.Err))})
		}))
}

// start runs the stream in a bubble until it is idle. stop returns Run's error.
func (b *chunkBench) start(t *testing.T, limits kafka.ChunkLimits, step func(context.Context, *kafka.Record) error) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- b.stream(limits, step).Run(ctx, quiet) }()
	synctest.Wait()
	return func() error { cancel(); return <-ended }
}

func (b *chunkBench) moved() string {
	var values []string
	for _, m := range b.letters.Sent() {
		values = append(values, string(m.Value))
	}
	return strings.Join(values, " ")
}

func chunkFailureKind(err error) string {
	switch {
	case !codec.IsBadData(err):
		return "step"
	case errors.Is(err, kafka.ErrChunkMissing):
		return "missing"
	case errors.Is(err, kafka.ErrChunkLimit):
		return "limit"
	}
	return "header"
}

func TestChunkRules(t *testing.T) {
	for name, c := range map[string]struct {
		script, joined, moved, failures string
		limits                          kafka.ChunkLimits
	}{
		"by the last flag":        {script: "a:0=x a:1=y a:2!=z", joined: "xyz"},
		"by the count":            {script: "a:0/2=x a:1/2=y", joined: "xy"},
		"one chunk":               {script: "a:0!=x", joined: "x"},
		"keys interleave":         {script: "a:0=x b:0=p c=plain b:1!=q a:1!=y", joined: "plain pq xy"},
		"producers interleave":    {script: "a#1:0=x a#2:0=p a#1:1!=y a#2:1!=q", joined: "xy pq"},
		"repeats":                 {script: "a:0=x a:0=x a:1=y a:1=y a:2!=z a:1=y a:2!=z", joined: "xyz"},
		"the same message twice":  {script: "a:0=x a:1!=y a:0=x a:1!=y", joined: "xy xy"},
		"a retry":                 {script: "a:0=x a:1=y a:0=x a:1=y a:2!=z", joined: "xyz"},
		"a retry after a gap":     {script: "a:0=x a:2!=z a:0=x a:1=y a:2!=z", joined: "xyz"},
		"a retry after no start":  {script: "a:1=y a:2!=z a:0=x a:1=y a:2!=z", joined: "xyz"},
		"a producer restarts":     {script: "a#1:0=x a#1:1=y a#2:0=x a#2:1=y a#2:2!=z", joined: "xyz"},
		"a producer stalls":       {script: "a#1:0=x a#2:0=x a#2:1!=q a#1:1!=y", joined: "xq xy"},
		"a producer dies":         {script: "a#1:0=x a#1:1=y a#2:0=p a#2:1!=q", joined: "pq", moved: "x y", failures: "missing"},
		"another message begins":  {script: "a:0=x a:1=y a:0=p a:1!=q", joined: "pq", moved: "x y", failures: "missing"},
		"one that begins alike":   {script: "a:0=x a:1=y a:0=x a:1!=q", joined: "xq", moved: "y", failures: "missing"},
		"a repeat that says last": {script: "a:0/3=x a:1=y a:1!=y a:2=z", joined: "xyz"},
		"no room for two attempts": {
			script: "a#1:0=x a#1:1=y a#1:2=z a#2:0=x a#2:1=y a#2:2=z a#2:3!=w", joined: "xyzw",
			limits: kafka.ChunkLimits{MaxMessageBytes: 10, MaxOpenBytes: 2000},
		},
		"a gap":                   {script: "a:0=x a:2=y a:3!=z b=ok", joined: "ok", moved: "x y z", failures: "missing"},
		"no start":                {script: "a:1=y a:2!=z", moved: "y z", failures: "missing"},
		"no start, after a whole": {script: "a:0=x a:1!=y a:1!=q", joined: "xy", moved: "q", failures: "missing"},
		"no start, then a whole":  {script: "a:1=y a:0=p a:1!=q", joined: "pq", moved: "y", failures: "missing"},
		"no end":                  {script: "a:0=x a:1=y", moved: "x y", failures: "missing"},
		"a false repeat":          {script: "a:0=x a:1=y a:1=q a:2!=z", moved: "x y q z", failures: "missing"},
		"the count changes":       {script: "a:0/3=x a:1/2=y", moved: "x y", failures: "missing"},
		"last too soon":           {script: "a:0/3=x a:1!=y", moved: "x y", failures: "missing"},
		"a huge count":            {script: "a:0/999999999=x", moved: "x", failures: "missing"},
		"a step fails":            {script: "a:0=b b=ok a:1=a a:2!=d", joined: "ok", moved: "b a d", failures: "step"},
		"junk headers": {
			script: "a:-1=1 a:one=2 a:=3 a:99999999999999999999=4 a:0/0=5 a:2/2=6 a:0/2!=7",
			moved:  "1 2 3 4 5 6 7", failures: strings.TrimSpace(strings.Repeat("header ", 7)),
		},
		"at the size limit": {script: "a:0=xx a:1!=y", joined: "xxy", limits: kafka.ChunkLimits{MaxMessageBytes: 3}},
		"over the size limit": {
			script: "a:0=xx a:1=yy a:2!=z a:0=p a:1!=q", joined: "pq", moved: "xx yy z", failures: "limit limit",
			limits: kafka.ChunkLimits{MaxMessageBytes: 3},
		},
		"too many open": {
			script: "a:0=x b:0=p c:0=m b:1!=q c:1!=n a:1!=y", joined: "pq mn", moved: "x y", failures: "limit limit",
			limits: kafka.ChunkLimits{MaxOpen: 2},
		},
		"empty chunks take memory too": {
			script: "a:0=x a:1!=y b:0= b:1= b:2= b:3=z", joined: "xy", moved: "   z", failures: "limit limit",
			limits: kafka.ChunkLimits{MaxMessageBytes: 10, MaxOpenBytes: 900},
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newChunkBench()
			b.add(0, chunkScript(c.script)...)
			b.source.Close()
			require.NoError(t, b.stream(c.limits, failing("bad")).Run(t.Context(), quiet))

			assert.Equal(t, c.joined, strings.Join(b.joined.values(), " "))
			assert.Equal(t, c.moved, b.moved())
			assert.Equal(t, c.failures, strings.Join(b.failures.values(), " "))
			streamtest.AssertAcked(t, b.source)
		})
	}
}

func TestChunksOfOneKeyInTwoPartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newChunkBench()
		b.add(0, chunkScript("a:0/2=x")...)
		b.add(1, chunkScript("a:0/2=p")...)
		stop := b.start(t, kafka.ChunkLimits{}, failing())
		streamtest.AssertPending(t, b.source)
		b.add(0, chunkScript("a:1/2=y")...)
		b.add(1, chunkScript("a:1/2=q")...)
		synctest.Wait()
		require.NoError(t, stop())
		assert.ElementsMatch(t, []string{"xy", "pq"}, b.joined.values())
	})
}

func TestChunkTimeoutCountsFromTheLatestChunk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newChunkBench()
		b.add(0, chunkScript("a:0=x")...)
		stop := b.start(t, kafka.ChunkLimits{}, failing())
		time.Sleep(50 * time.Second)
		b.add(0, chunkScript("a:1=y")...)
		time.Sleep(59 * time.Second)
		assert.Empty(t, b.moved())
		time.Sleep(2 * time.Second)
		assert.Equal(t, "x y", b.moved())

		b.add(0, chunkScript("a:2!=z")...)
		synctest.Wait()
		require.NoError(t, stop())
		assert.Equal(t, "x y z", b.moved(), "the dead letter can be joined again")
		assert.Equal(t, []string{"missing", "missing"}, b.failures.values())
	})
}

func TestChunksDoNotTimeOutBehindASlowStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newChunkBench()
		b.add(0, chunkScript("a:0=x b=slow c=slow a:1!=y")...)
		stop := b.start(t, kafka.ChunkLimits{}, func(context.Context, *kafka.Record) error { time.Sleep(time.Hour); return nil })
		time.Sleep(4 * time.Hour)
		require.NoError(t, stop())
		assert.Equal(t, []string{"slow", "slow", "xy"}, b.joined.values())
	})
}

func TestChunksDoNotFailForTheRoomThatOtherLanesTake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, limits := newChunkBench(), kafka.ChunkLimits{MaxOpen: 2}
		b.add(0, chunkScript("a:0/2=x")...)
		b.add(1, chunkScript("a:0/2=p")...)
		stop := b.start(t, limits, failing())
		b.add(0, chunkScript("b:0/2=y")...)
		synctest.Wait()
		b.add(1, chunkScript("b:0/2=q a:1/2=p b:1/2=q")...)
		synctest.Wait()
		assert.Zero(t, b.joined.count(), "only one lane may go beyond the limit")
		b.add(0, chunkScript("a:1/2=x b:1/2=y")...)
		synctest.Wait()
		require.NoError(t, stop())
		assert.ElementsMatch(t, []string{"xx", "yy", "pp", "qq"}, b.joined.values())
		assert.Empty(t, b.moved())
	})
}

func TestStalledChunksAreNotTakenForDuplicatesAtAStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newChunkBench()
		b.add(0, chunkScript("a#1:0=x a#2:0=x a#2:1!=q")...)
		require.NoError(t, b.start(t, kafka.ChunkLimits{}, failing())())
		assert.Equal(t, alo.Abandoned, b.source.Elements()[0].Outcome)
	})
}

// wholeMessages is a partition that notes which chunks no commit may split.
type wholeMessages struct{ offsets [][]int64 }

func (*wholeMessages) ExpectChunks()               {}
func (*wholeMessages) Exempt(int)                  {}
func (w *wholeMessages) KeepWhole(offsets []int64) { w.offsets = append(w.offsets, offsets) }

func TestNoCommitSplitsTheChunksOfADuplicate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, whole := newChunkBench(), new(wholeMessages)
		for i, r := range chunkScript("a#1:0=x a#1:1=y a#2:0=x a#2:1=y a#2:2!=z") {
			r.Offset, r.Context = int64(i), record.From(whole)
			b.add(0, r)
		}
		b.source.Close()
		require.NoError(t, b.stream(kafka.ChunkLimits{}, failWith(nil)).Run(t.Context(), quiet))
		assert.Empty(t, b.moved())
		assert.Equal(t, [][]int64{{2, 3, 4}, {0, 1}}, whole.offsets)
	})
}

func TestJoinChunksKeepsTheLaws(t *testing.T) {
	scripts := []string{"k=N", "k:0!=N", "k#N:0/2=N k#N:1/2=", "k#N:0= k#N:1=N k#N:0= k#N:1=N k#N:1=N k#N:2!="}
	streamtest.CheckLaws(t, func(s stream.Stream[int]) stream.Stream[*kafka.Record] {
		return kafka.JoinChunks(stream.FlatMap(s, func(_ context.Context, n int) ([]*kafka.Record, error) {
			return chunkScript(strings.ReplaceAll(scripts[n%len(scripts)], "N", strconv.Itoa(n))), nil
		}), kafka.ChunkLimits{MaxOpen: 2})
	}, streamtest.Laws[int, *kafka.Record]{Input: func(n int) int { return n }})
}

func TestChunksSurviveShutdownAndRevocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, began := newChunkBench(), time.Now()
		b.add(0, chunkScript("a#1:0=x a#2:0=p")...)
		b.add(1, chunkScript("b:0=m")...) // one of the two lanes waits for room
		limits := kafka.ChunkLimits{MaxOpen: 2}
		stop := b.start(t, limits, failing())
		b.source.Revoke(0, time.Minute)
		b.source.Revoke(1, time.Minute)
		streamtest.AssertUnacked(t, b.source)
		b.source.Assign(0)
		synctest.Wait()
		b.source.Assign(1)
		synctest.Wait()
		require.NoError(t, stop())
		streamtest.AssertUnacked(t, b.source)
		assert.Less(t, time.Since(began), time.Second)

		b.add(0, chunkScript("a#1:1!=y a#2:1!=q")...)
		b.add(1, chunkScript("b:1!=n")...)
		b.source.Close()
		require.NoError(t, b.stream(kafka.ChunkLimits{}, failing()).Run(t.Context(), quiet))
		assert.ElementsMatch(t, []string{"xy", "pq", "mn"}, b.joined.values())
		assert.Empty(t, b.moved())
	})
}

func TestChunkMistakesInConfiguration(t *testing.T) {
	records := streamtest.NewSource[*kafka.Record]().Stream()
	for _, limits := range []kafka.ChunkLimits{{Timeout: -1}, {MaxOpen: -1}, {MaxOpenBytes: 1 << 20}} {
		assert.ErrorIs(t, kafka.JoinChunks(records, limits).Run(t.Context()), stream.ErrConfig)
	}
	assert.ErrorContains(t, kafka.SendChunks(records, nil, 0, forwardTo("t")).Run(t.Context()), "size 0")
	assert.ErrorIs(t, kafka.SendChunks(records, nil, 1, forwardTo("t")).Run(t.Context()), stream.ErrConfig)
}

// FuzzChunkJoiner makes a chunk of every three bytes, with its offset as its value. Since none
// repeats another, each must be part of a well-formed message, or else moved.
func TestChunksAreRefusedWhereLanesCouldWaitForEachOther(t *testing.T) {
	type records = stream.Stream[*kafka.Record]
	for name, mix := range map[string]func(records) records{
		"Sequential": records.Sequential,
		"Concurrent": func(s records) records { return s.Concurrent(2) },
		"ConcurrentByKey": func(s records) records {
			return stream.ConcurrentByKey(s, 2, func(r *kafka.Record) string { return string(r.Key) })
		},
	} {
		joined := kafka.JoinChunks(mix(streamtest.NewSource(chunkScript("a:0=x a:1!=y")...).Stream()), kafka.ChunkLimits{})
		assert.ErrorIs(t, joined.OnError(delegate.Skip()).Run(t.Context()), stream.ErrConfig, name)
	}
}

func FuzzChunkJoiner(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 1, 0, 64, 2, 0})
	f.Add([]byte{0, 0, 2, 1, 0, 2, 2, 0, 0, 0, 1, 2, 65, 3, 7, 64, 7, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		numbers := []string{"0", "1", "2", "3", "4", "-1", "1073741823", "\xff"}
		var words []string
		for i := 0; i+3 <= min(len(data), 300); i += 3 {
			word := fmt.Sprintf("%d#%d:%s", data[i]&3, data[i]>>2&1, numbers[data[i+1]&7])
			if count := data[i+2] & 7; count > 0 {
				word += "/" + numbers[count]
			}
			words = append(words, fmt.Sprintf("%s%s=%d,", word, strings.Repeat("!", int(data[i]>>6&1)), i/3))
		}
		b, records := newChunkBench(), chunkScript(strings.Join(words, " "))
		b.add(0, records...)
		b.source.Close()
		limits := kafka.ChunkLimits{MaxMessageBytes: 12, MaxOpenBytes: 5000, MaxOpen: 3}
		require.NoError(t, b.stream(limits, failing()).Run(t.Context(), quiet))

		want := map[int]alo.Outcome{}
		claim := func(value string, o alo.Outcome) *kafka.Record {
			n, err := strconv.Atoi(strings.TrimSuffix(value, ","))
			require.NoError(t, err)
			require.NotContains(t, want, n, "a chunk was used twice")
			want[n] = o
			return records[n]
		}
		for _, joined := range b.joined.records() {
			require.LessOrEqual(t, len(joined.Value), limits.MaxMessageBytes)
			var first *kafka.Record
			for i, value := range strings.Split(strings.TrimSuffix(string(joined.Value), ","), ",") {
				chunk := claim(value, alo.Processed)
				if i == 0 {
					first = chunk
				}
				require.Equal(t, strconv.Itoa(i), header(chunk, "x-chunk-index"))
				require.Equal(t, joined.Key, chunk.Key)
				require.Equal(t, header(first, "x-chunk-id"), header(chunk, "x-chunk-id"))
			}
		}
		for value := range strings.FieldsSeq(b.moved()) {
			claim(value, alo.Moved)
		}
		for n, element := range b.source.Elements() {
			require.Equal(t, want[n], element.Outcome, words[n])
		}
	})
}
