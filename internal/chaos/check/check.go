// Package check judges a chaos run from its three topics alone. It shares no code with the
// library: it imports franz-go and the standard library, and a test holds it to that.
//
// An input record's value is unique, and begins with [Poison] if it can never be processed.
// A worker copies the key and value of every other record to the output.
package check

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// Poison begins the value of a record that belongs in the dead-letter topic.
	Poison = "poison"
	// Fatal begins the value of a poison record that kills the worker which runs it.
	Fatal = Poison + "-fatal"
	// WriterHeader is the header of an output record that holds its [Writer], as text.
	WriterHeader = "writer"

	crashedError   = "the process died twice" // begins the error of a letter that is blamed for crashes
	examplesOfEach = 3
	writerFormat   = "%d@%d"
)

// Writer is a worker process in one generation of its group (with KIP-848, one member epoch).
// A partition's later owner always has a higher generation.
type Writer struct{ Worker, Generation int }

// String returns the text of [WriterHeader].
func (w Writer) String() string { return fmt.Sprintf(writerFormat, w.Worker, w.Generation) }

// Report is the verdict on a run.
type Report struct {
	// ExactlyOnce says that Duplicates and StaleWrites are violations too.
	ExactlyOnce bool
	// Records, Poison, Fatal and Keys describe the input.
	Records, Poison, Fatal, Keys int

	// Lost counts the input records that are in neither the output nor the dead letters.
	Lost int
	// GoodDeadLettered counts the dead letters that are not poison.
	GoodDeadLettered int
	// WronglyBlamed counts the dead letters that are blamed for crashes and are not fatal, or the reverse.
	WronglyBlamed int
	// PoisonInOutput counts the output records that are poison.
	PoisonInOutput int
	// Foreign counts the output records and dead letters whose key and value are no input's.
	Foreign int
	// OutOfOrder counts the records that first reach the output after a later record of their
	// key, or in another partition than the rest of their key.
	OutOfOrder int
	// EndedOld counts the keys whose last output record is not the newest that was written,
	// other than the StaleKeys.
	EndedOld int

	// Duplicates counts the copies of a record after its first, in either topic.
	Duplicates int
	// StaleWrites counts the output records from a writer that the group had expelled, which
	// came after a later owner's record with the same key.
	StaleWrites int
	// StaleKeys counts the keys that a stale write has left on an old record.
	StaleKeys int
	// StaleBy divides StaleWrites among their writers.
	StaleBy map[Writer]int

	// Examples describes the first few violations of each kind.
	Examples []string
}

// Violations returns the sum of the counts that no timing can excuse. That leaves out StaleKeys:
// a worker that is frozen in the very act of writing finishes the write when it wakes.
func (r Report) Violations() int {
	sum := r.Lost + r.GoodDeadLettered + r.WronglyBlamed + r.PoisonInOutput + r.Foreign + r.OutOfOrder + r.EndedOld
	if r.ExactlyOnce {
		sum += r.Duplicates + r.StaleWrites
	}
	return sum
}

// String returns the counts as a table, and then the examples.
func (r Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d records with %d keys, %d of them poison, and %d of those fatal\n", r.Records, r.Keys, r.Poison, r.Fatal)
	row := func(count int, what string) { fmt.Fprintf(&b, "%9d  %s\n", count, what) }
	row(r.Lost, "records lost (must be 0)")
	row(r.GoodDeadLettered, "good records dead-lettered (must be 0)")
	row(r.WronglyBlamed, "dead letters wrongly blamed, or not blamed, for crashes (must be 0)")
	row(r.PoisonInOutput, "poison records in the output (must be 0)")
	row(r.Foreign, "records altered or invented (must be 0)")
	row(r.OutOfOrder, "first deliveries out of key order (must be 0)")
	row(r.EndedOld, "keys that end on an old record, stale writes aside (must be 0)")
	limit := map[bool]string{true: " (must be 0)"}[r.ExactlyOnce]
	row(r.Duplicates, "duplicates"+limit)
	row(r.StaleWrites, "stale writes by workers that had been expelled from the group"+limit)
	row(r.StaleKeys, "keys that a stale write left on an old record (must be 0)")
	if r.StaleWrites > 0 {
		fmt.Fprintln(&b, "stale writes by worker@generation:", strings.TrimPrefix(fmt.Sprint(r.StaleBy), "map"))
	}
	for _, example := range r.Examples {
		fmt.Fprintln(&b, example)
	}
	return b.String()
}

// input is one record of the input topic, and what became of it.
type input struct {
	key                 *key
	partition           int32
	offset              int64
	poison, fatal       bool
	written, deadLetter bool
}

// key is the state of one key in the output.
type key struct {
	name         string
	partition    int32
	newest, last *input
	lastWriter   Writer
	lastStale    bool
	owner        Writer // the one with the highest generation so far
}

// tally takes the whole input first, and then the other topics, each partition in order.
type tally struct {
	Report
	expelled map[Writer]bool
	inputs   map[string]*input // by value
	keys     map[string]*key
}

func newTally(expelled map[Writer]bool) *tally {
	return &tally{Report{StaleBy: map[Writer]int{}}, expelled, map[string]*input{}, map[string]*key{}}
}

func (t *tally) violation(count *int, format string, args ...any) {
	if *count++; *count <= examplesOfEach {
		t.Examples = append(t.Examples, fmt.Sprintf(format, args...))
	}
}

// repeat counts what is a violation only in an exactly-once run.
func (t *tally) repeat(count *int, format string, args ...any) {
	if t.ExactlyOnce {
		t.violation(count, format, args...)
	} else {
		*count++
	}
}

func (in *input) String() string {
	return fmt.Sprintf("input %d/%d (key %q)", in.partition, in.offset, in.key.name)
}

func (t *tally) input(r *kgo.Record) {
	k := t.keys[string(r.Key)]
	if k == nil {
		k = &key{name: string(r.Key)}
		t.keys[k.name] = k
	}
	t.inputs[string(r.Value)] = &input{
		key: k, partition: r.Partition, offset: r.Offset, poison: bytes.HasPrefix(r.Value, []byte(Poison)),
		fatal: bytes.HasPrefix(r.Value, []byte(Fatal)),
	}
}

// source returns the input that r is a copy of, or nil.
func (t *tally) source(r *kgo.Record) *input {
	in := t.inputs[string(r.Value)]
	if in == nil || in.key.name != string(r.Key) {
		t.violation(&t.Foreign, "%s %d/%d is a copy of no input", r.Topic, r.Partition, r.Offset)
		return nil
	}
	if in.written || in.deadLetter {
		t.repeat(&t.Duplicates, "%v is repeated at %s %d/%d by %v", in, r.Topic, r.Partition, r.Offset, writerOf(r))
	}
	return in
}

func (t *tally) deadLetter(r *kgo.Record) {
	in := t.source(r)
	if in == nil {
		return
	}
	if in.deadLetter = true; !in.poison {
		t.violation(&t.GoodDeadLettered, "%v is good, but is dead letter %d/%d", in, r.Partition, r.Offset)
	}
	blamed := slices.ContainsFunc(r.Headers, func(h kgo.RecordHeader) bool {
		return h.Key == "x-error-message" && bytes.HasPrefix(h.Value, []byte(crashedError))
	})
	if blamed != in.fatal {
		t.violation(&t.WronglyBlamed, "%v has fatal=%t, but its dead letter %d/%d says otherwise", in, in.fatal, r.Partition, r.Offset)
	}
}

func (t *tally) output(r *kgo.Record) {
	in := t.source(r)
	if in == nil {
		return
	}
	k, writer, first := in.key, writerOf(r), !in.written
	if in.written = true; in.poison {
		t.violation(&t.PoisonInOutput, "%v is poison, but is output %d/%d by %v", in, r.Partition, r.Offset, writer)
		return
	}
	switch {
	case k.newest == nil:
		k.newest, k.partition = in, r.Partition
	case r.Partition != k.partition:
		t.violation(&t.OutOfOrder, "%v is in output partition %d, and its key also in %d", in, r.Partition, k.partition)
	case in.offset > k.newest.offset:
		k.newest = in
	case first:
		t.violation(&t.OutOfOrder, "%v is first output at %d/%d by %v, after %v", in, r.Partition, r.Offset, writer, k.newest)
	}
	if writer.Generation > k.owner.Generation {
		k.owner = writer
	}
	k.last, k.lastWriter = in, writer
	if k.lastStale = t.expelled[writer] && writer.Generation < k.owner.Generation; k.lastStale {
		t.repeat(&t.StaleWrites, "%v is output %d/%d by %v, which had been expelled, after a record by %v", in, r.Partition, r.Offset, writer, k.owner)
		t.StaleBy[writer]++
	}
}

// writerOf returns the zero Writer for a record that names none. Nothing excuses that one.
func writerOf(r *kgo.Record) (w Writer) {
	for _, h := range r.Headers {
		if h.Key == WriterHeader {
			_, _ = fmt.Sscanf(string(h.Value), writerFormat, &w.Worker, &w.Generation)
		}
	}
	return w
}

func (t *tally) finish() Report {
	t.Records, t.Keys = len(t.inputs), len(t.keys)
	for _, in := range t.inputs {
		if in.poison {
			t.Poison++
		}
		if in.fatal {
			t.Fatal++
		}
		if !in.written && !in.deadLetter {
			t.violation(&t.Lost, "%v is lost", in)
		}
	}
	for _, k := range t.keys {
		switch {
		case k.last == k.newest:
		case k.lastStale:
			t.StaleKeys++
		default:
			t.violation(&t.EndedOld, "%v by %v ends its key, after %v; the last owner was %v", k.last, k.lastWriter, k.newest, k.owner)
		}
	}
	return t.Report
}
