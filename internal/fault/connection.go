package fault

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"net"
	"net/url"
	"os"
	"slices"
	"syscall"
)

var connectionErrors = []error{
	driver.ErrBadConn, sql.ErrConnDone, net.ErrClosed, os.ErrDeadlineExceeded,
	syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE,
	syscall.ENETDOWN, syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.ETIMEDOUT,
}

// IsConnection reports whether err is one of the standard library's errors for a connection
// that could not be made or was lost.
//
// It does not go by net.Error, which the errors for a malformed address or URL implement too.
// Nor does io.EOF count outside an HTTP request, since decoders return it for a short payload.
func IsConnection(err error) bool {
	if has[*net.AddrError](err) || has[*net.ParseError](err) {
		return false
	}
	// An HTTP client returns this for any request that got no response, whatever the cause.
	if request, ok := errors.AsType[*url.Error](err); ok && request.Op != "parse" {
		return true
	}
	return has[*net.OpError](err) || has[*net.DNSError](err) ||
		slices.ContainsFunc(connectionErrors, func(target error) bool { return errors.Is(err, target) })
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
