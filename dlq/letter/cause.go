package letter

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"strings"
)

// causedBy begins each exception of a Java stack trace but the first. The causes of suppressed
// exceptions are indented, and so do not count.
const causedBy = "\nCaused by: "

// ReportedError returns the error's message as the failure headers have it, which is Error
// with the framework's wrapping and without the root cause.
func (l *Letter) ReportedError() string {
	if d := dialectNamed(l.Dialect); d != nil {
		return d.reported(l.FailureHeaders)
	}
	return l.Error
}

// Causes yields what the failure headers of a Java framework say of the error, from the outermost
// message to the root cause. A stack trace gives its exceptions, without their frames.
func (l *Letter) Causes() iter.Seq[string] {
	return func(yield func(string) bool) {
		d, h := dialectNamed(l.Dialect), headers(l.FailureHeaders)
		if d == nil || d.trace == nil && d.cause == nil || !yield(d.reported(h)) || !yield(h.text(d.prepends, d.cause...)) {
			return
		}
		for section := range bytes.SplitSeq(h.value(d.prepends, d.trace...), []byte(causedBy)) {
			if !yield(exceptionOf(section)) {
				return
			}
		}
	}
}

func (d *dialect) reported(h headers) string {
	message := h.text(d.prepends, d.message...)
	if message == "" && d.name == "streams" { // some versions write "class: message" as the reason
		_, message, _ = strings.Cut(h.text(d.prepends, d.reason...), ": ")
	}
	return message
}

// explain returns the error's message without the framework's wrapping, and with its root cause.
func (d *dialect) explain(h headers) string {
	reported := d.reported(h)
	if d.trace == nil && d.cause == nil {
		return reported
	}
	message := reported
	if slices.ContainsFunc(d.wrappers, func(start string) bool { return strings.HasPrefix(message, start) }) {
		_, message, _ = strings.Cut(message, "; ") // Spring appends the message of the handler's exception.
	}
	class, detail := d.rootCause(h)
	switch {
	case class+detail == "", detail != "" && strings.Contains(message, detail):
		return cmp.Or(message, reported)
	case message == "":
		return cmp.Or(detail, class)
	}
	parts := []string{strings.TrimRight(message, ": "), class[strings.LastIndexByte(class, '.')+1:], detail}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

// rootCause returns the class and the message of the innermost exception, as far as they are
// known. Both are empty if the error has no cause.
func (d *dialect) rootCause(h headers) (class, detail string) {
	trace := h.value(d.prepends, d.trace...)
	var last []byte
	for found := true; found; {
		if _, trace, found = bytes.Cut(trace, []byte(causedBy)); found {
			last = trace
		}
	}
	if last != nil {
		class, detail, _ = strings.Cut(exceptionOf(last), ": ")
		return class, detail
	}
	// For a cause without a message, SmallRye writes its class, which is the reason already.
	if detail = h.text(d.prepends, d.cause...); detail == h.text(d.prepends, d.reason...) {
		return "", ""
	}
	return "", detail
}

// exceptionOf returns "class: message" from the start of a stack trace. The message may have
// several lines, and the frames after it are indented with tabs.
func exceptionOf(trace []byte) string {
	text, _, _ := bytes.Cut(trace, []byte("\n\t"))
	return strings.ToValidUTF8(string(bytes.TrimSpace(text)), "\uFFFD")
}
