package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/kafka/kafkagroup"
)

// groupTool holds the flags that the commands of "aloe group" share.
type groupTool struct {
	connection connection
	json, yes  bool
}

func newGroup() *cobra.Command {
	t := new(groupTool)
	cmd := &cobra.Command{
		Use:   "group",
		Short: "See where a Kafka consumer group stands, and move it",
		Long: `See where a Kafka consumer group stands, and move one that has stopped.

Unlike Kafka's own tools, these commands know the records that have finished
beyond a stuck one, and keep them finished. Only "seek --yes" and "skip --yes"
write anything.

Each connection flag can be a variable instead, such as ALOE_BROKERS or
ALOE_TLS_CA_FILE. Secrets are ALOE_SASL_PASSWORD and ALOE_SASL_TOKEN.

Exit codes: 0 done, 1 failed or the group is running, 2 a mistake in the
command, 130 interrupted.`,
		Example: `  export ALOE_BROKERS=localhost:9092
  aloe group show pricing
  aloe group skip pricing --topic orders --partition 1 --offset 297 --yes
  aloe group seek pricing --topic orders --to 2h --yes`,
		SuggestionsMinimumDistance: 2,
		RunE:                       helpOrSuggest,
	}
	t.connection.addFlags(cmd)
	cmd.AddCommand(t.show(), t.seek(), t.skip())
	for _, sub := range cmd.Commands() {
		sub.Flags().BoolVar(&t.json, "json", false, "print JSON, for scripts")
		sub.Flags().SortFlags = false
		sub.Args, sub.ValidArgsFunction = oneGroup, t.connection.completeGroup
	}
	return cmd
}

func oneGroup(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name the consumer group")
	}
	return queueAnd(0)(cmd, args)
}

// run returns a RunE that opens the group and does the work.
func (t *groupTool) run(work func(context.Context, *kafkagroup.Group, io.Writer) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		config, err := t.connection.resolve()
		if err != nil {
			return err
		}
		if len(config.Kafka.Brokers) == 0 {
			return errors.New("give --brokers host:port, or set ALOE_BROKERS")
		}
		group, err := kafkagroup.Open(cmd.Context(), config.Kafka, args[0])
		if err != nil {
			return runError{err}
		}
		defer group.Close()
		out := bufio.NewWriter(cmd.OutOrStdout())
		if err := cmp.Or(work(cmd.Context(), group, out), out.Flush()); err != nil {
			return runError{err}
		}
		return nil
	}
}

func partitionName(topic string, partition int32) string {
	return fmt.Sprintf("%s/%d", escape(topic), partition)
}
