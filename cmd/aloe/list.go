package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/cmd/aloe/internal/display"
	"github.com/aloestream/aloe/dlq"
)

// pageRows is how many rows are aligned with each other, so that a long list needs no more memory.
const pageRows = 500

func (t *tool) list() *cobra.Command {
	var limit uint64
	cmd := &cobra.Command{
		Use:   "list QUEUE",
		Short: "Print a row for each dead letter",
		Long: `Print a row for each open letter, by partition and then by offset. LETTER is its
partition:offset, which "show" takes. SOURCE is topic/partition:offset.`,
		Example: `  aloe dlq list orders.dlq --source orders --since 2h
  aloe dlq list orders.dlq --json | jq -r .key`,
		RunE: t.run(func(ctx context.Context, j *job) error {
			if j.json {
				return j.each(ctx, limit, j.writeLetter)
			}
			return j.writeRows(ctx, limit)
		}),
	}
	cmd.Flags().Uint64VarP(&limit, "limit", "n", 0, "stop after `n` letters")
	return cmd
}

func (j *job) writeRows(ctx context.Context, limit uint64) error {
	page, empty := []string{"LETTER\t" + j.stateColumn("STATE") + "TIME\tSOURCE\tATTEMPTS\tKEY\tERROR"}, true
	err := j.each(ctx, limit, func(l dlq.Letter) (err error) {
		if page, empty = append(page, j.row(l)), false; len(page) == pageRows {
			page, err = page[:0], j.writePage(page)
		}
		return err
	})
	switch {
	case empty && err != nil:
		return err
	case empty && j.width > 0 && j.filter.State == dlq.StateOpen: // A bare heading would suggest that the message never died.
		_, err = fmt.Fprintln(j.out, "No open letter matches. Add --state all to see the replayed and dismissed ones too.")
		return err
	}
	return cmp.Or(err, j.writePage(page))
}

func (t *tool) export() *cobra.Command {
	return &cobra.Command{
		Use:   "export QUEUE",
		Short: "Write dead letters as JSON Lines, to edit and replay",
		Long: `Write dead letters to standard output as JSON Lines. Edit "key", "value",
"headers" or "source", or delete lines, and send the file with "replay --from".
With --registry, edit the "json" inside a key or a value that has a schema.`,
		Example: `  aloe dlq export orders.dlq --error "bad currency" > letters.jsonl
  aloe dlq replay orders.dlq --from letters.jsonl --yes`,
		RunE: t.run(func(ctx context.Context, j *job) error { return j.each(ctx, 0, j.writeLetter) }),
	}
}

// each visits the selected letters, up to limit unless that is 0.
func (j *job) each(ctx context.Context, limit uint64, visit func(dlq.Letter) error) error {
	var n uint64
	for l, err := range j.queue.Letters(ctx, j.filter) {
		if err == nil {
			err = visit(l)
		}
		if n++; err != nil || n == limit {
			return err
		}
	}
	return nil
}

func (j *job) writeLetter(l dlq.Letter) error { return writeJSON(j.out, l) }

// stateColumn returns a cell of the column of states, which a list has only if they can differ.
func (j *job) stateColumn(text string) string {
	if j.filter.State != dlq.AnyState {
		return ""
	}
	return text + "\t"
}

func (j *job) row(l dlq.Letter) string {
	attempts := "-"
	if l.Attempts > 0 {
		attempts = strconv.Itoa(l.Attempts)
	}
	return fmt.Sprintf("%v\t%s%s\t%s\t%s\t%s\t%s", dlq.IDOf(l), j.stateColumn(l.Status.State.String()), stamp(l.Time), display.SourceName(l.Source), attempts,
		display.Shorten(cell(string(display.Readable(l.Key, l.KeyJSON))), 80), cell(cmp.Or(l.Error, l.Reason)))
}

// writePage aligns the rows. On a terminal it cuts each error where the line ends, but leaves
// it a few words.
func (j *job) writePage(rows []string) error {
	var aligned bytes.Buffer
	table := newTable(&aligned)
	for _, row := range rows {
		fmt.Fprintln(table, row[:strings.LastIndexByte(row, '\t')+1])
	}
	_ = table.Flush()
	for _, row := range rows {
		start, _ := aligned.ReadString('\n')
		start, message := strings.TrimSuffix(start, "\n"), row[strings.LastIndexByte(row, '\t')+1:]
		if j.width > 0 {
			message = display.Shorten(message, max(j.width-len([]rune(start)), 16))
		}
		if _, err := fmt.Fprintln(j.out, start+message); err != nil {
			return err
		}
	}
	return nil
}
