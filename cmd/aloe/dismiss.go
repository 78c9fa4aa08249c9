package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/cmd/aloe/internal/display"
	"github.com/aloestream/aloe/dlq"
)

func (t *tool) dismiss() *cobra.Command {
	var (
		d   dlq.Dismissal
		yes bool
	)
	cmd := &cobra.Command{
		Use:   "dismiss QUEUE [PARTITION:OFFSET...]",
		Short: "Close dead letters without sending them",
		Long: `Close open letters without sending them. Without --yes it prints the plan and
writes nothing.

The letters stay in the queue. With --state dismissed the other commands still
show them, and "replay" sends them after all.`,
		Example: `  aloe dlq dismiss orders.dlq 0:17 0:21 --note "refunded by hand" --yes
  aloe dlq dismiss orders.dlq --error "test order" --until 7d --yes`,
		Args: t.queueAndLetters,
		RunE: t.run(func(ctx context.Context, j *job) error {
			if err := j.findNamed(ctx); err != nil {
				return err
			}
			d.Filter = j.filter
			do := j.queue.PlanDismiss
			if yes {
				do = j.queue.Dismiss
			}
			report, err := do(ctx, d)
			switch {
			case err != nil && (!yes || report.Letters == 0):
			case j.json:
				err = cmp.Or(err, writeJSON(j.out, struct {
					DryRun bool `json:"dry_run"`
					dlq.DismissReport
				}{!yes, report}))
			default:
				printDismissal(j.out, report, yes)
			}
			return err
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "dismiss the letters")
	cmd.Flags().StringVar(&d.Note, "note", "", "keep this `text` with the letters' states")
	return cmd
}

func printDismissal(w io.Writer, r dlq.DismissReport, done bool) {
	fmt.Fprintln(w, map[bool]string{false: "Would dismiss", true: "Dismissed"}[done], letters(r.Letters))
	if r.Replayed > 0 {
		fmt.Fprintf(w, "Left out: %s already replayed\n", display.Count(r.Replayed))
	}
	if !done && r.Letters > 0 {
		fmt.Fprintln(w, "Nothing was changed. Add --yes to dismiss them.")
	}
}
