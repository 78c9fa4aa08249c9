// Aloe shows why the messages of a dead-letter topic or directory died, and sends them back:
//
//	aloe dlq summary orders.dlq --brokers localhost:9092
//	aloe dlq replay orders.dlq --brokers localhost:9092 --yes
//
// See "aloe dlq --help", and docs/dlq.md. "aloe evict" removes a stuck element from a running
// service; see docs/operating.md. "aloe group" shows and moves a consumer group; see docs/group.md.
// "aloe ui" shows dead letters and services in a browser; see docs/ui.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/cmd/aloe/internal/display"
	"github.com/aloestream/aloe/stream"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitSkipped     = 3
	exitInterrupted = 130
)

// errSkipped ends a replay whose report has said what it left out.
var errSkipped = errors.New("some letters were not sent")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(execute(ctx, newRoot()))
}

// execute runs the command, and returns the exit code.
func execute(ctx context.Context, root *cobra.Command) int {
	guardFlags(root)
	cmd, err := root.ExecuteContextC(ctx)
	_, ran := errors.AsType[runError](err)
	switch stderr := root.ErrOrStderr(); {
	case err == nil:
		return 0
	case errors.Is(err, errSkipped):
		return exitSkipped
	case ctx.Err() != nil:
		fmt.Fprintln(stderr, "aloe: interrupted")
		return exitInterrupted
	case !ran:
		fmt.Fprintf(stderr, "aloe: %s\nSee '%s --help'.\n", display.EscapeLines(strings.TrimSpace(err.Error()), ""), cmd.CommandPath())
		return exitUsage
	default:
		fmt.Fprintln(stderr, "aloe:", display.EscapeLines(inFlags.Replace(err.Error()), "aloe: "))
	}
	if errors.Is(err, stream.ErrConfig) {
		return exitUsage
	}
	return exitFailed
}

// runError is an error that came after the command line was understood.
type runError struct{ error }

func (e runError) Unwrap() error { return e.error }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "aloe",
		Short:         "Tools for Aloe, at-least-once stream processing on Kafka, MQTT, RabbitMQ and SQS",
		Version:       "(unknown)",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		root.Version = info.Main.Version
	}
	root.AddCommand(newDLQ(), newEvict(), newGroup(), newUI())
	return root
}

// helpOrSuggest is the RunE of a command that only has subcommands.
func helpOrSuggest(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(similar, " or "))
	}
	return fmt.Errorf("unknown command %q", args[0])
}
