package delegate

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/aloestream/aloe/internal/fault"
)

const maxKind = 80

// variable matches the parts of an error's text that tend to differ from one message to the next:
// what is quoted, and the words that have a digit.
var variable = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?|\B'[^']*'|[^\s",;:()]*\d[^\s",;:()]*`)

// kindOf names the kind of an error, for a letter's reason. That is the type of its innermost cause.
// A cause from errors.New or fmt.Errorf has no type of its own, so it goes by the start of its text,
// without the variable parts: `we do not sell *`. whole is the text of err.
func kindOf(err error, whole string) string {
	cause := innermost(err)
	if t := reflect.TypeOf(cause); t != plainErrorType {
		return t.String()
	}
	text := cause.Error()
	// An error that keeps its cause out of its own text may be hiding a payload.
	if !strings.Contains(whole, text) {
		text = whole
	}
	if text = clip(text, maxErrorMessage); strings.ContainsAny(text, `"'0123456789`) {
		text = variable.ReplaceAllLiteralString(text, "*")
	}
	// A colon ends the kind and begins the details, unless it only follows a name, as in "sql: no rows".
	for i, c := range text {
		if unicode.IsControl(c) || c == ':' && strings.Contains(text[:i], " ") {
			text = text[:i]
			break
		}
	}
	return cmp.Or(strings.TrimSpace(clip(text, maxKind)), "error")
}

var plainErrorType = reflect.TypeOf(ErrConfig)

// innermost follows the wrapped errors to the end. Where they branch, it prefers a cause
// whose type says something to one made by errors.New.
func innermost(err error) error {
	switch e := err.(type) { //nolint:errorlint // this is the walk that errors.As would make
	default:
		if inner := fault.Unwrap(err); inner != nil {
			return innermost(inner)
		}
	case interface{ Unwrap() []error }:
		for _, branch := range slices.Backward(e.Unwrap()) {
			if branch == nil {
				continue
			}
			_, unset := err.(interface{ Unwrap() []error }) //nolint:errorlint // as above
			if leaf := innermost(branch); unset || reflect.TypeOf(leaf) != plainErrorType {
				err = leaf
			}
		}
	}
	return err
}
