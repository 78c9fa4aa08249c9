package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/cmd/aloe/internal/display"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/kafka/kafkagroup"
)

func (t *groupTool) seek() *cobra.Command {
	var (
		s  kafkagroup.Seek
		to string
	)
	cmd := &cobra.Command{
		Use:   "seek GROUP --to TARGET",
		Short: "Move a stopped group to an offset, a time, earliest or latest",
		Long: `Move a stopped group. Without --yes it prints the plan and changes nothing.

A move forward skips the unfinished records before the target, and those that
have finished beyond it stay finished. A move back delivers every record from
the target on again, also those that had finished beyond a stuck one.

A number is an offset, and needs one partition. A time stands for the first
record from then on. Without --topic, every topic that has a commit is moved.`,
		Example: `  aloe group seek pricing --to latest
  aloe group seek pricing --topic orders --to 2026-03-01T14:30:00Z --yes
  aloe group seek pricing --topic orders --partition 1 --to 4000 --yes`,
		PreRunE: func(*cobra.Command, []string) (err error) {
			s.To, err = parseTarget(to)
			return err
		},
		RunE: t.run(func(ctx context.Context, group *kafkagroup.Group, out io.Writer) error {
			plan, err := group.PlanSeek(ctx, s)
			if err != nil {
				return err
			}
			return t.carryOut(ctx, group, plan, out, func() { printSeek(out, plan, t.yes) })
		}),
	}
	f := cmd.Flags()
	f.Func("to", "the `target`: earliest, latest, an offset, or a time such as 2h, 7d or 2026-03-01T14:30:00Z", setText(&to))
	f.StringSliceVar(&s.Topics, "topic", nil, "only these topics: a `list` such as orders,refunds")
	f.Func("partition", "only these partitions of each topic: a `list` such as 0,2", func(text string) error {
		partitions, err := dlq.ParsePartitions(text)
		s.Partitions = append(s.Partitions, partitions...)
		return err
	})
	repeatable(f, "partition")
	f.BoolVar(&s.RepeatFinished, "repeat-finished", false, "deliver the finished ranges again, also where the move is not back")
	f.BoolVarP(&t.yes, "yes", "y", false, "move the group")
	_ = cmd.RegisterFlagCompletionFunc("to", cobra.FixedCompletions([]string{"earliest", "latest"}, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("topic", t.connection.completeAnyTopic)
	return cmd
}

func parseTarget(text string) (kafkagroup.Target, error) {
	text = strings.TrimSpace(text)
	offset, notOffset := strconv.ParseUint(text, 10, 63)
	moment, notMoment := dlq.ParseMoment(text)
	switch {
	case strings.EqualFold(text, "earliest"):
		return kafkagroup.Earliest(), nil
	case strings.EqualFold(text, "latest"):
		return kafkagroup.Latest(), nil
	case notOffset == nil:
		return kafkagroup.Offset(int64(offset)), nil
	case notMoment != nil:
		return kafkagroup.Target{}, fmt.Errorf("--to takes earliest, latest, an offset, an age or a time: %w", notMoment)
	case moment.Ago != 0:
		return kafkagroup.At(time.Now().Add(-moment.Ago)), nil
	}
	return kafkagroup.At(moment.At), nil
}

func (t *groupTool) skip() *cobra.Command {
	var (
		topic     string
		partition int32
		offset    int64
	)
	cmd := &cobra.Command{
		Use:   "skip GROUP --topic TOPIC --partition N --offset N",
		Short: "Have a stopped group pass over one record",
		Long: `Have a stopped group pass over one record for good. Without --yes it prints the
plan and changes nothing.

The record need not be the first unfinished one. The others that are unfinished
are still delivered, and the finished ones stay finished. No dead letter is
written; for one, use "aloe evict" on the running service.`,
		Example: "  aloe group skip pricing --topic orders --partition 1 --offset 297 --yes",
		RunE: t.run(func(ctx context.Context, group *kafkagroup.Group, out io.Writer) error {
			plan, err := group.PlanSkip(ctx, topic, partition, offset)
			if err != nil {
				return err
			}
			record := fmt.Sprintf("%s:%d", partitionName(topic, partition), offset)
			return t.carryOut(ctx, group, plan, out, func() { printSkip(out, record, plan, t.yes) })
		}),
	}
	f := cmd.Flags()
	f.Func("topic", "the record's `topic`", setText(&topic))
	f.Int32Var(&partition, "partition", 0, "the `number` of its partition")
	f.Int64Var(&offset, "offset", 0, "its `offset`")
	f.BoolVarP(&t.yes, "yes", "y", false, "skip the record")
	for _, name := range []string{"topic", "partition", "offset"} {
		_ = cmd.MarkFlagRequired(name)
	}
	_ = cmd.RegisterFlagCompletionFunc("topic", t.connection.completeAnyTopic)
	return cmd
}

// carryOut applies the plan if --yes was given, and then prints it.
func (t *groupTool) carryOut(ctx context.Context, group *kafkagroup.Group, plan kafkagroup.Plan, out io.Writer, printText func()) error {
	if t.yes {
		if err := group.Apply(ctx, plan); err != nil {
			return err
		}
	}
	if t.json {
		return writeJSON(out, struct {
			DryRun bool `json:"dry_run"`
			kafkagroup.Plan
		}{!t.yes, plan})
	}
	if printText(); !t.yes && len(plan.Changes) > 0 {
		fmt.Fprintln(out, "Nothing was changed. Add --yes to do it.")
	}
	return nil
}

func printSeek(w io.Writer, plan kafkagroup.Plan, done bool) {
	var total kafkagroup.Change
	if len(plan.Changes) == 0 {
		fmt.Fprintf(w, "Group %s is there already\n", escape(plan.Group))
	} else {
		verb := map[bool]string{false: "Would move", true: "Moved"}[done]
		fmt.Fprintf(w, "%s %s of group %s\n\n", verb, display.Plural(int64(len(plan.Changes)), "partition"), escape(plan.Group))
		table := newTable(w)
		fmt.Fprintln(table, "PARTITION\tFROM\tTO\tSKIPPED\tREPEATED")
		for _, c := range plan.Changes {
			fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\n", partitionName(c.Topic, c.Partition), c.From, c.To, c.Skipped, c.Repeated)
			total.Skipped, total.Repeated, total.Forgotten = total.Skipped+c.Skipped, total.Repeated+c.Repeated, total.Forgotten+c.Forgotten
		}
		_ = table.Flush() // w keeps its error
		fmt.Fprintln(w)
	}
	printCount(w, "Never delivered: %s\n", total.Skipped, "unfinished record")
	printCount(w, "Delivered again: %s\n", total.Repeated, "finished record")
	printCount(w, "  including %s in finished ranges, which this move forgets\n", total.Forgotten, "record")
	printCount(w, "Still finished: %s beyond the target; --repeat-finished delivers those again\n", plan.Kept, "record")
}

func printSkip(w io.Writer, record string, plan kafkagroup.Plan, done bool) {
	if len(plan.Changes) == 0 {
		fmt.Fprintf(w, "Nothing to skip: group %s has finished or skipped %s already\n", escape(plan.Group), record)
		return
	}
	c, verb := plan.Changes[0], map[bool]string{false: "Would skip", true: "Skipped"}[done]
	fmt.Fprintf(w, "%s %s for group %s, with no dead letter\n", verb, record, escape(plan.Group))
	fmt.Fprintf(w, "  the group goes on at offset %d\n", c.To)
	printCount(w, "  still finished beyond that: %s\n", plan.Kept, "record")
	printCount(w, "  delivered again, for lack of room in the commit: %s\n", c.Repeated, "finished record")
}

// printCount prints a line about n things, unless there are none.
func printCount(w io.Writer, format string, n int64, thing string) {
	if n > 0 {
		fmt.Fprintf(w, format, display.Plural(n, thing))
	}
}
