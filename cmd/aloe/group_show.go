package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/cmd/aloe/internal/display"
	"github.com/aloestream/aloe/kafka/kafkagroup"
)

// shownRanges bounds each list of offsets in text.
const shownRanges = 8

func (t *groupTool) show() *cobra.Command {
	return &cobra.Command{
		Use:   "show GROUP",
		Short: "Show each partition's lag, first unfinished record and finished ranges",
		Long: `Show what a group has committed for each partition: the OFFSET of the first
unfinished record, the LAG from there to the END, and how much of that is still
UNFINISHED. The finished ranges and the crash notes follow. The group may be
running.`,
		Example: "  aloe group show pricing --brokers localhost:9092",
		RunE: t.run(func(ctx context.Context, group *kafkagroup.Group, out io.Writer) error {
			status, err := group.Status(ctx)
			switch {
			case err != nil:
				return err
			case t.json:
				return writeJSON(out, status)
			}
			return printStatus(out, status)
		}),
	}
}

func printStatus(w io.Writer, s kafkagroup.Status) error {
	state := "is stopped"
	if s.Members > 0 {
		state = "has " + display.Plural(int64(s.Members), "member")
	}
	if len(s.Partitions) == 0 {
		_, err := fmt.Fprintf(w, "Group %s %s, and has no commits\n", escape(s.Group), state)
		return err
	}
	var lag int64
	for _, p := range s.Partitions {
		lag += p.Lag
	}
	fmt.Fprintf(w, "Group %s %s, with a lag of %s\n\n", escape(s.Group), state, display.Count(lag))
	table := newTable(w)
	fmt.Fprintln(table, "PARTITION\tOFFSET\tEND\tLAG\tUNFINISHED\tOWNER")
	for _, p := range s.Partitions {
		offset := "-"
		if p.Committed {
			offset = fmt.Sprint(p.Offset)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%s\n", partitionName(p.Topic, p.Partition), offset, p.End, p.Lag, p.Unfinished, cell(p.Owner))
	}
	err := table.Flush()
	for _, p := range s.Partitions {
		if notes := partitionNotes(p); len(notes) > 0 {
			fmt.Fprintf(w, "\n%s\n  %s\n", partitionName(p.Topic, p.Partition), strings.Join(notes, "\n  "))
		}
	}
	return err
}

// partitionNotes says what the table has no column for.
func partitionNotes(p kafkagroup.Partition) (notes []string) {
	if p.Offset < p.Start {
		notes = append(notes, fmt.Sprintf("out of range: the records before %d have been deleted", p.Start))
	} else if p.Offset > p.End {
		notes = append(notes, "out of range: the commit is beyond the end")
	}
	if len(p.Finished) > 0 {
		notes = append(notes, "finished: "+listOf(p.Finished, rangeName))
	}
	if len(p.Skipped) > 0 {
		notes = append(notes, "skipped: "+listOf(p.Skipped, func(offset int64) string { return fmt.Sprint(offset) }))
	}
	if p.Crashes != nil {
		notes = append(notes, crashNotes(*p.Crashes, p.End)...)
	}
	return notes
}

// crashNotes words the crash guard's notes. They may reach beyond end, the end of the partition.
func crashNotes(c kafkagroup.Crashes, end int64) []string {
	notes := []string{"crashes: " + display.Plural(int64(c.Deaths), "death")}
	if until := min(c.Until, end); until > 0 {
		notes[0] += fmt.Sprintf("; the unfinished records up to offset %d are under suspicion", until-1)
	}
	for _, s := range c.Suspects {
		note := fmt.Sprintf("suspect: offset %d", s.Offset)
		if s.Deaths > 0 {
			note += fmt.Sprintf("; %s happened while it ran alone", display.Plural(int64(s.Deaths), "death"))
		}
		if s.Convicted {
			note += "; convicted, so it goes to the policies without being run"
		} else if s.Running {
			note += "; its owner was trying it alone at the last commit"
		}
		notes = append(notes, note)
	}
	return notes
}

func rangeName(r kafkagroup.Range) string {
	if r.First == r.Last {
		return fmt.Sprint(r.First)
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

func listOf[T any](items []T, name func(T) string) string {
	var names []string
	for _, item := range items[:min(len(items), shownRanges)] {
		names = append(names, name(item))
	}
	if more := len(items) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %s more, which --json lists", display.Count(int64(more))))
	}
	return strings.Join(names, ", ")
}
