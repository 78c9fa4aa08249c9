package ui

import (
	"crypto/subtle"
	"net/http"
	"net/url"
	"strings"
)

// contentPolicy lets a page load nothing but this server's own files, and run no inline script.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'self'; frame-ancestors 'none'"

// maxFormBytes has room for an edited letter of maxEditBytes, in which every byte is escaped.
const maxFormBytes = 8 * maxEditBytes

// guard passes on the requests that come from the user's own pages, without the token in their path.
//
// The token is in the path and not in a cookie, since a browser sends a cookie to every port of a host.
func (s *Server) guard(next http.Handler) http.Handler {
	next = http.StripPrefix("/"+s.token, http.MaxBytesHandler(next, maxFormBytes))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")
		token, _, hasSlash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		switch {
		case !isLoopback(r.Host):
			http.Error(w, "This server answers only to 127.0.0.1 and localhost.", http.StatusForbidden)
		case isCrossOrigin(r):
			http.Error(w, "Requests from other sites are refused.", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(token), []byte(s.token)) != 1:
			http.Error(w, `Open the whole address that "aloe ui" printed. It changes at each start.`, http.StatusForbidden)
		case !hasSlash:
			s.redirect(w, r, "")
		case s.ReadOnly && !onlyReads(r):
			http.Error(w, "This server was started with --read-only.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isLoopback reports whether a Host header names this machine. Any other name may be one that a
// site has pointed here. The port is free, since a tunnel may end at another one.
func isLoopback(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	return name == "127.0.0.1" || name == "localhost" || name == "::1"
}

// isCrossOrigin is stricter than [http.CrossOriginProtection], which lets every GET pass. Another
// site may only link to a page, as a terminal in a browser does.
func isCrossOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" && origin != "http://"+r.Host {
		return true
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "", "none", "same-origin":
		return false
	}
	return !onlyReads(r) || r.Header.Get("Sec-Fetch-Dest") != "document"
}

func onlyReads(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead
}
