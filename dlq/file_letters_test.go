package dlq

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/kafka"
)

func (f *fixture) purgeAll() {
	_, err := f.Purge(f.t.Context(), Purge{Unreplayed: true})
	require.NoError(f.t, err)
	require.Empty(f.t, f.list(Filter{State: AnyState}))
}

// putAt puts a letter with each value, the first at the given time and the others a second apart.
func (f *fixture) putAt(at time.Time, source string, values ...string) {
	for i, value := range values {
		r := deadIn(source, 0, value)
		r.Timestamp = at.Add(time.Duration(i) * time.Second)
		f.put(0, r)
	}
}

// One service on several machines has directories of one name, which fill in the same outage.
func TestALetterOfANamesakeQueueSharesNoState(t *testing.T) {
	here, there, third := newDirectoryFixture(t), newDirectoryFixture(t), newDirectoryFixture(t)
	source, at := here.newTopic(1), time.Now()
	here.putAt(at, source, "a", "b", "c")
	there.putAt(at.Add(time.Second), source, "d")
	third.putAt(at.Add(time.Second), source, "e")
	here.send(Replay{})
	here.purgeAll()
	for range 2 {
		here.send(Replay{From: there.export(Filter{})})
		here.send(Replay{From: third.export(Filter{})})
	}
	assert.Equal(t, []string{"a", "b", "c", "d", "e"}, here.values(source))
}

func TestAnExportOfATopicMadeAnewClosesNoNewLetter(t *testing.T) {
	inVirtualTime(t, func(f *fixture, source string) {
		at := time.Now()
		f.putAt(at, source, "old")
		file := f.export(Filter{})
		_, err := f.admin.DeleteTopic(f.t.Context(), f.topic)
		require.NoError(f.t, err)
		require.NoError(f.t, f.cluster.CreateTopic(f.topic, 2, nil))
		f.putAt(at, source, "new")
		f.send(Replay{From: file})
		assert.Equal(f.t, []string{"new"}, f.list(Filter{}))
	})
}

// A container's volume has another name on its host.
func TestAPurgedLetterKeepsItsStateUnderAnotherPath(t *testing.T) {
	f := newDirectoryFixture(t)
	source := f.newTopic(1)
	f.putNumbered(source, 3)
	file := f.export(Filter{})
	f.send(Replay{Filter: Filter{BeforeOffset: 1}})
	f.dismiss(Dismissal{Filter: Filter{BeforeOffset: 2}})
	f.purgeAll()
	moved := filepath.Join(t.TempDir(), "_data")
	require.NoError(t, os.Rename(string(f.dir), moved))
	var err error
	f.Queue, err = OpenDirectory(moved)
	require.NoError(t, err)
	f.send(Replay{From: file})
	assert.Equal(t, []string{"0", "2"}, f.values(source))
}

func TestAPurgedLetterOfAnExportOfVersion1KeepsItsState(t *testing.T) {
	f := newDirectoryFixture(t)
	source := f.newTopic(1)
	f.putNumbered(source, 1)
	file := f.export(Filter{})
	file.Letters[0].QueueID = ""
	f.send(Replay{})
	f.purgeAll()
	assert.EqualValues(t, 1, f.send(Replay{From: file}).Replayed)
}

func TestACorrectedKeyPicksItsPartitionOnceTheLetterIsGone(t *testing.T) {
	f := newDirectoryFixture(t)
	source := f.newTopic(3)
	require.NoError(t, f.cluster.Produce(&kafka.Record{Topic: source, Key: []byte("right"), Value: []byte("probe")}))
	byKey := f.records(source)[0].Partition
	old := (byKey + 1) % 3
	for value, key := range map[string][]byte{"corrected": []byte("wrong"), "added": nil, "unedited": []byte("right")} {
		r := deadIn(source, int(old), value)
		r.Key = key
		f.put(0, r)
	}
	file := f.export(Filter{})
	f.purgeAll()
	for i := range file.Letters {
		file.Letters[i].Key = []byte("right")
	}
	f.send(Replay{From: file})
	got := map[string]int32{}
	for _, r := range f.records(source) {
		got[string(r.Value)] = r.Partition
	}
	assert.Equal(t, map[string]int32{"probe": byKey, "corrected": byKey, "added": byKey, "unedited": old}, got)
}

func TestASystemMayBeWrittenInEitherCase(t *testing.T) {
	f := newFixture(t)
	source := f.newTopic(1)
	f.put(0, deadAt(source, 7, "a"), deadAt(source, 7, "a"))
	file := f.export(Filter{BeforeOffset: 1})
	file.Letters[0].Source.System = "Kafka "
	assert.Empty(t, f.send(Replay{From: file}).Skipped)
	assert.Empty(t, f.letter(ID{0, 0}).Status.To)
	f.send(Replay{})
	assert.Equal(t, []string{"a"}, f.values(source))
}
