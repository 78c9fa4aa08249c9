package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/cmd/aloe/internal/display"
	"github.com/aloestream/aloe/dlq"
)

func (t *tool) replay() *cobra.Command {
	var (
		r    dlq.Replay
		from string
		yes  bool
	)
	cmd := &cobra.Command{
		Use:   "replay QUEUE [PARTITION:OFFSET...]",
		Short: "Send dead letters back to where they came from",
		Long: `Send dead letters back to their first source topic and partition, without their
failure headers. Without --yes it prints the plan and writes nothing.

It sends the open letters, and marks each as replayed. So a letter is sent once,
whatever filter or file selects it, and whoever runs the command. Of several
letters that hold one source message, only the first is sent.`,
		Example: `  aloe dlq replay orders.dlq --error timeout
  aloe dlq replay orders.dlq --error timeout --rate 50 --yes
  aloe dlq replay orders.dlq --unknown-source --to orders --yes
  aloe dlq replay orders.dlq 0:17 --again --note "the fix was not deployed" --yes
  aloe dlq replay ./dead-letters --mqtt-url mqtt://localhost:1883 --yes`,
		Args: t.queueAndLetters,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if r.MaxReplays < 1 {
				return errors.New("--max-replays must be at least 1")
			}
			if r.Rate = cmp.Or(r.Rate, math.Inf(1)); from != "" {
				r.From, err = readLetters(cmd, from)
			}
			return err
		},
		RunE: t.run(func(ctx context.Context, j *job) error {
			if r.From == nil { // A file may have letters that the queue has lost.
				if err := j.findNamed(ctx); err != nil {
					return err
				}
			}
			r.Filter = j.filter
			j.brokers.connect(&r)
			do := j.queue.Plan
			if yes {
				do = j.queue.Replay
			}
			report, err := do(ctx, r)
			switch {
			case err != nil && (!yes || report.Letters+report.Duplicates == 0 && len(report.Skipped) == 0):
				return err
			case j.json:
				err = cmp.Or(err, writeJSON(j.out, struct {
					DryRun   bool      `json:"dry_run"`
					Complete bool      `json:"complete"`
					Again    time.Time `json:"again,omitzero"`
					dlq.Report
				}{!yes, err == nil, r.Again, report}))
			default:
				printReport(j.out, report, yes)
				if err != nil {
					printHowToGoOn(j.out, r.Again)
				}
			}
			if err == nil && yes && len(report.Skipped) > 0 {
				return errSkipped
			}
			return err
		}),
	}
	f := cmd.Flags()
	f.BoolVarP(&yes, "yes", "y", false, "send the letters")
	f.Func("to", "send them all to this Kafka `topic`", setText(&r.To))
	f.Func("to-mqtt", "send them all to this MQTT `topic`", setText(&r.ToMQTT))
	f.Func("to-rabbitmq", "send them all to this RabbitMQ `queue`", setText(&r.ToRabbitMQ))
	f.Func("to-sqs", "send them all to this SQS `queue`", setText(&r.ToSQS))
	f.Func("from", "send the letters of this export `file`, or - for standard input", setText(&from))
	f.Float64Var(&r.Rate, "rate", dlq.DefaultRate, "send at most `n` letters a second, or 0 for no limit")
	f.IntVar(&r.MaxReplays, "max-replays", dlq.DefaultMaxReplays, "skip a letter that has been replayed `n` times")
	f.Func("again", "also send the letters that were replayed before now, or up to this `time`", setAgain(&r.Again))
	f.Lookup("again").NoOptDefVal = "now"
	f.StringVar(&r.Note, "note", "", "keep this `text` with the letters' states")
	t.connection.addMQTTFlags(cmd)
	t.connection.addRabbitMQFlags(cmd)
	t.connection.addSQSFlags(cmd)
	_ = cmd.RegisterFlagCompletionFunc("to", t.connection.completeAnyTopic)
	return cmd
}

// setAgain fixes the time at once, so that a replay which stops early can say how to go on.
func setAgain(to *time.Time) func(string) error {
	return func(text string) error {
		*to = time.Now()
		if text != "now" {
			m, err := dlq.ParseMoment(text)
			if err != nil {
				return err
			}
			if *to = to.Add(-m.Ago); m.Ago == 0 {
				*to = m.At
			}
		}
		*to = to.UTC().Truncate(time.Millisecond)
		return nil
	}
}

// readLetters gives up when the command is interrupted, which a read of a pipe does not notice.
func readLetters(cmd *cobra.Command, name string) (*dlq.File, error) {
	in := cmd.InOrStdin()
	if name == "-" {
		name = "standard input"
	} else {
		f, err := os.Open(name)
		if err != nil {
			return nil, fmt.Errorf("--from: %w", err)
		}
		defer f.Close()
		in = f
	}
	var file *dlq.File
	done := make(chan error, 1)
	go func() {
		var err error
		file, err = dlq.ReadFile(in)
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return nil, cmd.Context().Err()
	case err := <-done:
		if err != nil {
			return nil, runError{fmt.Errorf("%s: %w", name, err)}
		}
		return file, nil
	}
}

var remedies = map[dlq.Cause]string{
	dlq.UnknownSource: "no source is known; send them with --unknown-source --to TOPIC, or --to-mqtt TOPIC",
	dlq.MissingTopic:  "the topic does not exist; create it, or use --source with --to",
	dlq.NeedsMQTT:     "they came from MQTT; add --mqtt-url",
	dlq.NeedsRabbitMQ: "they came from RabbitMQ; add --rabbitmq-url",
	dlq.NeedsSQS:      "they came from SQS; add --sqs-region",
	dlq.NeedsKafka:    "they came from Kafka; add --brokers",
	dlq.OtherSystem:   "they came from a system that this tool cannot send to; use --source with --to",
	dlq.ReplayCap:     "they have been replayed too often; raise --max-replays",
}

// shownRows bounds each list of a report in text.
const shownRows = 20

func printReport(w io.Writer, r dlq.Report, sent bool) {
	verbs := map[bool][3]string{false: {"Would send", "Would skip", "Would close"}, true: {"Sent", "Skipped", "Closed"}}[sent]
	fmt.Fprintf(w, "%s %s\n", verbs[0], letters(r.Letters))
	printRows(w, r.Destinations, func(d dlq.Destination) {
		fmt.Fprintf(w, "  %s to %s\n", display.Count(d.Letters), display.TopicName(d.System, d.Topic))
		if d.Repartitioned > 0 {
			fmt.Fprintf(w, "    %s by key, since their source partition is unknown or gone, or their key or topic was corrected\n", display.Count(d.Repartitioned))
		}
		if len(d.FailedGroups) > 0 && !sent {
			fmt.Fprintf(w, "    failed in: %s\n", escape(strings.Join(d.FailedGroups, ", ")))
		}
		if len(d.OtherGroups) > 0 {
			fmt.Fprintf(w, "    other groups that will see them again: %s\n", escape(strings.Join(d.OtherGroups, ", ")))
		}
	})
	if r.GroupsError != "" {
		fmt.Fprintf(w, "More groups may see them again; not all could be read: %s\n", escape(r.GroupsError))
	}
	if r.Duplicates > 0 {
		fmt.Fprintf(w, "%s %s, whose message goes with another letter\n", verbs[2], display.Plural(r.Duplicates, "duplicate"))
	}
	if r.Replayed > 0 {
		fmt.Fprintf(w, "Left out: %s already replayed; --again sends those too\n", display.Count(r.Replayed))
	}
	if r.Dismissed > 0 {
		fmt.Fprintf(w, "Left out: %s dismissed; --state dismissed sends those\n", display.Count(r.Dismissed))
	}
	var skipped int64
	for _, s := range r.Skipped {
		skipped += s.Letters
	}
	if skipped > 0 {
		fmt.Fprintf(w, "%s %s\n", verbs[1], letters(skipped))
	}
	printRows(w, r.Skipped, func(s dlq.Skip) {
		fmt.Fprintf(w, "  %s from %s, the first at %d:%d\n    %s\n", display.Count(s.Letters), display.TopicName("kafka", s.Source), s.Partition, s.Offset, remedies[s.Cause])
	})
	if !sent && r.Letters+r.Duplicates > 0 {
		fmt.Fprintln(w, "Nothing was sent. Add --yes to send them.")
	}
}

func printHowToGoOn(w io.Writer, again time.Time) {
	if again.IsZero() {
		fmt.Fprintln(w, "Stopped early. The same command goes on from here.")
		return
	}
	fmt.Fprintf(w, "Stopped early. The same command, with --again=%s, goes on from here.\n", again.Format(time.RFC3339Nano))
}

func printRows[T any](w io.Writer, rows []T, printRow func(T)) {
	for _, row := range rows[:min(len(rows), shownRows)] {
		printRow(row)
	}
	if len(rows) > shownRows {
		fmt.Fprintf(w, "  and %d more topics, which --json lists\n", len(rows)-shownRows)
	}
}
