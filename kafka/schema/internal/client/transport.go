package client

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/broker"
)

const (
	maxResponseBytes = 32 << 20
	maxRetryAfter    = 5 * time.Minute
)

// transport gives each request a connection of its own. Requests are rare, so this costs little. In
// return the TLS files can be renewed while the program runs, and a Registry has nothing to close.
type transport struct{ tls broker.TLS }

// RoundTrip turns the status of a registry that is down or busy into an error, so that the next URL is tried.
func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	encryption, err := t.tls.Load(request.URL.Hostname())
	if err != nil {
		return nil, ConfigError("%w", err)
	}
	once := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: encryption, DisableKeepAlives: true}
	response, err := once.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if status := response.StatusCode; status >= 500 && status != http.StatusNotImplemented ||
		status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		_ = response.Body.Close()
		err := fmt.Errorf("%d %s", status, http.StatusText(status))
		if wait := retryAfter(response.Header.Get("Retry-After")); wait > 0 {
			return nil, delegate.RetryAfter(err, min(wait, maxRetryAfter))
		}
		return nil, err
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxResponseBytes)
	return response, nil
}

func retryAfter(header string) time.Duration {
	if at, err := http.ParseTime(header); err == nil {
		return time.Until(at)
	}
	seconds, _ := strconv.ParseInt(header, 10, 32)
	return time.Duration(seconds) * time.Second
}
