package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/cmd/aloe/internal/control"
	"github.com/aloestream/aloe/cmd/aloe/internal/ui"
)

const uiHelp = `Work through a dead-letter queue in a browser: see why its letters died, search and
read them, edit one, and replay or dismiss a selection after seeing the plan.

QUEUE is a Kafka topic or a directory, and the connection flags and variables are those
of "aloe dlq". With --service, or ALOE_CONTROL_URL, the pages also show a running
service's streams, health and lag. To pause, resume and evict there, give its token in
ALOE_CONTROL_TOKEN, or in the file that --token-file or ALOE_CONTROL_TOKEN_FILE names.

It listens on 127.0.0.1 only. Whoever has the address that it prints can do all that
you can, so do not share it. Ctrl-C stops it, and any replay that is under way.`

// uiFlags are the flags of "aloe ui".
type uiFlags struct {
	connection connection
	port       uint16
	readOnly   bool
	services   []string
	tokenFile  string
}

func newUI() *cobra.Command {
	var u uiFlags
	cmd := &cobra.Command{
		Use:   "ui [QUEUE]",
		Short: "Work through dead letters, and watch a service, in a browser",
		Long:  uiHelp,
		Example: `  aloe ui orders.dlq --brokers localhost:9092
  aloe ui ./dead-letters --read-only
  aloe ui orders.dlq --brokers localhost:9092 --service http://127.0.0.1:8080`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: u.connection.completeQueue,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			config := ui.Config{ReadOnly: u.readOnly}
			if config.Services, err = u.clients(); err != nil {
				return err
			}
			if len(args) == 1 {
				queue, brokers, err := u.connection.open(cmd.Context(), args[0])
				if err != nil {
					return err
				}
				defer queue.Close()
				config.Name, config.Queue = args[0], queue
				brokers.connect(&config.Brokers)
			} else if config.Services == nil {
				return errors.New("name the dead-letter topic or directory, or give --service")
			}
			if err := u.serve(cmd.Context(), config, cmd.OutOrStdout()); err != nil {
				return runError{err}
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.Uint16Var(&u.port, "port", 0, "listen on this `port` of 127.0.0.1 (default: a free one)")
	f.BoolVar(&u.readOnly, "read-only", false, "refuse whatever would change a letter or a stream")
	f.StringSliceVar(&u.services, "service", nil, "`URL` of a service's process; repeat it for each process")
	f.StringVar(&u.tokenFile, "token-file", "", "`file` that holds the service's control token")
	u.connection.addFlags(cmd)
	u.connection.addMQTTFlags(cmd)
	u.connection.addRabbitMQFlags(cmd)
	u.connection.addSQSFlags(cmd)
	u.connection.addRegistryFlags(cmd)
	return cmd
}

func (u *uiFlags) clients() (clients []*control.Client, _ error) {
	addresses := u.services
	if address := os.Getenv("ALOE_CONTROL_URL"); addresses == nil && address != "" {
		addresses = []string{address}
	}
	if addresses == nil {
		return nil, nil
	}
	token, err := controlToken(u.tokenFile)
	if err != nil {
		return nil, err
	}
	for _, address := range addresses {
		client, err := control.New(address)
		if err != nil {
			return nil, fmt.Errorf("--service or ALOE_CONTROL_URL %w", err)
		}
		client.Token = token
		clients = append(clients, client)
	}
	return clients, nil
}

// serve runs until ctx ends, which is no error.
func (u *uiFlags) serve(ctx context.Context, config ui.Config, out io.Writer) error {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", u.port))
	if err != nil {
		return err
	}
	pages := ui.New(config)
	defer pages.Close(out)
	// A page has no time limit, since it may read a long queue.
	server := &http.Server{Handler: pages, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	fmt.Fprintf(out, "Open this address in a browser. Press Ctrl-C to stop.\n\n  http://%s%s\n\n", listener.Addr(), pages.Path())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
