package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/cmd/aloe/internal/control"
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
			client, err := e.client()
			if err = cmp.Or(control.CheckName(args[0]), err); err != nil {
				return err
			}
			if err := e.send(cmd.Context(), client, args[0], cmd.OutOrStdout()); err != nil {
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

func (e eviction) client() (*control.Client, error) {
	client, err := control.New(cmp.Or(e.address, os.Getenv("ALOE_CONTROL_URL")))
	if err != nil {
		return nil, fmt.Errorf("--url or ALOE_CONTROL_URL %w", err)
	}
	if client.Token, err = controlToken(e.tokenFile); err == nil && client.Token == "" {
		err = errors.New("there is no token; set ALOE_CONTROL_TOKEN, or use --token-file")
	}
	return client, err
}

// controlToken returns the token for a service's commands, or "" if none is given.
func controlToken(file string) (string, error) {
	if file = cmp.Or(file, os.Getenv("ALOE_CONTROL_TOKEN_FILE")); file != "" {
		return readSecret("--token-file", "token", file)
	}
	return strings.TrimSpace(os.Getenv("ALOE_CONTROL_TOKEN")), nil
}

func (e eviction) send(ctx context.Context, client *control.Client, stream string, out io.Writer) error {
	done, err := client.Evict(ctx, stream, e.at)
	switch {
	case errors.Is(err, control.ErrNoService):
		return fmt.Errorf("%w; check --url", err)
	case errors.Is(err, control.ErrNeedsPartition):
		return fmt.Errorf("%w, so give --partition and --offset too, as /healthz shows them", err)
	case err != nil:
		return err
	case done:
		_, err = fmt.Fprintf(out, "Evicted the element at %v.\n", e.at)
	default:
		_, err = fmt.Fprintf(out, "The eviction of the element at %v is under way. Health shows when it has gone.\n", e.at)
	}
	return err
}
