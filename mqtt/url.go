package mqtt

import (
	"cmp"
	"net"
	"net/url"
	"strings"

	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream/broker"
)

type scheme struct {
	port           string
	tls, websocket bool
}

var schemes = map[string]scheme{
	"mqtt": {port: "1883"}, "tcp": {port: "1883"},
	"mqtts": {port: "8883", tls: true}, "ssl": {port: "8883", tls: true}, "tls": {port: "8883", tls: true},
	"ws": {port: "80", websocket: true}, "wss": {port: "443", tls: true, websocket: true},
}

// parseURL's errors name the field and quote nothing, since a malformed URL can have its password anywhere.
func parseURL(field, text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Hostname() == "" || schemes[u.Scheme].port == "" {
		return nil, configError("%s must look like mqtt://host:1883, with the scheme mqtt, mqtts, ws or wss", field)
	}
	if u.Fragment != "" || !schemes[u.Scheme].websocket && (len(u.Path) > 1 || u.RawQuery != "") {
		return nil, configError("%s has text after its host and port; "+
			"topics go in the subscription, and a password with special characters in Config.Password", field)
	}
	return u, nil
}

// publicURL returns a URL without the parts that could hold a secret.
func publicURL(text string) string {
	if _, err := parseURL("", text); err != nil {
		return "invalid URL"
	}
	return broker.Redact(text)
}

// targetOf returns the server of a parsed URL, from which it removes the credentials.
func targetOf(u *url.URL) session.Target {
	u.User = nil
	s := schemes[u.Scheme]
	return session.Target{URL: u, Address: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), s.port)), Secure: s.tls, WebSocket: s.websocket}
}

func targetsOf(first *url.URL, fallbacks []string) ([]session.Target, error) {
	targets := []session.Target{targetOf(first)}
	for _, fallback := range fallbacks {
		u, err := parseURL("each of Config.FallbackURLs", fallback)
		switch {
		case err != nil:
			return nil, err
		case u.User != nil:
			return nil, configError("Config.FallbackURLs must hold no credentials; all servers get those of the Config")
		case schemes[u.Scheme].tls != targets[0].Secure:
			return nil, configError("Config.URL and Config.FallbackURLs must be all encrypted, or all not")
		}
		targets = append(targets, targetOf(u))
	}
	return targets, nil
}

// clusterOf tells brokers apart by the host and port of their first URL. All the names of the
// loopback are one host.
func clusterOf(srv *session.Server) string {
	host, port, _ := net.SplitHostPort(strings.ToLower(srv.Targets[0].Address))
	if net.ParseIP(host).IsLoopback() {
		host = "localhost"
	}
	return net.JoinHostPort(host, port)
}
