package streamtest

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing/synctest"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
)

// sequence is a set of inputs that must keep their order.
type sequence struct {
	lane int32
	key  string
}

// report records a breach, unless there has been one.
func (tr *trial[T, U]) report(law, format string, args ...any) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.breach == nil {
		tr.breach = &breach{law: law, detail: fmt.Sprintf(format, args...), plan: tr.plan}
	}
}

// inputOf returns the number of the input that ctx belongs to, or nothing for an element
// that the operator got from elsewhere.
func inputOf(ctx context.Context) []int {
	m, ok := alo.SourceOf(ctx)
	if n, err := strconv.Atoi(string(m.Key)); ok && err == nil && m.System == system {
		return []int{n}
	}
	return nil
}

func (tr *trial[T, U]) inputsOf(ctx context.Context, u U) []int {
	if tr.laws.Members == nil {
		return inputOf(ctx)
	}
	members, added := tr.laws.Members(u), len(tr.source.Elements())
	if slices.ContainsFunc(members, func(n int) bool { return n < 0 || n >= added }) {
		tr.report(failedUnasked, "Members returned %v for output %v, but the inputs so far are 0 to %d", members, u, added-1)
		return nil
	}
	return members
}

// overlaps reports whether work on an earlier delivery of e may still be going on.
func (tr *trial[T, U]) overlaps(e Element[T]) bool { return tr.plan.abrupt && e.Deliveries > 1 }

func (tr *trial[T, U]) judgeUnacked(ctx context.Context, inputs []int, while string) {
	elements := tr.source.Elements()
	for _, n := range inputs {
		if e := elements[n]; e.Outcome.Acked() && !tr.overlaps(e) && (ctx.Err() == nil || !tr.plan.abrupt) {
			tr.report(ackedEarly, "input %d, %v, while %s", n, e, while)
		}
	}
}

// judgeOrder looks at each input the first time that it gets through.
func (tr *trial[T, U]) judgeOrder(inputs []int) {
	if tr.laws.Unordered {
		return
	}
	elements := tr.source.Elements()
	for _, n := range inputs {
		e := elements[n]
		seq := sequence{lane: e.Lane}
		if tr.laws.Key != nil {
			seq.key = tr.laws.Key(e.Value)
		}
		tr.mu.Lock()
		first, newest := !tr.through[n], tr.newest[seq]
		tr.through[n], tr.newest[seq] = true, max(n, newest)
		tr.mu.Unlock()
		if first && n < newest && !tr.overlaps(e) {
			tr.report(reordered, "input %d, %s, got through on delivery %d, after input %d, %s",
				n, e.name(), e.Deliveries, newest, elements[newest].name())
		}
	}
}

// judgeSettled checks elements for which the stream has had time to wind down.
func (tr *trial[T, U]) judgeSettled(after string, concerned func(Element[T]) bool) {
	for n, e := range tr.source.Elements() {
		if !tr.plan.abrupt && concerned(e) && e.pending() {
			tr.report(neverSettled, "input %d, %v, a minute after %s", n, e, after)
		}
	}
}

// judgeAcked checks a stream that has had every chance to finish.
func (tr *trial[T, U]) judgeAcked(when string) {
	elements := tr.source.Elements()
	n := slices.IndexFunc(elements, Element[T].pending)
	if n < 0 {
		n = slices.IndexFunc(elements, func(e Element[T]) bool { return !e.Outcome.Acked() })
	}
	if n < 0 {
		tr.report(leakedGoroutine, "every input is acked, but Run has not returned %s", when)
	} else {
		tr.report(neverSettled, "input %d, %v, %s", n, elements[n], when)
	}
}

func (tr *trial[T, U]) judgeError(err error) {
	expired := errors.Is(err, stream.ErrGraceExpired)
	_, panicked := errors.AsType[*stream.PanicError](err)
	upset := expired || errors.Is(err, stream.ErrInterrupted)
	if err != nil && (panicked || !injected(err) && !upset) {
		tr.report(failedUnasked, "%v", err)
	}
	tr.judgeSettled("Run was told to stop", func(Element[T]) bool { return true })
	if expired && !tr.plan.abrupt {
		tr.report(leakedGoroutine, "every input is settled, but Run returned: %v", err)
	}
}

func (tr *trial[T, U]) judgeGoroutines(before map[string]string) {
	synctest.Wait()
	for id, stack := range goroutines() {
		if before[id] == "" {
			tr.report(leakedGoroutine, "after Run has returned, there is still\n%s", stack)
		}
	}
}

var stackHeader = regexp.MustCompile(`^goroutine (\d+) .*synctest bubble (\d+)`)

// goroutines returns the stacks in the caller's bubble, by goroutine. Unlike a count of all
// goroutines, this is not disturbed by tests that run in parallel.
func goroutines() map[string]string {
	dump := make([]byte, 1<<16)
	n := runtime.Stack(dump, true)
	for ; n == len(dump); n = runtime.Stack(dump, true) {
		dump = make([]byte, 2*len(dump))
	}
	stacks, bubble := map[string]string{}, ""
	for stack := range strings.SplitSeq(string(dump[:n]), "\n\n") {
		// The caller comes first.
		if match := stackHeader.FindStringSubmatch(stack); match != nil && (bubble == "" || bubble == match[2]) {
			stacks[match[1]], bubble = stack, match[2]
		}
	}
	return stacks
}
