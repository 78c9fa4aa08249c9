package kafka

import (
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"github.com/aloestream/aloe/kafka/internal/fault"
)

// isSeparator reports whether r parts the items of a list. No topic's name or broker's address holds one.
func isSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }

// splitNames returns the topics or addresses in items, each of which may be a list itself.
func splitNames(items []string) []string {
	return strings.FieldsFunc(strings.Join(items, ","), isSeparator)
}

// splitPatterns is splitNames for regular expressions. A separator that is escaped or within
// brackets of any kind belongs to its expression, as in "a{1,3}".
func splitPatterns(items []string) (patterns []string) {
	for _, item := range items {
		var start, depth int
		var escaped, inClass bool
		for i, r := range item {
			switch {
			case escaped:
				escaped = false
			case r == '\\':
				escaped = true
			case inClass:
				inClass = r != ']'
			case r == '[':
				inClass = true
			case r == '(' || r == '{':
				depth++
			case r == ')' || r == '}':
				depth--
			case depth == 0 && isSeparator(r):
				patterns = append(patterns, item[start:i])
				start = i + len(string(r))
			}
		}
		patterns = append(patterns, item[start:])
	}
	return slices.DeleteFunc(patterns, func(pattern string) bool { return pattern == "" })
}

// checkPattern refuses an expression that is malformed, or that looks for a character which
// shows it to be mistyped, as "(a,b)" and a pattern that kept its quotes do.
func checkPattern(pattern string) error {
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return fault.ConfigError("the pattern %q: %w", pattern, err)
	}
	for todo := []*syntax.Regexp{tree}; len(todo) > 0; todo = append(todo[1:], todo[0].Sub...) {
		if todo[0].Op != syntax.OpLiteral {
			continue
		}
		for _, r := range todo[0].Rune {
			if isSeparator(r) || strings.ContainsRune(`;"'`, r) {
				return fault.ConfigError("the pattern %q looks for %q, which no topic's name holds", pattern, r)
			}
		}
	}
	return nil
}
