package dlq

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/kafka"
)

func TestACorrectedKeyOrTopicPicksItsPartition(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, _ string) {
		source, other := f.newTopic(3), f.newTopic(3)
		// This shows where the key belongs. The letters came from the next partition.
		require.NoError(t, f.cluster.Produce(&kafka.Record{Topic: other, Key: []byte("right")}))
		byKey := f.records(other)[0].Partition
		old, third := (byKey+1)%3, (byKey+2)%3

		cases := []struct {
			key  string
			edit func(*Letter)
			want int32
		}{
			{"right", func(*Letter) {}, old},
			{"right", func(l *Letter) { l.Headers = nil }, old},
			{"wrong", func(l *Letter) { l.Key = []byte("right") }, byKey},
			{"right", func(l *Letter) { l.Source.Topic = other }, byKey},
			{"wrong", func(l *Letter) { l.Key, l.Source.Partition = []byte("right"), third }, third},
			{"right", func(l *Letter) { l.Topic = "another.queue" }, old},
			{"right", func(l *Letter) { l.Topic, l.Source.Topic = "another.queue", other }, byKey},
			{"right", func(l *Letter) { l.Topic, l.FailureHeaders = "", nil }, old},
		}
		for i, c := range cases {
			r := deadIn(source, int(old), strconv.Itoa(i), "trace", "abc")
			r.Key = []byte(c.key)
			f.put(0, r)
		}
		file, want := &File{Letters: f.letters(Filter{})}, map[string]int32{"": byKey}
		for i, c := range cases {
			c.edit(&file.Letters[i])
			want[strconv.Itoa(i)] = c.want
		}
		var repartitioned int64
		for _, d := range f.send(Replay{From: file}).Destinations {
			repartitioned += d.Repartitioned
		}
		assert.EqualValues(t, 3, repartitioned)
		got := map[string]int32{}
		for _, r := range append(f.records(source), f.records(other)...) {
			got[string(r.Value)] = r.Partition
		}
		assert.Equal(t, want, got)
	})
}

func TestAnUneditedLetterKeepsItsPartitionInEveryDialect(t *testing.T) {
	for _, c := range dialectCases {
		l := Parse(record("v", c.headers...))
		assert.False(t, hasStalePartition(&l, nil), c.name)
	}
}
