package check

import (
	"bytes"
	"context"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A run with windows also adds up the numbers that end the values of each key's good records. A record's
// number is its time too, in seconds. A sum has the key "KEY@START" and its decimal value.
const (
	WindowSize    = 2000
	WindowAdvance = 1000
)

// SumsReport is the verdict on the windows of a run.
type SumsReport struct {
	// Windows counts the sums that the input calls for: those whose end its partition has reached.
	Windows int
	// Missing, Wrong and Repeated count those sums. Unexpected counts any other.
	Missing, Wrong, Repeated, Unexpected int
	Examples                             []string
}

// Violations returns the sum of the counts that must be 0.
func (r SumsReport) Violations() int { return r.Missing + r.Wrong + r.Repeated + r.Unexpected }

func (r SumsReport) String() string {
	text := fmt.Sprintf("%d windowed sums\n%9d  missing (must be 0)\n%9d  wrong (must be 0)\n%9d  repeated (must be 0)\n%9d  of no closed window (must be 0)\n",
		r.Windows, r.Missing, r.Wrong, r.Repeated, r.Unexpected)
	for _, example := range r.Examples {
		text += example + "\n"
	}
	return text
}

// Sums compares the committed sums with a plain computation over the input.
func Sums(ctx context.Context, cluster []kgo.Opt, topics Topics) (SumsReport, error) {
	t := sumsTally{sums: map[string]*sum{}, latest: map[int32]int{}}
	if err := read(ctx, cluster, topics.Input, t.input); err != nil {
		return SumsReport{}, err
	}
	err := read(ctx, cluster, topics.Sums, t.output)
	return t.finish(), err
}

type sum struct {
	partition  int32
	end, total int
	emitted    bool
}

type sumsTally struct {
	SumsReport
	sums   map[string]*sum
	latest map[int32]int
}

func (t *sumsTally) violation(count *int, format string, args ...any) {
	if *count++; *count <= examplesOfEach {
		t.Examples = append(t.Examples, fmt.Sprintf(format, args...))
	}
}

func (t *sumsTally) input(r *kgo.Record) {
	kind, digits, _ := bytes.Cut(r.Value, []byte(" "))
	if string(kind) == Poison || string(kind) == Fatal { // any other poison is folded before its output is refused
		return
	}
	number, _ := strconv.Atoi(string(digits))
	t.latest[r.Partition] = max(t.latest[r.Partition], number)
	for start := number - number%WindowAdvance; start+WindowSize > number; start -= WindowAdvance {
		name := fmt.Sprintf("%s@%d", r.Key, start)
		if t.sums[name] == nil {
			t.sums[name] = &sum{partition: r.Partition, end: start + WindowSize}
		}
		t.sums[name].total += number
	}
}

func (t *sumsTally) closed(s *sum) bool { return s != nil && s.end <= t.latest[s.partition] }

func (t *sumsTally) output(r *kgo.Record) {
	switch s := t.sums[string(r.Key)]; {
	case !t.closed(s):
		t.violation(&t.Unexpected, "%s is no window that has closed", r.Key)
	case s.emitted:
		t.violation(&t.Repeated, "%s is repeated at %d/%d", r.Key, r.Partition, r.Offset)
	default:
		if s.emitted = true; string(r.Value) != strconv.Itoa(s.total) {
			t.violation(&t.Wrong, "%s is %s, and should be %d", r.Key, r.Value, s.total)
		}
	}
}

func (t *sumsTally) finish() SumsReport {
	for name, s := range t.sums {
		if !t.closed(s) {
			continue
		}
		if t.Windows++; !s.emitted {
			t.violation(&t.Missing, "%s is missing", name)
		}
	}
	return t.SumsReport
}
