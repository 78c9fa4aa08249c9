package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq"
)

func (t *tool) show() *cobra.Command {
	return &cobra.Command{
		Use:   "show QUEUE [PARTITION:OFFSET]",
		Short: "Print one dead letter whole",
		Long:  `Print the dead letter at a position that "list" gives, or the first that the filters select.`,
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
			before, after, _ := strings.Cut(args[1], ":")
			partition, partitionErr := strconv.ParseUint(before, 10, 31)
			offset, offsetErr := strconv.ParseUint(after, 10, 62)
			if partitionErr != nil || offsetErr != nil {
				return fmt.Errorf("%q is not a partition and an offset, such as 0:17", args[1])
			}
			t.filter.Partitions, t.filter.FromOffset, t.filter.BeforeOffset = []int32{int32(partition)}, int64(offset), int64(offset)+1
			return nil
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
				return nil
			}
			return fmt.Errorf("there is no such dead letter in %s", j.name)
		}),
	}
}

func printLetter(w io.Writer, l dlq.Letter) {
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, "%-10s%s\n", name, escapeLines(value, strings.Repeat(" ", 10)))
		}
	}
	field("Letter", fmt.Sprintf("%s/%d:%d", l.Topic, l.Partition, l.Offset))
	field("Time", stamp(l.Time))
	field("Source", sourceName(l.Source))
	field("Group", l.Group)
	field("Reason", l.Reason)
	field("Error", l.Error)
	if l.Attempts > 0 {
		field("Attempts", strconv.Itoa(l.Attempts))
	}
	field("Replays", strconv.Itoa(l.Replays))
	field("Dialect", l.Dialect)
	field("Key", escape(content(readable(l.Key, l.KeyJSON))))
	field("Value", content(readable(l.Value, l.ValueJSON)))
	printHeaders(w, "Headers", l.Headers)
	printHeaders(w, "Failure headers", l.FailureHeaders)
}

func printHeaders(w io.Writer, title string, headers []alo.Header) {
	if len(headers) > 0 {
		fmt.Fprintf(w, "\n%s\n", title)
	}
	for _, h := range headers {
		fmt.Fprintf(w, "  %s: %s\n", escape(h.Key), escapeLines(content(h.Value), "    "))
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
