package main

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
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/alo"
)

const (
	// evictTimeout leaves room for the 5 s that a service waits before it answers.
	evictTimeout = 30 * time.Second
	maxAnswer    = 64 << 10 // bytes
)

const evictHelp = `Remove an element that is stuck in a step of a running service. The stream's policies
dead-letter or skip it, and if none would, the service refuses and nothing changes.

Give the stream's name, and the topic, partition and offset, as /healthz shows them.
On MQTT, give only the topic.

--url, or ALOE_CONTROL_URL, is the process that has the element. Without a path, the
commands are taken to be under /streams. The token comes from ALOE_CONTROL_TOKEN, or from
the file that --token-file or ALOE_CONTROL_TOKEN_FILE names. It is sent to that address
alone: no proxy is used, and no redirect is followed.`

// eviction is one request to the handler of streamhttp.Control.
type eviction struct {
	address, tokenFile string
	at                 alo.Position
}

func newEvict() *cobra.Command {
	var e eviction
	cmd := &cobra.Command{
		Use:               "evict STREAM",
		Short:             "Remove a stuck element from a running service",
		Long:              evictHelp,
		Example:           "  aloe evict pricing --url http://127.0.0.1:8080 --topic orders --partition 1 --offset 297",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("partition") {
				e.at.Partition, e.at.Offset = -1, -1
			}
			request, err := e.request(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if err := e.send(request, cmd.OutOrStdout()); err != nil {
				return runError{err}
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.StringVar(&e.address, "url", "", "`URL` of the service")
	f.StringVar(&e.tokenFile, "token-file", "", "`file` that holds the control token")
	f.StringVar(&e.at.Topic, "topic", "", "the element's `topic`")
	f.Int32Var(&e.at.Partition, "partition", 0, "the `number` of its partition")
	f.Int64Var(&e.at.Offset, "offset", 0, "its `offset`")
	_ = cmd.MarkFlagRequired("topic")
	cmd.MarkFlagsRequiredTogether("partition", "offset")
	return cmd
}

func (e eviction) request(ctx context.Context, name string) (*http.Request, error) {
	// The error does not repeat the URL, which may have a secret in it.
	base, err := url.Parse(cmp.Or(e.address, os.Getenv("ALOE_CONTROL_URL")))
	switch {
	case err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "":
		return nil, errors.New("--url or ALOE_CONTROL_URL must give the service's address, such as http://127.0.0.1:8080")
	case base.User != nil || base.RawQuery != "":
		return nil, errors.New("the URL must have no user, password or query; put the token in ALOE_CONTROL_TOKEN or a file")
	case strings.Trim(name, ".") == "" || strings.Contains(name, "/"):
		return nil, fmt.Errorf("%q is not the name of a stream", name)
	case strings.Trim(base.Path, "/") == "":
		base.Path = "/streams"
	}
	token, err := e.token()
	if err != nil {
		return nil, err
	}
	position := map[string]any{"topic": e.at.Topic}
	if e.at.Partition >= 0 {
		position["partition"], position["offset"] = e.at.Partition, e.at.Offset
	}
	body, err := json.Marshal(position)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, base.JoinPath(url.PathEscape(name), "evict").String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	return request, nil
}

func (e eviction) token() (string, error) {
	if file := cmp.Or(e.tokenFile, os.Getenv("ALOE_CONTROL_TOKEN_FILE")); file != "" {
		return readSecret("--token-file", "token", file)
	}
	token := strings.TrimSpace(os.Getenv("ALOE_CONTROL_TOKEN"))
	if token == "" {
		return "", errors.New("there is no token; set ALOE_CONTROL_TOKEN, or use --token-file")
	}
	return token, nil
}

func (e eviction) send(request *http.Request, out io.Writer) error {
	client := http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true}, // unlike the default one, it uses no proxy
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       evictTimeout,
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case !strings.HasPrefix(response.Header.Get("Content-Type"), "application/json"):
		return fmt.Errorf("%s answered %s, and not as a service's commands do; check --url", request.URL, response.Status)
	case code == http.StatusOK:
		_, err = fmt.Fprintf(out, "Evicted the element at %v.\n", e.at)
		return err
	case code == http.StatusBadRequest && e.at.Partition < 0:
		return errors.New("the stream reads partitions, so give --partition and --offset too, as /healthz shows them")
	case code == http.StatusAccepted:
		_, err = fmt.Fprintf(out, "The eviction of the element at %v is under way. Health shows when it has gone.\n", e.at)
		return err
	}
	var refusal struct{ Error string }
	_ = json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&refusal) // the status is enough without it
	return fmt.Errorf("%s: %s", response.Status, cmp.Or(refusal.Error, "the service gave no reason"))
}
