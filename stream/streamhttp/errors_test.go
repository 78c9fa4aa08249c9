package streamhttp_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamhttp"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestErrorsAreShownOnlyToLocalAndAllowedRequests(t *testing.T) {
	secret := errors.New("card 4111 is refused")
	failing := func() stream.Stream[int] {
		return streamtest.NewOpenSource(1).Stream().Consume(func(context.Context, int) error { return secret })
	}
	for name, test := range map[string]struct {
		pipeline func() stream.Stream[int]
		paths    []string
	}{
		"failed":       {failing, []string{"/healthz", "/streams", "/livez"}},
		"retrying":     {func() stream.Stream[int] { return failing().OnError(delegate.RetryForever().WithInterval(time.Second)) }, []string{"/healthz"}},
		"resubscribed": {func() stream.Stream[int] { return failing().ResubscribeOnError("orders") }, []string{"/healthz", "/streams"}},
		"a refused login": {func() stream.Stream[int] {
			return stream.FromSource(func() broker.Source[int] {
				return func(ctx context.Context, out *broker.Outlet[int]) error {
					_ = out.Start(ctx, delegate.Subscription{})
					out.Report(&observe.LoginError{Since: time.Now(), Err: secret})
					<-ctx.Done()
					return ctx.Err()
				}
			})
		}, []string{"/healthz", "/readyz", "/livez"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, mux := supervise(t, define(test.pipeline())), http.NewServeMux()
				mux.Handle("/healthz", streamhttp.Health(s, streamhttp.Limits{}))
				mux.Handle("/readyz", streamhttp.Readiness(s))
				mux.Handle("/livez", streamhttp.Liveness(s, streamhttp.Limits{}))
				mux.Handle("/streams", streamhttp.Streams(s))
				handler := streamhttp.ShowErrors(mux, func(r *http.Request) bool { return r.Header.Get("Allowed") != "" })
				time.Sleep(2 * time.Minute)
				shows := func(path, arrivedAt, header string) bool {
					ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(arrivedAt)})
					r := httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil)
					r.Header.Set(header, "yes")
					return strings.Contains(serve(handler, r).Body.String(), "4111")
				}
				for _, path := range test.paths {
					assert.True(t, shows(path, "127.0.0.1", "Other"), path)
					assert.True(t, shows(path, "192.0.2.1", "Allowed"), path)
					assert.False(t, shows(path, "192.0.2.1", "Other"), path)
					assert.False(t, shows(path, "127.0.0.1", "X-Forwarded-For"), path)
				}
			})
		})
	}
}
