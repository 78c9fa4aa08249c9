package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/cmd/aloe/internal/display"
	"github.com/aloestream/aloe/dlq"
)

func (t *tool) summary() *cobra.Command {
	var top uint
	cmd := &cobra.Command{
		Use:   "summary QUEUE",
		Short: "Count dead letters by reason and source",
		Long: `Count open letters by reason and source topic, with a sample error and a
histogram over time. Errors that differ only in ids or numbers count as one.`,
		Example: `  aloe dlq summary orders.dlq --brokers localhost:9092
  aloe dlq summary orders.dlq --since 2h --json`,
		RunE: t.run(func(ctx context.Context, j *job) error {
			summary, err := j.queue.Summarize(ctx, j.filter)
			switch {
			case err != nil:
				return err
			case j.json:
				return writeJSON(j.out, summary)
			}
			printTotals(j, summary)
			printGroups(j, summary, top)
			printHistogram(j.out, summary.Histogram)
			return nil
		}),
	}
	cmd.Flags().UintVar(&top, "top", 20, "show the `n` largest groups, or 0 for all; JSON has all")
	return cmd
}

// printTotals names the states only once some letter is closed.
func printTotals(j *job, s dlq.Summary) {
	fmt.Fprintf(j.out, "%s in %s", letters(s.States.Open+s.States.Replayed+s.States.Dismissed), j.name)
	if s.States.Replayed+s.States.Dismissed > 0 || j.filter.State != dlq.StateOpen {
		fmt.Fprintf(j.out, ": %s open, %s replayed, %s dismissed", display.Count(s.States.Open), display.Count(s.States.Replayed), display.Count(s.States.Dismissed))
		if s.Letters > 0 && j.filter.State != dlq.AnyState {
			fmt.Fprintf(j.out, "\nThose that are %v:", j.filter.State)
		}
	}
	fmt.Fprintln(j.out)
}

func printGroups(j *job, s dlq.Summary, top uint) {
	groups := s.Groups
	if top > 0 && uint(len(groups)) > top {
		groups = groups[:top]
	}
	width := len(display.Count(s.Letters))
	indent := strings.Repeat(" ", width+2)
	rest := s.Letters - s.Ungrouped
	for _, g := range groups {
		rest -= g.Letters
		fmt.Fprintf(j.out, "\n%*s  %s, from %s\n", width, display.Count(g.Letters), cmp.Or(escape(g.Reason), "(no reason)"), display.TopicName(g.System, g.Source))
		sample := escape(g.Sample)
		if g.Mixed {
			sample = "(too many different errors to tell apart) " + sample
		}
		if sample != "" {
			fmt.Fprintln(j.out, indent+display.Shorten(sample, 2*j.width-len(indent)))
		}
		fmt.Fprintf(j.out, "%sfirst %s, last %s\n", indent, stamp(g.First), stamp(g.Last))
	}
	if rest > 0 {
		fmt.Fprintf(j.out, "\n%*s  in smaller groups; --top 0 shows all %s\n", width, display.Count(rest), display.Count(int64(len(s.Groups))))
	}
	if s.Ungrouped > 0 {
		fmt.Fprintf(j.out, "\n%*s  in no group: there are too many reasons and sources; narrow them with a filter\n", width, display.Count(s.Ungrouped))
	}
}

func printHistogram(w io.Writer, buckets []dlq.Bucket) {
	const longest = 40
	var most int64
	for _, b := range buckets {
		most = max(most, b.Letters)
	}
	if most > 0 {
		fmt.Fprintln(w)
	}
	for _, b := range buckets {
		length := (b.Letters*longest + most - 1) / most
		row := fmt.Sprintf("%s  %*s  %s", stamp(b.Start), len(display.Count(most)), display.Count(b.Letters), strings.Repeat("█", int(length)))
		fmt.Fprintln(w, strings.TrimSpace(row))
	}
}
