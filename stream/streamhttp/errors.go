package streamhttp

import (
	"context"
	"net"
	"net/http"
	"slices"
)

// hiddenError stands for the text of an error in the answer to a request that may not see it.
const hiddenError = "(hidden: see the log, or ask with the token)"

type shownKey struct{}

// ShowErrors returns h, which is a handler of this package or a mux with some, with the text of errors
// also shown to the requests for which allow returns true. See the package's overview.
func ShowErrors(h http.Handler, allow func(*http.Request) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if allow != nil && allow(r) {
			r = r.WithContext(context.WithValue(r.Context(), shownKey{}, true))
		}
		h.ServeHTTP(w, r)
	})
}

// reader is whoever has made a request.
type reader struct{ seesErrors bool }

func readerOf(r *http.Request) reader {
	return reader{seesErrors: r.Context().Value(shownKey{}) != nil || isLocal(r)}
}

// show returns the text of an error, or what stands for it.
func (r reader) show(text string) string {
	if r.seesErrors || text == "" {
		return text
	}
	return hiddenError
}

// proxyHeaders show that a request has come from further away than its connection.
var proxyHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Real-Ip", "Via"}

// isLocal reports whether r was made on this machine: to a loopback address, to a Unix socket, or by a plain call.
func isLocal(r *http.Request) bool {
	if slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header.Get(name) != "" }) {
		return false
	}
	switch to := r.Context().Value(http.LocalAddrContextKey).(type) {
	case nil, *net.UnixAddr:
		return true
	case *net.TCPAddr:
		return to.IP.IsLoopback()
	}
	return false
}
