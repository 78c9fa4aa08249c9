// Package control is the client of the handlers in package streamhttp: it reads the streams and the
// health of one process of a service, and sends it commands.
package control

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aloestream/aloe/alo"
)

const (
	// timeout leaves room for the 5 s that a service waits before it answers a command.
	timeout   = 30 * time.Second
	maxAnswer = 16 << 20 // bytes
)

var (
	// ErrAddress says that a text is no address of a service.
	ErrAddress = errors.New("must give the service's address, such as http://127.0.0.1:8080")
	// ErrNoService says that something else than a service has answered.
	ErrNoService = errors.New("not as a service does")
	// ErrNeedsPartition refuses an eviction that names only a topic, in a stream that reads partitions.
	ErrNeedsPartition = errors.New("the stream reads partitions")
)

// Client talks to one process. It contacts that address alone: it uses no proxy, and follows no redirect.
type Client struct {
	// Token authorises commands, and lets a service on another machine show its errors.
	Token string

	streams *url.URL
}

// New returns a client for an address. A path in it says where the streams are, if not at /streams.
// An error does not repeat the address, which may have a secret in it.
func New(address string) (*Client, error) {
	base, err := url.Parse(strings.TrimSpace(address))
	switch {
	case err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "":
		return nil, ErrAddress
	case base.User != nil || base.RawQuery != "":
		return nil, errors.New("must have no user, password or query; put the token in ALOE_CONTROL_TOKEN or a file")
	}
	base.Path = "/" + cmp.Or(strings.Trim(base.Path, "/"), "streams")
	return &Client{streams: base}, nil
}

// Host is the process's host and port.
func (c *Client) Host() string { return c.streams.Host }

// CheckName fails for a name that no stream can have, and that would lead a command to another path.
func CheckName(stream string) error {
	if strings.Trim(stream, ".") == "" || strings.Contains(stream, "/") {
		return fmt.Errorf("%q is not the name of a stream", stream)
	}
	return nil
}

// Pause pauses a stream. Like every command, it reports false if the service is still at it.
func (c *Client) Pause(ctx context.Context, stream string) (done bool, err error) {
	return c.command(ctx, stream, "pause", Place{})
}

// Resume ends a pause.
func (c *Client) Resume(ctx context.Context, stream string) (done bool, err error) {
	return c.command(ctx, stream, "resume", Place{})
}

// Evict removes an element from the step that it is stuck in. A negative partition names only the topic.
func (c *Client) Evict(ctx context.Context, stream string, at alo.Position) (done bool, err error) {
	place := Place{Topic: at.Topic}
	if at.Partition >= 0 {
		place.Partition, place.Offset = &at.Partition, &at.Offset
	}
	return c.command(ctx, stream, "evict", place)
}

func (c *Client) command(ctx context.Context, stream, command string, at Place) (done bool, err error) {
	if err := CheckName(stream); err != nil {
		return false, err
	}
	body, err := json.Marshal(at)
	if err != nil {
		return false, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.streams.JoinPath(url.PathEscape(stream), command).String(), bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	request.Header.Set("Content-Type", "application/json")
	switch code, answer, err := send(request); {
	case err != nil:
		return false, err
	case code == http.StatusOK || code == http.StatusAccepted:
		return code == http.StatusOK, nil
	case code == http.StatusBadRequest && at.Partition == nil:
		return false, ErrNeedsPartition
	default:
		return false, refusal(code, answer)
	}
}

// get reads JSON. Health answers 503 with its report, so that status is no error.
func get[T any](ctx context.Context, address *url.URL, token string) (v T, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return v, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	switch code, answer, err := send(request); {
	case err != nil:
		return v, err
	case code != http.StatusOK && code != http.StatusServiceUnavailable:
		return v, refusal(code, answer)
	case json.Unmarshal(answer, &v) != nil:
		return v, fmt.Errorf("%s answered, but %w", address, ErrNoService)
	}
	return v, nil
}

func send(request *http.Request) (code int, answer []byte, _ error) {
	client := http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true}, // unlike the default one, it uses no proxy
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       timeout,
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	if !strings.HasPrefix(response.Header.Get("Content-Type"), "application/json") {
		return 0, nil, fmt.Errorf("%s answered %s, and %w", request.URL, response.Status, ErrNoService)
	}
	answer, err = io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	return response.StatusCode, answer, err
}

func refusal(code int, answer []byte) error {
	var body struct{ Error string }
	_ = json.Unmarshal(answer, &body) // the status is enough without it
	return fmt.Errorf("%d %s: %s", code, http.StatusText(code), cmp.Or(body.Error, "the service gave no reason"))
}
