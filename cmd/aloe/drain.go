package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/dlq/directory"
)

func (t *tool) drain() *cobra.Command {
	var (
		session  dlq.Session
		maxBytes int64
	)
	cmd := &cobra.Command{
		Use:   "drain DIRECTORY",
		Short: "Move the dead letters that wait in an MQTT session to a directory",
		Long: `Move the messages that wait in an MQTT session to a dead-letter directory, with
their failure headers as they are. Each is acked only once it is on the disk.
The command ends when the session is empty, and leaves the session in place.

It connects as the session's client, and so disconnects any other that does.`,
		Example:           `  aloe dlq drain ./dead-letters --mqtt-url mqtt://localhost:1883 --session dead-letters`,
		Args:              onlyDirectory,
		ValidArgsFunction: completeDirectory,
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := t.connection.resolve()
			if err != nil {
				return err
			}
			if config.MQTT.URL == "" {
				return errors.New("give --mqtt-url, or set ALOE_MQTT_URL")
			}
			config.MQTT.ClientID = session.Broker.ClientID
			session.Broker = config.MQTT
			moved, err := dlq.Drain(cmd.Context(), session, directory.New(args[0], directory.WithMaxBytes(maxBytes)))
			switch out := cmd.OutOrStdout(); {
			case err != nil && moved == 0:
			case t.json:
				err = cmp.Or(err, writeJSON(out, struct {
					Complete bool  `json:"complete"`
					Letters  int64 `json:"letters"`
				}{err == nil, moved}))
			case moved == 0:
				fmt.Fprintf(out, "Nothing was waiting for the client ID %q.\n", session.Broker.ClientID)
			default:
				fmt.Fprintf(out, "Moved %s to %s\n", letters(moved), escape(args[0]))
			}
			if err != nil {
				return runError{err}
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.Func("session", "the client `ID` of the session", setText(&session.Broker.ClientID))
	session.Idle = dlq.DefaultIdle
	f.Var((*duration)(&session.Idle), "idle", "take the session for empty after this `time` without a message")
	f.Int64Var(&maxBytes, "max-bytes", directory.DefaultMaxBytes, "stop if the directory would grow past `n` bytes")
	t.connection.addMQTTFlags(cmd)
	_ = cmd.MarkFlagRequired("session")
	return cmd
}
