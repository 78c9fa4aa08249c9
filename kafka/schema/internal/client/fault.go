package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/broker"
)

// ErrNotFound is the registry's own word that a schema, a subject or a version does not exist.
// A mere HTTP status of 404, which any web server gives, is not.
var ErrNotFound = errors.New("not found")

var errNoRegistry = errors.New("the answer is not that of a schema registry; check Config.URL")

// ConfigError returns the error for a mistake in the program or its settings.
func ConfigError(format string, args ...any) error {
	return broker.ConfigError("schema", format, args...)
}

// expect turns a successful answer that lacks what was asked for into an error.
func expect(ok bool, err error) error {
	if err == nil && !ok {
		return errNoRegistry
	}
	return err
}

// judge marks the error of a request, and notes the time if the registry has answered properly.
func (c *Client) judge(ctx context.Context, needs right, request string, err error) error {
	response, refused := errors.AsType[*sr.ResponseError](err)
	// Two libraries each put the URL in front, and its path may be a secret.
	err = cmp.Or(errors.Unwrap(err), err)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	switch {
	case err == nil:
		c.noteAnswer(needs)
		return nil
	case refused && isNotFound(response):
		c.noteAnswer(needs)
		return ErrNotFound
	case ctx.Err() != nil:
		return c.unavailable(fmt.Errorf("%s: %w", request, ctx.Err()))
	case refused && response.StatusCode == http.StatusForbidden:
		c.mu.Lock()
		defer c.mu.Unlock()
		return broker.Denied(fmt.Errorf("%v: %s: %w", c, request, refusal{response}), c.granted[needs])
	case refused:
		return c.Denied(fmt.Errorf("%s: %w", request, refusal{response}))
	case errors.As(err, new(*json.SyntaxError)), errors.As(err, new(*json.UnmarshalTypeError)), errors.Is(err, errNoRegistry):
		return c.Denied(fmt.Errorf("%s: %w", request, errNoRegistry))
	case errors.Is(err, delegate.ErrConfig), errors.Is(err, http.ErrSchemeMismatch), broker.CertificateRejected(err):
		return c.Denied(fmt.Errorf("%s: %w", request, err))
	}
	return c.unavailable(fmt.Errorf("%s: %w", request, err))
}

func (c *Client) noteAnswer(used right) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.worked = time.Now()
	c.granted[used] = c.worked
}

func isNotFound(r *sr.ResponseError) bool {
	return r.StatusCode == http.StatusNotFound &&
		slices.Contains([]int{sr.ErrSubjectNotFound.Code, sr.ErrVersionNotFound.Code, sr.ErrSchemaNotFound.Code}, r.ErrorCode)
}

// unsupported reports whether the registry has no answer to that kind of request.
func unsupported(err error) bool {
	r, ok := errors.AsType[*sr.ResponseError](err)
	return ok && slices.Contains([]int{http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented}, r.StatusCode)
}

// Denied marks err as the set-up's fault, or as an outage if the registry has worked earlier in the run.
func (c *Client) Denied(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return broker.Denied(fmt.Errorf("%v: %w", c, err), c.worked)
}

// Lagging returns the error for a node of the registry that does not know what another has just shown.
func (c *Client) Lagging(what string) error {
	return c.unavailable(fmt.Errorf("one of its nodes does not know %s yet", what))
}

// Interrupted marks the bare error of a context that has ended during a wait for the registry,
// such as at a step's timeout, as unavailable. It returns any other error as it is.
func (c *Client) Interrupted(ctx context.Context, err error) error {
	if err != nil && err == ctx.Err() { //nolint:errorlint // a wrapped one has its mark already
		return c.unavailable(err)
	}
	return err
}

func (c *Client) unavailable(err error) error {
	if err = fmt.Errorf("%v: %w", c, err); errors.Is(err, delegate.ErrUnavailable) {
		return err
	}
	return delegate.Unavailable(err)
}

// refusal words an HTTP error. The body is left out unless it is a registry's, since it may be a whole web page.
type refusal struct{ *sr.ResponseError }

func (r refusal) Unwrap() error { return r.ResponseError }

func (r refusal) Error() string {
	status := fmt.Sprint(r.StatusCode, " ", http.StatusText(r.StatusCode))
	switch {
	case r.StatusCode == http.StatusUnauthorized || r.StatusCode == http.StatusForbidden:
		return status + "; check the credentials and their rights"
	case r.StatusCode == http.StatusConflict:
		return fmt.Sprintf("it is incompatible with an earlier version: %.1000s", r.Message)
	case r.ErrorCode == 0 || r.StatusCode == http.StatusNotFound:
		return fmt.Sprintf("%s; %v", status, errNoRegistry)
	}
	return fmt.Sprintf("%s: %.1000s", status, r.Message)
}
