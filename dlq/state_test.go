package dlq

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/internal/ledger"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// deadAt is a letter that names its source offset.
func deadAt(source string, offset int, value string) *kafka.Record {
	return deadIn(source, 0, value, "x-source-offset", fmt.Sprint(offset))
}

func (f *fixture) counts() StateCounts {
	summary, err := f.Summarize(f.t.Context(), Filter{})
	require.NoError(f.t, err)
	return summary.States
}

func (f *fixture) letter(id ID) Letter {
	l, err := f.Letter(f.t.Context(), id)
	require.NoError(f.t, err)
	return l
}

// export returns the letters as they are after a way through a file.
func (f *fixture) export(filter Filter) *File {
	var text []byte
	for _, l := range f.letters(filter) {
		text = l.AppendLine(text)
	}
	file, err := ReadFile(strings.NewReader(string(text)))
	require.NoError(f.t, err)
	return file
}

func TestALetterIsSentOnceWhateverSelectsIt(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, source string) {
		f.put(0, deadIn(source, 0, "a", "x-error-message", "red"), deadIn(source, 0, "b", "x-error-message", "blue"), deadIn(source, 0, "c"))
		file, before := f.export(Filter{}), changeTime()
		f.send(Replay{Filter: Filter{Error: "red"}, Note: "fixed"})
		status := f.letter(ID{0, 0}).Status
		assert.WithinRange(t, status.Time, before, time.Now())
		assert.Equal(t, Status{State: StateReplayed, Time: status.Time, Note: "fixed"}, status)
		assert.Equal(t, []string{"b", "c"}, f.list(Filter{}))
		assert.Equal(t, []string{"a"}, f.list(Filter{State: StateReplayed}))

		file.Letters[0].Value, file.Letters[1].Value = []byte("A"), []byte("B")
		report := f.send(Replay{From: &File{file.Letters[:2]}})
		assert.Equal(t, [2]int64{1, 1}, [2]int64{report.Letters, report.Replayed})
		assert.True(t, f.letter(ID{0, 1}).Status.Edited)
		f.send(Replay{})
		other := f.newTopic(1)
		for _, r := range []Replay{{}, {From: file}, {To: other}, {Filter: Filter{Source: source, State: AnyState}}, {Filter: Filter{State: StateReplayed}}} {
			assert.EqualValues(t, 3, f.send(r).Replayed)
		}
		assert.Equal(t, []string{"a", "B", "c"}, f.values(source))
		assert.Equal(t, StateCounts{Replayed: 3}, f.counts())

		f.send(Replay{Filter: Filter{IDs: []ID{{0, 2}, {0, 0}, {0, 99}, {7, 0}}}, To: other, Again: time.Now()})
		assert.Equal(t, []string{"a", "c"}, f.values(other))
		history, err := f.History(t.Context(), f.letter(ID{0, 0}))
		require.NoError(t, err)
		require.Len(t, history.Changes, 2)
		assert.Equal(t, status, history.Changes[0])
		assert.Equal(t, other, history.Changes[1].To)
		_, err = f.Letter(t.Context(), ID{0, 3})
		assert.ErrorIs(t, err, ErrNoLetter)
	})
}

func TestAReplayAgainGoesOnWhereItStopped(t *testing.T) {
	inVirtualTime(t, func(f *fixture, source string) {
		want := f.putNumbered(source, 10)
		f.send(Replay{})
		again := Replay{Again: time.Now(), Rate: 1}
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(f.t.Context(), 4500*time.Millisecond)
		defer cancel()
		_, err := f.Replay(ctx, again)
		require.ErrorIs(f.t, err, context.DeadlineExceeded)
		assert.EqualValues(f.t, 5, f.send(again).Replayed)
		assert.Equal(f.t, slices.Repeat(want, 2), f.values(source))
	})
}

// Letters that it sent would still count as replayed before that time, and be sent by each run.
func TestAReplayAgainTakesNoTimeThatIsYetToCome(t *testing.T) {
	inVirtualTime(t, func(f *fixture, source string) {
		want := f.putNumbered(source, 1)
		f.send(Replay{})
		_, err := f.Replay(f.t.Context(), Replay{Again: time.Now().Add(2 * time.Hour)})
		assert.ErrorIs(f.t, err, stream.ErrConfig)
		again := Replay{Again: time.Now()}
		for range 2 { // within one millisecond
			f.send(again)
		}
		assert.Equal(f.t, slices.Repeat(want, 2), f.values(source))
	})
}

func TestDismissClosesWithoutSending(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, source string) {
		f.putNumbered(source, 4)
		var closed []int64
		f.OnClosed = func(n int64) { closed = append(closed, n) }
		f.send(Replay{Filter: Filter{BeforeOffset: 1}})
		d := Dismissal{Filter: Filter{BeforeOffset: 3}, Note: "tests"}
		plan, err := f.PlanDismiss(t.Context(), d)
		require.NoError(t, err)
		assert.EqualValues(t, 2, plan.Letters)
		assert.EqualValues(t, 2, f.dismiss(d))
		assert.Zero(t, f.dismiss(d))
		assert.Equal(t, []int64{1, 2}, closed)
		assert.Equal(t, StateCounts{1, 1, 2}, f.counts())
		assert.Equal(t, "tests", f.letter(ID{0, 1}).Status.Note)
		_, err = f.Dismiss(t.Context(), Dismissal{Filter: Filter{State: StateReplayed}})
		assert.ErrorIs(t, err, stream.ErrConfig)

		assert.EqualValues(t, 2, f.send(Replay{Again: time.Now(), From: f.export(Filter{State: AnyState})}).Dismissed)
		f.send(Replay{Filter: Filter{State: StateDismissed, FromOffset: 2}})
		assert.Equal(t, []string{"0", "0", "3", "2"}, f.values(source))
		assert.Equal(t, StateCounts{0, 3, 1}, f.counts())
	})
}

func TestAReplayLeavesOutWhatIsDismissedMeanwhile(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, source string) {
		f.putNumbered(source, 3)
		other := *f.Queue
		f.OnClosed = func(int64) {
			_, err := other.Dismiss(t.Context(), Dismissal{})
			require.NoError(t, err)
		}
		assert.EqualValues(t, 2, f.send(Replay{Rate: 19}).Dismissed) // in batches of one
		assert.Equal(t, []string{"0"}, f.values(source))
	})
}

func TestTheLettersOfOneMessageAreSentOnce(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, source string) {
		f.put(0, deadAt(source, 7, "pay"), deadAt(source, 7, "pay"), deadAt(source, 8, "pay"), deadAt(source, 7, "from a new topic"),
			deadIn(source, 0, "no offset"), deadIn(source, 0, "no offset"))
		plan, err := f.Plan(t.Context(), Replay{Kafka: kafka.Config{Brokers: f.cluster.Brokers()}, Rate: 1})
		require.NoError(t, err)
		report := f.send(Replay{})
		assert.Equal(t, [4]int64{5, 1, 5, 1}, [4]int64{plan.Letters, plan.Duplicates, report.Letters, report.Duplicates})
		assert.True(t, f.letter(ID{0, 1}).Status.Duplicate)

		// One that comes later is not sent either, edited or not, unless it is for another destination.
		f.put(0, deadAt(source, 7, "pay"), deadAt(source, 7, "pay"), deadAt(source, 7, "pay"))
		file := f.export(Filter{FromOffset: 8})
		file.Letters[0].Value = []byte("edited")
		assert.EqualValues(t, 1, f.send(Replay{From: file}).Duplicates)
		assert.EqualValues(t, 1, f.send(Replay{Filter: Filter{IDs: []ID{{0, 6}}}}).Duplicates)
		assert.EqualValues(t, 1, f.send(Replay{To: f.newTopic(1)}).Letters)
		assert.Equal(t, []string{"pay", "pay", "from a new topic", "no offset", "no offset"}, f.values(source))
		assert.Empty(t, f.list(Filter{}))

		related, err := f.Related(t.Context(), f.letter(ID{0, 0}))
		require.NoError(t, err)
		assert.Equal(t, []ID{{0, 1}, {0, 6}, {0, 7}, {0, 8}}, idsOf(related.Duplicates))
		assert.EqualValues(t, 5, f.send(Replay{Again: time.Now()}).Letters)
	})
}

func TestAMessageOfATopicMadeAnewIsNoDuplicate(t *testing.T) {
	f := newFixture(t)
	source := f.newTopic(1)
	now := time.Now()
	for _, hour := range []int{1, 1, 2, 2} {
		connect := record("connect", "__connect.errors.topic", source, "__connect.errors.partition", "0", "__connect.errors.offset", "8")
		connect.Timestamp = now.Add(-time.Duration(hour) * time.Hour)
		f.put(0, connect, deadIn(source, 0, "aloe", "x-source-offset", "7", "x-source-timestamp", fmt.Sprintf("2026-03-01T0%d:00:00.0000000Z", hour)))
	}
	f.send(Replay{From: f.export(Filter{BeforeOffset: 2})})
	assert.EqualValues(t, 4, f.send(Replay{}).Duplicates)
	assert.Equal(t, []string{"connect", "aloe", "connect", "aloe"}, f.values(source))
}

func idsOf(letters []Letter) (ids []ID) {
	for _, l := range letters {
		ids = append(ids, IDOf(l))
	}
	return ids
}

func TestADuplicateStaysOpenIfItsTwinIsRefused(t *testing.T) {
	f := newFixture(t)
	small := f.topic + "-small"
	require.NoError(t, f.cluster.CreateTopic(small, 1, map[string]string{"max.message.bytes": "1024"}))
	large := incompressible(20_000)
	f.put(0, deadAt(small, 7, large), deadAt(small, 7, large))
	_, err := f.Replay(t.Context(), Replay{})
	require.Error(t, err)
	assert.Equal(t, StateCounts{Open: 2}, f.counts())
}

func incompressible(length int) string {
	var text strings.Builder
	for i := 0; text.Len() < length; i++ {
		fmt.Fprint(&text, i*7919)
	}
	return text.String()
}

// failAgain moves the last record of a topic to the queue, as a stream that fails on it does.
func (f *fixture) failAgain(topic string) {
	all := f.records(topic)
	r := all[len(all)-1]
	m := alo.Message{Position: alo.Position{System: systemKafka, Topic: topic, Offset: r.Offset}, Value: r.Value}
	for _, h := range r.Headers {
		m.Headers = append(m.Headers, alo.Header(h))
	}
	name, _, err := f.store.identify(f.t.Context())
	require.NoError(f.t, err)
	dead := &kafka.Record{Value: r.Value}
	for _, h := range delegate.Letter(delegate.Failure{Err: os.ErrInvalid, Attempts: 1, Source: &m}, name, 0).Headers {
		dead.Headers = append(dead.Headers, kgo.RecordHeader(h))
	}
	f.put(0, dead)
}

func TestALetterThatDiesAgainIsLinked(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, source string) {
		f.put(0, deadAt(source, 77, "a"))
		for range 2 {
			require.EqualValues(t, 1, f.send(Replay{}).Letters)
			f.failAgain(source)
		}
		last := f.letter(ID{0, 2})
		assert.Empty(t, last.Headers)
		history, err := f.History(t.Context(), last)
		require.NoError(t, err)
		assert.Empty(t, history.Changes)
		require.Equal(t, []ID{{0, 1}, {0, 0}}, idsOf(history.Earlier))
		assert.Equal(t, StateReplayed, history.Earlier[0].Status.State)
		related, err := f.Related(t.Context(), history.Earlier[1])
		require.NoError(t, err)
		assert.Equal(t, []ID{{0, 1}}, idsOf(related.Later))

		// A link to another queue, to the letter itself, or of a message that was relayed leads nowhere.
		for i, link := range [][2]string{{"elsewhere/0:0", source}, {last.Topic + "/0:4", source}, {last.Topic + "/0:0", "upstream"}} {
			f.put(0, deadIn(source, 0, "b", HeaderReplayedLetter, link[0], HeaderReplayedTo, link[1], HeaderReplayCount, "1"))
			history, err = f.History(t.Context(), f.letter(ID{0, int64(3 + i)}))
			require.NoError(t, err)
			assert.Empty(t, history.Earlier, link)
		}
	})
}

func TestTheLettersOfAFileThatAreNotTheQueuesOwn(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, source string) {
		f.put(0, deadIn(source, 0, "own"))
		assert.Zero(t, f.send(Replay{From: &File{}}).Letters)
		own := f.letter(ID{0, 0})
		namesake, renamed, written := own, own, Parse(deadIn(source, 0, "written"))
		namesake.Value, namesake.Time = []byte("namesake"), own.Time.Add(-time.Hour)
		renamed.Value, renamed.Topic = []byte("renamed"), "other"
		file := &File{[]Letter{namesake, renamed, renamed, written, written, Parse(record("unknown"))}}
		report := f.send(Replay{From: file})
		assert.Len(t, report.Skipped, 1)
		assert.EqualValues(t, 1, report.Duplicates)

		file.Letters = append(file.Letters[2:], Parse(deadIn(source, 0, "added")))
		file.Letters[0].Value = []byte("edited")
		assert.EqualValues(t, 3, f.send(Replay{From: file}).Replayed)
		assert.Equal(t, []string{"namesake", "renamed", "written", "written", "added"}, f.values(source))
		assert.Equal(t, []string{"own"}, f.list(Filter{}))
		assert.EqualValues(t, 4, f.send(Replay{From: file, Again: time.Now()}).Letters)

		edited := own
		edited.Value = []byte("edited")
		_, err := f.Plan(t.Context(), Replay{From: &File{[]Letter{own, edited}}})
		assert.ErrorContains(t, err, "letters 1 and 2 of the file differ")
	})
}

func TestALineWithoutItsPlaceClosesNoOtherLetter(t *testing.T) {
	f := newFixture(t)
	source := f.newTopic(1)
	f.put(0, deadAt(source, 1, "a"), deadAt(source, 2, "b"), deadIn(source, 0, "c"), deadAt(source, 4, "d"))
	file := f.export(Filter{FromOffset: 1})
	for i := range file.Letters {
		file.Letters[i].Time = time.Time{}
	}
	file.Letters[0].Offset, file.Letters[1].Offset = 0, 0
	for range 2 {
		f.send(Replay{From: file})
	}
	assert.Equal(t, []string{"b", "c", "d"}, f.values(source))
	assert.Equal(t, []string{"a", "b", "c"}, f.list(Filter{}))
}

func TestAPurgedLetterKeepsItsState(t *testing.T) {
	f := newDirectoryFixture(t)
	source := f.newTopic(1)
	f.putNumbered(source, 2)
	file := f.export(Filter{})
	f.send(Replay{Filter: Filter{BeforeOffset: 1}})
	_, err := f.Purge(t.Context(), Purge{Unreplayed: true})
	require.NoError(t, err)
	require.Empty(t, f.list(Filter{State: AnyState}))
	for range 2 {
		f.send(Replay{From: file})
	}
	assert.Equal(t, []string{"0", "1"}, f.values(source))
}

func TestADirectoryMadeAnewStartsOpen(t *testing.T) {
	f := newDirectoryFixture(t)
	old := record("old")
	old.Timestamp = time.Now().Add(-time.Hour)
	f.put(0, old)
	f.dismiss(Dismissal{})
	for _, name := range []string{"letters-0000000000000000000.jsonl", "next-offset"} {
		require.NoError(t, os.Remove(filepath.Join(string(f.dir), name)))
	}
	f.put(0, record("new"))
	assert.Equal(t, []string{"new"}, f.list(Filter{}))
	f.dismiss(Dismissal{})
	assert.Empty(t, f.list(Filter{}))
}

func TestTheFileOfStatesSurvivesCrashesAndEditors(t *testing.T) {
	f := newDirectoryFixture(t)
	f.putNumbered("orders", 4)
	path := filepath.Join(string(f.dir), "states.jsonl")
	rewrite := func(edit func(string) string) {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, []byte(edit(string(text))), 0o600))
	}
	f.dismiss(Dismissal{Filter: Filter{BeforeOffset: 1}})
	for i, edit := range []func(string) string{
		func(text string) string { return text + text[:40] + "\x00\x00" },
		func(text string) string {
			return "\uFEFF" + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\r\n\r\n")
		},
	} {
		rewrite(edit)
		assert.Len(t, f.list(Filter{}), 3-i)
		assert.EqualValues(t, 1, f.dismiss(Dismissal{Filter: Filter{BeforeOffset: int64(2 + i)}}))
		assert.Len(t, f.list(Filter{}), 2-i)
	}
	rewrite(func(text string) string { return text + `{"aloe_state":2}` + "\n" })
	_, err := f.Summarize(t.Context(), Filter{})
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorContains(t, err, "states.jsonl: line 5: its version is 2")
}

func TestStateFormat(t *testing.T) {
	var changes ledger.Changes
	status := Status{State: StateReplayed, Time: time.UnixMilli(1772375460000).UTC(), Note: "fixed"}
	letters := exported()
	edited, foreign, written := fromQueue(&letters[0]), &outgoing{letter: letters[1]}, &outgoing{letter: letters[2]}
	edited.original, edited.letter.Value = &letters[0], []byte("edited")
	foreign.identity, written.identity = foreignFingerprint(&letters[1]), writtenFingerprint(&letters[2], 1)
	edited.aim(destination{systemKafka, "rescue"})
	for _, p := range []*outgoing{edited, foreign, written} {
		p.record(&changes, status)
	}
	for _, i := range []int{0, 2, 3} {
		changes.Add(Status{State: StateDismissed, Time: status.Time}, new(ledger.PlaceOf(&letters[i])))
	}
	var text []byte
	for _, c := range changes.List {
		text = append(append(text, c.Encode()...), '\n')
	}
	letters[3].Status = status
	golden(t, "states-v1.jsonl", string(letters[3].AppendLine(text)))
	requireRoundTrip(t, letters[3])
}
