package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/dlq"
)

// tool holds the flags that the commands of "aloe dlq" share.
type tool struct {
	connection connection
	filter     dlq.Filter
	json       bool
}

// job is what a command works with.
type job struct {
	*tool
	// name is the topic or the directory, as the user wrote it.
	name    string
	queue   *dlq.Queue
	brokers brokers
	out     io.Writer
	// width is that of the terminal that out goes to, or 0 if it goes elsewhere.
	width int
}

func newDLQ() *cobra.Command {
	t := new(tool)
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "See why messages died, and send them back",
		Long: `See why the messages of a dead-letter queue died, and send them back.

QUEUE is a Kafka topic, or a dead-letter directory. A directory is written with
a slash, as ./dead-letters, and needs no Kafka.

It reads the headers of Aloe, Silverback, Spring Kafka, Kafka Connect, Kafka
Streams, Watermill, SmallRye, Karafka, kafka-cronsumer and Benthos.

A letter is open until it is replayed or dismissed. All operators share these
states, and the commands take the open letters unless --state says otherwise.
Only "drain", and "replay", "dismiss" and "purge" with --yes, write anything.

Each connection flag can be a variable instead, such as ALOE_BROKERS or
ALOE_TLS_CA_FILE. Secrets are ALOE_SASL_PASSWORD, ALOE_SASL_TOKEN,
ALOE_MQTT_PASSWORD, ALOE_RABBITMQ_PASSWORD, ALOE_REGISTRY_PASSWORD and ALOE_REGISTRY_TOKEN.

With --registry or ALOE_REGISTRY_URL, keys and values that have a schema are
shown, searched and exported as JSON, and edited JSON is encoded again.

Exit codes: 0 done, 1 failed, 2 a mistake in the command or its file,
3 a replay skipped letters, 130 interrupted.`,
		Example: `  export ALOE_BROKERS=localhost:9092
  aloe dlq summary orders.dlq
  aloe dlq list orders.dlq --error timeout --since 2h
  aloe dlq replay orders.dlq --error timeout --since 2h --yes
  aloe dlq dismiss orders.dlq --error "test order" --note "not real" --yes
  aloe dlq summary /var/lib/recorder/dead-letters`,
		SuggestionsMinimumDistance: 2,
		RunE:                       helpOrSuggest,
	}
	t.connection.addFlags(cmd)
	cmd.AddCommand(t.summary(), t.list(), t.show(), t.export(), t.replay(), t.dismiss(), t.purge())
	for _, sub := range cmd.Commands() {
		addFilterFlags(sub, &t.filter)
		t.connection.addRegistryFlags(sub)
	}
	cmd.AddCommand(t.drain())
	for _, sub := range cmd.Commands() {
		sub.Flags().BoolVar(&t.json, "json", false, "print JSON, for scripts")
		sub.Flags().SortFlags = false
		if sub.ValidArgsFunction == nil {
			sub.ValidArgsFunction = t.connection.completeQueue
		}
		if sub.Args == nil {
			sub.Args = queueAnd(0)
		}
	}
	return cmd
}

// queueAnd accepts a topic or a directory, and up to extra further arguments.
func queueAnd(extra int) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return errors.New("name the dead-letter topic or directory")
		case len(args) > 1+extra:
			return fmt.Errorf("unexpected argument %q", args[1+extra])
		}
		return nil
	}
}

// queueAndLetters accepts a topic or a directory, and then the IDs of any letters, which it adds to the filter.
func (t *tool) queueAndLetters(cmd *cobra.Command, args []string) error {
	if err := queueAnd(len(args))(cmd, args); err != nil {
		return err
	}
	for _, arg := range args[1:] {
		id, err := parseLetter(args[0], arg)
		if err != nil {
			return err
		}
		t.filter.IDs = append(t.filter.IDs, id)
	}
	return nil
}

// parseLetter reads an ID, which may follow the queue's name, as it does in the output of "show".
func parseLetter(queue, text string) (dlq.ID, error) {
	return dlq.ParseID(strings.TrimPrefix(text, strings.TrimPrefix(queue, topicPrefix)+"/"))
}

// findNamed fails unless the queue has every letter that the command names, so that a slip in an ID is noticed.
func (j *job) findNamed(ctx context.Context) error {
	if len(j.filter.IDs) == 0 {
		return nil
	}
	found := map[dlq.ID]bool{}
	for l, err := range j.queue.Letters(ctx, dlq.Filter{IDs: j.filter.IDs, State: dlq.AnyState}) {
		if err != nil {
			return err
		}
		found[dlq.IDOf(l)] = true
	}
	var missing []string
	for _, id := range j.filter.IDs {
		if !found[id] {
			missing = append(missing, id.String())
		}
	}
	if missing == nil {
		return nil
	}
	return fmt.Errorf("%w in %s as %s; nothing was changed", dlq.ErrNoLetter, j.name, strings.Join(missing, " or "))
}

// run returns a RunE that opens the queue and does the work.
func (t *tool) run(work func(context.Context, *job) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		queue, config, err := t.connection.open(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		defer queue.Close()
		bar := newBar(cmd.ErrOrStderr())
		defer bar.close()
		queue.OnProgress, queue.OnWarning = bar.update, warnOnce(cmd.ErrOrStderr(), bar)

		j := &job{tool: t, name: args[0], queue: queue, brokers: config, width: terminalWidth(cmd.OutOrStdout())}
		stdout := cmd.OutOrStdout()
		if j.width > 0 {
			stdout = bar.above(stdout)
		}
		buffered := bufio.NewWriterSize(stdout, 16<<10)
		j.out = buffered
		err = work(cmd.Context(), j)
		bar.close()
		if err = cmp.Or(err, buffered.Flush()); err != nil {
			return runError{err}
		}
		return nil
	}
}

// warnOnce prints each warning once, although a command may make several calls that give it.
func warnOnce(w io.Writer, bar *bar) func(error) {
	seen := map[string]bool{}
	return func(err error) {
		if text := escape(err.Error()); !seen[text] {
			seen[text] = true
			bar.clear()
			fmt.Fprintln(w, "aloe: warning:", text)
		}
	}
}
