package streamotel

import (
	"context"
	"errors"
	"reflect"
	"strings"

	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"

	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// otherError is the conventions' name for an error of which nothing is known.
const otherError = "_OTHER"

// sentinelNames has the errors that are told apart by their value, and not by their type.
var sentinelNames = []struct {
	err  error
	name string
}{
	{stream.ErrEvicted, "evicted"},
	{stream.ErrCrashed, "crashed"},
	{stream.ErrSenderClosed, "sender_closed"},
	{broker.ErrTooLarge, "too_large"},
	{broker.ErrUnconfirmed, "unconfirmed"},
	{broker.ErrRefused, "refused"},
	{context.Canceled, "canceled"},
}

// errorType returns the value of error.type: the broker's code, or else the type of the user's error.
func errorType(err error) string {
	if name := firstName(err); name != "" {
		return name
	}
	for _, sentinel := range sentinelNames {
		if errors.Is(err, sentinel.err) {
			return sentinel.name
		}
	}
	return otherError
}

// firstName returns the name of the outermost error that has a code or a telling type, or "".
func firstName(err error) string {
	if err == nil {
		return ""
	}
	if !isWrapper(reflect.TypeOf(err)) {
		return semconv.ErrorType(err).Value.AsString() // this prefers a code within err to its type
	}
	switch e := err.(type) { //nolint:errorlint // one step of a walk
	case *stream.PanicError:
		return "panic"
	case broker.CodedError:
		if code := e.ErrorType(); code != "" {
			return code
		}
	case interface{ Unwrap() []error }:
		for _, branch := range e.Unwrap() {
			if name := firstName(branch); name != "" {
				return name
			}
		}
	}
	return firstName(fault.Unwrap(err))
}

// isWrapper reports whether an error's type says nothing of what went wrong, because it is Aloe's
// own or comes from errors.New, errors.Join or fmt.Errorf.
func isWrapper(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	pkg := t.PkgPath()
	return pkg == "errors" || pkg == "fmt" || strings.HasPrefix(pkg, modulePath+"/") && !strings.HasSuffix(pkg, "_test")
}
