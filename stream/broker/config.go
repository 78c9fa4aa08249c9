package broker

import (
	"fmt"
	"strings"

	"github.com/aloestream/aloe/delegate"
)

// ConfigError returns the error for a mistake in the settings of the named adapter. It matches
// stream.ErrConfig, and any error that the format wraps with %w.
func ConfigError(system, format string, args ...any) error {
	return fmt.Errorf("%s: %w: %w", system, delegate.ErrConfig, fmt.Errorf(format, args...))
}

// Redact returns a URL or a host:port without the parts that could hold a secret: the
// credentials, the path and the query. A Config uses it in String, LogValue and MarshalJSON.
func Redact(address string) string {
	scheme, rest, isURL := strings.Cut(strings.TrimSpace(address), "://")
	if !isURL || strings.ContainsAny(scheme, ":@") {
		return address[strings.LastIndex(address, "@")+1:]
	}
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		if strings.Contains(rest[end:], "@") { // What looks like the host may be part of a password.
			return scheme + "://(hidden)"
		}
		rest = rest[:end]
	}
	return scheme + "://" + rest[strings.LastIndex(rest, "@")+1:]
}
