package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/cmd/aloe/internal/display"
	"github.com/aloestream/aloe/dlq"
)

func (t *tool) purge() *cobra.Command {
	var (
		p        dlq.Purge
		exported string
		yes      bool
	)
	cmd := &cobra.Command{
		Use:   "purge DIRECTORY",
		Short: "Make room in a directory, by removing closed letters",
		Long: `Remove letters from a dead-letter directory for good, while its writers go on.
Without --yes it prints the plan and removes nothing.

A letter may go once it has been replayed or dismissed, or if it is in the file
that --exported names. A file is removed only if all of its letters may go.`,
		Example: `  aloe dlq purge ./dead-letters --yes
  aloe dlq export ./dead-letters > /backup/letters.jsonl &&
    aloe dlq purge ./dead-letters --exported /backup/letters.jsonl --yes`,
		Args:              onlyDirectory,
		ValidArgsFunction: completeDirectory,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("state") && t.filter.State == dlq.StateOpen { // To a purge, that is the default: all.
				return errors.New("a purge cannot take --state open; leave it out, and add --exported or --unreplayed to remove open letters with the closed ones")
			}
			return nil
		},
		RunE: t.run(func(ctx context.Context, j *job) error {
			p.Filter = j.filter
			if exported != "" {
				f, err := os.Open(exported)
				if err != nil {
					return fmt.Errorf("--exported: %w", err)
				}
				defer f.Close()
				p.Exported = f
			}
			do := j.queue.PlanPurge
			if yes {
				do = j.queue.Purge
			}
			report, err := do(ctx, p)
			switch {
			case err != nil && (!yes || report.Files == 0):
			case j.json:
				err = cmp.Or(err, writeJSON(j.out, struct {
					DryRun bool `json:"dry_run"`
					dlq.PurgeReport
				}{!yes, report}))
			default:
				printPurge(j.out, p, report, yes)
			}
			return err
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "remove the letters")
	cmd.Flags().BoolVar(&p.Unreplayed, "unreplayed", false, "also remove letters that are still open")
	cmd.Flags().Func("exported", "also remove the letters that are in this export `file`", setText(&exported))
	return cmd
}

func printPurge(w io.Writer, p dlq.Purge, r dlq.PurgeReport, removed bool) {
	verb := "Would remove"
	if removed {
		verb = "Removed"
	}
	fmt.Fprintf(w, "%s %s, %s bytes\n", verb, letters(r.Letters), display.Count(r.Bytes))
	if r.Unreplayed > 0 && p.Unreplayed {
		fmt.Fprintf(w, "  %s of those selected still open\n", display.Count(r.Unreplayed))
	} else if r.Unreplayed > 0 {
		fmt.Fprintf(w, "  %s kept: still open; replay or dismiss them, or export them and name the file with --exported\n", display.Count(r.Unreplayed))
	}
	if r.SharingFiles > 0 {
		fmt.Fprintf(w, "  %s kept: in a file with letters that must stay\n", display.Count(r.SharingFiles))
	}
	if !removed && r.Files > 0 {
		fmt.Fprintln(w, "Nothing was removed. Add --yes to remove them.")
	}
}
