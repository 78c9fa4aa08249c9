package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/cmd/aloe/internal/display"
	"github.com/aloestream/aloe/dlq"
)

func (t *tool) show() *cobra.Command {
	var related bool
	cmd := &cobra.Command{
		Use:   "show QUEUE [PARTITION:OFFSET]",
		Short: "Print one dead letter whole",
		Long: `Print the dead letter at a position that "list" gives, or the first that the
filters select, with its state and any earlier letters of its message.`,
		Example: `  aloe dlq show orders.dlq 0:17
  aloe dlq show orders.dlq --key order-42 --json`,
		Args: queueAnd(1),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				return nil
			}
			if cmd.Flags().Changed("partition") || cmd.Flags().Changed("offset") {
				return fmt.Errorf("%q names the letter, so leave out --partition and --offset", args[1])
			}
			id, err := parseLetter(args[0], args[1])
			if t.filter.IDs = []dlq.ID{id}; !cmd.Flags().Changed("state") {
				t.filter.State = dlq.AnyState
			}
			return err
		},
		RunE: t.run(func(ctx context.Context, j *job) error {
			for l, err := range j.queue.Letters(ctx, j.filter) {
				switch {
				case err != nil:
					return err
				case j.json:
					return j.writeLetter(l)
				}
				printLetter(j.out, l)
				return j.printLinks(ctx, l, related)
			}
			if j.filter.State != dlq.AnyState {
				return fmt.Errorf("%w in %s that is %v", dlq.ErrNoLetter, j.name, j.filter.State)
			}
			return fmt.Errorf("%w in %s", dlq.ErrNoLetter, j.name)
		}),
	}
	cmd.Flags().BoolVar(&related, "related", false, "read the whole queue for duplicates of the letter, and for its later deaths")
	return cmd
}

// printLinks prints a letter's history, and the letters that are linked to it.
func (j *job) printLinks(ctx context.Context, l dlq.Letter, related bool) error {
	history, err := j.queue.History(ctx, l)
	if len(history.Changes) > 1 {
		fmt.Fprintln(j.out, "\nHistory")
		for _, status := range history.Changes {
			fmt.Fprintln(j.out, " ", escape(describeStatus(status)))
		}
	}
	printLinked(j.out, "Earlier letters of this message", history.Earlier)
	if err != nil || !related {
		return err
	}
	others, err := j.queue.Related(ctx, l)
	printLinked(j.out, "Duplicates", others.Duplicates)
	printLinked(j.out, "Died again as", others.Later)
	return err
}

func printLinked(w io.Writer, title string, letters []dlq.Letter) {
	if len(letters) > 0 {
		fmt.Fprintf(w, "\n%s\n", title)
	}
	for _, l := range letters {
		fmt.Fprintf(w, "  %v  %s  %s\n    %s\n", dlq.IDOf(l), stamp(l.Time), cell(cmp.Or(l.Error, l.Reason)), escape(describeStatus(l.Status)))
	}
}

// describeStatus returns a text such as "replayed to orders.fixed at 2026-03-01T14:30:00Z: after the fix".
func describeStatus(s dlq.Status) string {
	text := s.State.String()
	add := func(wanted bool, more string) {
		if wanted {
			text += more
		}
	}
	add(s.Duplicate, " with another letter of its message")
	add(s.Edited, " with edits")
	add(s.To != "", " to "+s.To)
	add(!s.Time.IsZero(), " at "+stamp(s.Time))
	add(s.Note != "", ": "+s.Note)
	return text
}

func printLetter(w io.Writer, l dlq.Letter) {
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, "%-10s%s\n", name, display.EscapeLines(value, strings.Repeat(" ", 10)))
		}
	}
	field("Letter", fmt.Sprintf("%s/%d:%d", l.Topic, l.Partition, l.Offset))
	field("State", describeStatus(l.Status))
	field("Time", stamp(l.Time))
	field("Source", display.SourceName(l.Source))
	field("Group", l.Group)
	field("Reason", l.Reason)
	field("Error", l.Error)
	if l.Attempts > 0 {
		field("Attempts", strconv.Itoa(l.Attempts))
	}
	field("Replays", strconv.Itoa(l.Replays))
	field("Dialect", l.Dialect)
	field("Key", escape(content(display.Readable(l.Key, l.KeyJSON))))
	field("Value", content(display.Readable(l.Value, l.ValueJSON)))
	printHeaders(w, "Headers", l.Headers)
	printHeaders(w, "Failure headers", l.FailureHeaders)
}

func printHeaders(w io.Writer, title string, headers []alo.Header) {
	if len(headers) > 0 {
		fmt.Fprintf(w, "\n%s\n", title)
	}
	for _, h := range headers {
		fmt.Fprintf(w, "  %s: %s\n", escape(h.Key), display.EscapeLines(content(h.Value), "    "))
	}
}

func content(b []byte) string {
	switch {
	case b == nil:
		return "(null)"
	case len(b) == 0:
		return "(empty)"
	}
	return string(b)
}
